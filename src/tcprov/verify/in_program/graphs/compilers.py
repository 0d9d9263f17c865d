"""Compile a graph again for a check, with Inductor or with only some of its layers.

The program's own function is seldom fit to run on the copies. It may hold the program's tensors or
a CUDA graph. And if a check compiled its backward graph, which reuses buffers, the program could no
longer pass `retain_graph=True`.
"""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest import mock

import torch

from .graph import Graph, settings_in


class Compiler(NamedTuple):
    backend: str  # "inductor", or the name of one of Dynamo's backends
    options: tuple[tuple[str, Any], ...] = ()  # changes to Inductor's settings


INDUCTOR = Compiler("inductor")
AOT_EAGER = Compiler("aot_eager")
WITH_DECOMPOSITIONS = Compiler("aot_eager_decomp_partition")


def uses_cuda_graphs(graph: Graph) -> bool:
    settings = {**graph.settings["torch._inductor.config"], **graph.patches}
    return bool(settings["triton.cudagraphs"])


def reusable_function(graph: Graph) -> Any:
    """Return the program's own function if it came whole from a cache, and can run on copies.

    The cached backward graph may be stale, which a new compile would not show.
    """
    return None if graph.held_tensors() or uses_cuda_graphs(graph) else graph.cached_function


def compiled(graph: Graph, module: Any, compiler: Compiler, is_random: bool) -> Any:
    """Compile `module`, which is a copy of the graph, under the settings that the program had."""
    patches = {**graph.patches, **dict(compiler.options)}
    if uses_cuda_graphs(graph):
        patches["triton.cudagraphs"] = False
    module.meta.pop("cudagraph_annotation", None)
    if is_random:
        patches["fallback_random"] = True  # Inductor then draws the same numbers as eager
        if "reorder_for_peak_memory" in graph.settings["torch._inductor.config"]:
            patches["reorder_for_peak_memory"] = False  # it swaps independent draws
    with ExitStack() as stack:
        stack.enter_context(torch._C._EnableTorchFunction())
        for name, settings in graph.settings.items():
            now = settings_in(sys.modules[name])
            changed = {key: value for key, value in settings.items() if now[key] is not value}
            stack.enter_context(sys.modules[name].patch(changed))
        # Dynamo has decided which floats are constants, and cannot be asked to start again now.
        floats = getattr(sys.modules["torch._dynamo.symbolic_convert"], "TensorifyState", None)
        if floats:
            stack.enter_context(mock.patch.object(floats, "should_specialize", lambda _: True))
        # The context is a new one, since DDP keeps the state of its buckets in the program's.
        stack.enter_context(torch._guards.tracing(torch._guards.TracingContext(graph.fake_mode)))
        if compiler.backend == "inductor":
            named = {"config_patches": patches, "decompositions": graph.decompositions}
            return graph.compile_fx(module, list(graph.fake_inputs), **named)
        stack.enter_context(torch._inductor.config.patch(patches))
        return torch._dynamo.lookup_backend(compiler.backend)(module, list(graph.fake_inputs))
