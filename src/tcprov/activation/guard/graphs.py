"""Inspect a graph that Dynamo has captured, and the settings under which it is compiled."""

from __future__ import annotations

import contextlib
import copy
import importlib
import os
import sys
from typing import Any, ContextManager, Iterator

import torch

from .. import launched_as_one_of_several


def copy_of(module: Any) -> Any:
    """Copy a graph, since Inductor changes the one it is given.

    Parameters and buffers are shared.
    """
    clone = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
    # Dynamo sets attributes of its own on these, such as where each input came from.
    pairs = [(module, clone), *zip(module.graph.nodes, clone.graph.nodes)]
    for original, copied in pairs:
        for name, value in vars(original).items():
            vars(copied).setdefault(name, value)
    clone.meta = dict(module.meta)
    for name, child in list(clone.named_children()):
        if isinstance(child, torch.fx.GraphModule):
            setattr(clone, name, copy_of(child))
    return clone


def _tensors(module: Any, computed_only: bool = False) -> Iterator[Any]:
    for node in module.graph.nodes:
        if not (computed_only and node.op in ("placeholder", "get_attr")):
            value = node.meta.get("example_value", node.meta.get("val"))
            leaves = value if isinstance(value, (list, tuple)) else [value]
            yield from (leaf for leaf in leaves if isinstance(leaf, torch.Tensor))


def devices(module: Any, inputs: Any) -> set[str]:
    tensors = [*_tensors(module), *(value for value in inputs if isinstance(value, torch.Tensor))]
    return {tensor.device.type for tensor in tensors}


def _results(module: Any, inputs: Any) -> list[Any]:
    """Return the tensors that the graph's operations give.

    torch 2.0 does not record those, so there the inputs and parameters stand for them.
    """
    if any(True for _ in _tensors(module)):
        return list(_tensors(module, computed_only=True))
    given = [value for value in (*inputs, *module.parameters()) if isinstance(value, torch.Tensor)]
    return given if torch.is_grad_enabled() else [tensor.detach() for tensor in given]


def computes_on(module: Any, inputs: Any, device: str) -> bool:
    """Return whether an operation of the graph gives a tensor on this device.

    Inputs do not count, since a float argument arrives as a tensor on the CPU.
    """
    return any(tensor.device.type == device for tensor in _results(module, inputs))


def needs_gradients(module: Any, inputs: Any) -> bool:
    return any(tensor.requires_grad for tensor in _results(module, inputs))


def _targets(module: Any) -> Iterator[str]:
    return (getattr(node.target, "__name__", "") for node in module.graph.nodes)


def switches_modes(module: Any) -> bool:
    """Return whether the graph switches a mode such as no_grad or autocast.

    Under the eager backend, an error inside such a graph would leave that mode switched.
    """
    return any(name.startswith(("_set_", "_enter_")) for name in _targets(module))


def has_flex_attention(module: Any) -> bool:
    return "flex_attention" in _targets(module)


def setting(name: str, patches: dict[str, Any]) -> Any:
    """Return one of Inductor's settings. `patches` are the `options` of this torch.compile call."""
    value: Any = sys.modules.get("torch._inductor.config")
    for part in name.split("."):
        value = getattr(value, part, None)
    return patches.get(name, value)


def has_autograd_setting(name: str) -> bool:
    return hasattr(importlib.import_module("torch._functorch.config"), name)


def autograd_setting(name: str, value: bool) -> ContextManager[object]:
    """Change one of AOTAutograd's settings for a `with` block, if this torch has that setting."""
    if not has_autograd_setting(name):
        return contextlib.nullcontext()
    patch: ContextManager[object] = sys.modules["torch._functorch.config"].patch(name, value)
    return patch


def is_to_be_saved(patches: dict[str, Any]) -> bool:
    """Return whether aot_compile or AOTInductor will save this graph to a file.

    Such a graph must not fall back, since the file would keep the fallback after the fault is gone.
    """
    functorch = sys.modules.get("torch._functorch.config")
    is_bundled = getattr(functorch, "bundled_autograd_cache", False)
    return bool(is_bundled or patches.get("aot_inductor.package"))


def discards_parameters(patches: dict[str, Any]) -> bool:
    """Return whether Inductor empties the model's parameters, so that it cannot be tried twice."""
    is_frozen = setting("freezing", patches) and not torch.is_grad_enabled()
    return bool(is_frozen and setting("freezing_discard_parameters", patches))


def dynamo_falls_back() -> bool:
    """Return whether the user has asked Dynamo to run the code uncompiled if Inductor raises."""
    if not torch._dynamo.config.suppress_errors:
        return False
    # Dynamo ignores that setting under fullgraph=True.
    translator = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()
    return not translator.one_graph


def any_kernel_made() -> bool:
    return bool(getattr(sys.modules.get("torch._inductor.metrics"), "generated_kernel_count", 0))


def has_several_ranks() -> bool:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_world_size() > 1)
    return launched_as_one_of_several(os.environ)
