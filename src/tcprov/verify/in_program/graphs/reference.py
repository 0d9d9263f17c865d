"""Run Dynamo's graph eagerly, and note which of its results were rounded on the way."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.weak import WeakIdKeyDictionary

from . import inputs, operations, undetermined
from .nodes import change_nodes


def parts_in(values: Any) -> list[Any]:
    return [p for tensor in inputs.tensors_in(values) for p in inputs.plain_parts(tensor).values()]


class Eager(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a copy of the graph, which it changes."""

    def __init__(self, module: Any) -> None:
        change_nodes(module, _replace_checkpoint)
        super().__init__(module)
        self.extra_traceback = False

    def run_node(self, node: Any) -> Any:
        if not node.op.startswith("call_"):
            return super().run_node(node)
        return self.call(node, *self.fetch_args_kwargs_from_env(node))

    def call(self, node: Any, arguments: Any, named: Any) -> Any:
        return getattr(self, node.op)(node.target, arguments, named)


def _replace_checkpoint(node: Any) -> None:
    if node.op == "call_function" and operations.name_of(node) == "tag_activation_checkpoint":
        node.target = _checkpoint


def _checkpoint(body: Any, *arguments: Any, **_: Any) -> Any:
    """Stand in for Dynamo's form of checkpointing, which keeps no random state when run eagerly."""
    return checkpoint(body, *arguments, use_reentrant=False)


def written_by(node: Any, arguments: Any, named: Any, result: Any) -> list[Any]:
    """Return the tensors that an operation has made, or may have changed."""
    name = operations.name_of(node)
    writes_operands = operations.is_opaque(node) or name.startswith(("_fused", "_amp"))
    if name.endswith(("batch_norm", "instance_norm")) or (writes_operands and result is None):
        return parts_in([result, arguments, named])
    return parts_in([result, arguments[:1]] if operations.is_in_place(node) else result)


class Reference(Eager):
    """The run that the others are compared with."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.steps: dict[str, float] = {}  # the step to which each node rounds, by its name
        self.has_overflowed = False  # whether an operation went past the range of float16
        self._of_storage = WeakIdKeyDictionary()
        self._of_number: dict[Any, float] = {}

    @property
    def coarsest_step(self) -> float:
        return max(self.steps.values(), default=0)

    def step_behind(self, part: Any) -> float:
        """Return the coarsest step of the roundings that led to a tensor, or 0 if it is exact."""
        return float(self._of_storage.get(part.untyped_storage(), 0))

    def call(self, node: Any, arguments: Any, named: Any) -> Any:
        result = super().call(node, arguments, named)
        with torch._C._DisableFuncTorch(), torch.no_grad():
            undetermined.fill_uninitialised(node, parts_in(result), is_junk=False)
            operands = parts_in([arguments, named])
            written = written_by(node, arguments, named, result)
            own = operations.rounding_step(node, [arguments, named], operands, written)
            if own and not self.has_overflowed:
                is_past = any(p.dtype == torch.float16 and not p.isfinite().all() for p in written)
                wide = (p for p in operands if p.element_size() > 1 and p is not result)
                self.has_overflowed = is_past and all(p.isfinite().all() for p in wide)
        self.steps[node.name] = own
        numbers = (self._of_number.get(operand, 0) for operand in node.all_input_nodes)
        step = max([own, *numbers, *map(self.step_behind, operands)])
        if undetermined.may_break_ties(node):
            step = max(step, operations.STEPS[torch.float64])
        # A Python number inherits the rounding of its operands, unless it is only their size.
        if isinstance(result, float) or not operands or operations.name_of(node) == "item":
            self._of_number[node] = step
        # An operation with code of its own may also write to its operands.
        for part in written + (operands if operations.is_opaque(node) else []):
            self._of_storage[part.untyped_storage()] = max(step, self.step_behind(part))
        return result
