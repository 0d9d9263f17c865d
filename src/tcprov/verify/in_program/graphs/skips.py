"""Refuse the graphs that cannot be run again without changing the program."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

import torch
from torch._higher_order_ops import effects

from ....activation.guard.graphs import discards_parameters
from ..skipping import Skip
from . import inputs, operations
from .nodes import all_nodes

_COLLECTIVES = ("c10d", "_c10d", "_dtensor", "symm_mem", "fsdp", "torch.distributed")
_TORCHS_OWN = ("aten", "prims", "inductor", "quantized", "mkldnn", "onednn", "higher_order")
# The functions of these packages only compute.
_PLAIN_PACKAGES = ("torch", "_operator", "operator", "builtins", "math", "einops")
# These run Python code, or act on something other than the graph's tensors.
_ACTING = ("print", "_print", "call_torchbind", "invoke_leaf_function", "with_effects")
_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def refuse_unsafe(module: Any, patches: dict[str, Any]) -> None:
    """Raise Skip if running the graph could do more than change the copies of its tensors."""
    if torch._guards.TracingContext.try_get() is None:
        raise Skip("Dynamo did not capture it")
    if discards_parameters(patches):
        raise Skip("freezing discards its parameters")
    for node in all_nodes(module):
        if node.op == "call_function" and _home_of(node.target).startswith(_COLLECTIVES):
            raise Skip("it has a collective, which the other ranks would not repeat")
        if node.op == "call_function" and _has_side_effect(node):
            raise Skip(f"it calls {_title(node.target)}, which has a side effect")
    for part in module.modules():
        if any(getattr(part, table) for table in _HOOK_TABLES):
            raise Skip("it calls a module with hooks, which would be called again")
    for node in all_nodes(module):
        if node.op == "get_attr":
            held = torch.fx.graph_module._get_attr(node.graph.owning_module, node.target)
            if not isinstance(held, (torch.Tensor, torch.nn.Module, torch.utils._pytree.TreeSpec)):
                inputs.refuse_uncopyable(held)


def refuse_with_process_group(module: Any, arguments: Sequence[Any]) -> None:
    """Raise Skip if there is a process group, and the graph could hide a collective."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        tensors = inputs.tensors_in([arguments, [*module.parameters(), *module.buffers()]])
        subclasses = (type(tensor).__name__ for tensor in tensors if inputs.is_wrapper(tensor))
        for name in (*custom_ops(module), *subclasses):
            raise Skip(f"there is a process group, and {name} may hide a collective")


def custom_ops(module: Any) -> Iterator[str]:
    """Yield the name of each operation in the graph whose code is not torch's own."""
    for node in all_nodes(module):
        if node.op == "call_function":
            home = _home_of(node.target)
            if operations.name_of(node).startswith("triton_kernel"):
                yield "a Triton kernel"
            elif home not in _TORCHS_OWN and home.partition(".")[0] not in _PLAIN_PACKAGES:
                yield _title(node.target)


def _home_of(target: Any) -> str:
    """Return the namespace of an operator, or the module of a function."""
    if isinstance(target, torch._ops.OpOverloadPacket):
        return str(target._qualified_op_name.partition("::")[0])
    if isinstance(target, torch._ops.OperatorBase):
        return str(target.namespace)
    return getattr(target, "__module__", None) or "torch"  # a method of Tensor names no module


def _title(target: Any) -> str:
    return f"{_home_of(target)}.{getattr(target, '__name__', target)}".replace(".default", "")


def _has_side_effect(node: Any) -> bool:
    target, home = node.target, _home_of(node.target)
    if home == "streams" or (home in _TORCHS_OWN and operations.name_of(node) in _ACTING):
        return True
    if home in _TORCHS_OWN or home.partition(".")[0] in _PLAIN_PACKAGES:
        return False
    # `has_side_effect` may have been given a function, an operator, or what `custom_op` returns.
    declared = {getattr(f, "_opoverload", f) for f in torch.fx.node._side_effectful_functions}
    if not operations.is_custom_op(node):
        return target in declared
    packet = getattr(target, "overloadpacket", target)
    overloads = [getattr(packet, name) for name in packet.overloads()]
    # Older releases keep the declared effects in a table.
    effect_of = getattr(effects, "_get_effect", None) or effects.SIDE_EFFECTS.get
    has_effect = any(effect_of(overload) is not None for overload in overloads)
    return has_effect or not declared.isdisjoint([packet, *overloads])
