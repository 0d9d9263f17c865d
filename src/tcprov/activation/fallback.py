"""Compile one graph without Inductor. Dynamo, and every other backend, stay as they are."""

from __future__ import annotations

from typing import Any

import torch

from . import graphs


def compile_graph(backend: str, graph: Any, inputs: Any) -> Any:
    # Dynamo's graph run as it is keeps no random state for checkpointing: its gradients are wrong.
    if backend == "eager" and (graphs.needs_gradients(graph) or graphs.switches_modes(graph)):
        backend = "aot_eager"
    # torch.cond reads its predicate on the CPU, which a CUDA graph cannot record.
    if backend == "cudagraphs" and (
        graphs.has_subgraphs(graph) or not graphs.computes_on(graph, "cuda")
    ):
        backend = "aot_eager"
    return torch._dynamo.backends.registry.lookup_backend(backend)(graph, inputs)


def skip_compile() -> None:
    """For a torch that refuses this Python: its torch.compile raises, whatever the backend."""

    def uncompiled(model: Any = None, **_: Any) -> Any:
        return uncompiled if model is None else model

    torch.compile = uncompiled
