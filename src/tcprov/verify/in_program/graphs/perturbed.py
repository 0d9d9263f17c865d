"""Run the graph eagerly with other rounding, to learn how far rounding alone moves its results.

A share of the values is moved by one rounding step where an operation rounds: in its results, and
in those operands that are still exact. Values move only toward zero, since a probability that
passed 1 would make the GPU assert, which ends the program.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from ..masks import SMALLEST_MASK
from . import operations, undetermined
from .reference import Eager, parts_in, written_by

# Moving this share of the values by a whole step gives about the error of rounding them all.
_SHARE = 1 / 8
_FEW_VALUES = 64  # of so few values, half are moved, or most runs would move none


class Perturbation(NamedTuple):
    seed: int
    strength: float  # in rounding steps; at 0, nothing is moved, and long sums use float32

    def move(self, tensor: Any, step: float, generator: Any) -> None:
        """Move some of a tensor's values, in place and unseen by autograd."""
        own = operations.step_of(tensor.dtype)
        if not (own and self.strength and tensor.numel()):
            return
        values = tensor.data
        if values.is_complex():
            values = torch.view_as_real(values.conj() if values.is_conj() else values)
        for dim, stride in enumerate(values.stride()):
            values = values.narrow(dim, 0, 1) if stride == 0 else values
        wide = values if values.dtype == torch.float64 else values.float()
        # Counts, flags and masks are exact, and `(1 - mask) * -1e9` would magnify a step.
        is_exact = (wide == wide.round()) & ((wide.abs() < 1 / own) | (wide.abs() >= SMALLEST_MASK))
        if is_exact.all():
            return
        seed = int(torch.randint(1 << 62, (), generator=generator, device="cpu"))
        on_device = torch.Generator(values.device).manual_seed(seed)
        draws = torch.rand(values.shape, generator=on_device, device=values.device)
        is_moved = draws < (_SHARE if values.numel() > _FEW_VALUES else 0.5)
        # After rounding, three quarters of a step move a value by one unit in its last place.
        factor = max(0.5, 1 - 0.75 * max(step, own) * self.strength)
        values.copy_(torch.where(is_moved, wide * factor, wide))


def _widened(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


class Perturbed(Eager):
    """`steps` come from the reference's run, and give the step to which each node rounds."""

    def __init__(self, module: Any, steps: dict[str, float], perturbation: Perturbation) -> None:
        super().__init__(module)
        self._steps, self._perturbation = steps, perturbation
        self._generator = torch.Generator().manual_seed(perturbation.seed)
        # For each storage, this holds the views of it that were moved, or None for all of it.
        self._moved = WeakIdKeyDictionary()
        # A move of the divisor in `a / (a + b)` takes the result past 1. So where a later operation
        # may assert, only the graph's inputs are moved.
        self._before_assert: set[Any] = set()
        for node in reversed(module.graph.nodes):
            if node in self._before_assert or operations.may_assert(node):
                self._before_assert.update(node.all_input_nodes)

    def call(self, node: Any, arguments: Any, named: Any) -> Any:
        step = self._steps[node.name]
        for operand in parts_in([arguments, named]) if step else ():
            if not self._was_moved(operand):
                self._move(operand, step)
        if undetermined.may_break_ties(node):
            result = undetermined.call_shuffled(
                node, arguments, named, super().call, self._generator
            )
        elif not self._perturbation.strength and operations.accumulates_narrowly(node):
            # Inductor accumulates in float32, which can be far more accurate than eager.
            wide = tree_map_only(torch.Tensor, _widened, (arguments, named))
            result = super().call(node, *wide).to(node.meta["example_value"].dtype)
        else:
            result = super().call(node, arguments, named)
        with torch._C._DisableFuncTorch():
            undetermined.fill_uninitialised(node, parts_in(result), is_junk=True)
        undetermined.swap_repeated_writes(node, arguments, named, result)
        if operations.is_custom_op(node):
            # The result is about to be moved, and it may be a table that the op keeps for itself.
            result = tree_map_only(torch.Tensor, torch.clone, result)
        for part in {id(p): p for p in written_by(node, arguments, named, result)}.values():
            if step and node not in self._before_assert:
                self._move(part, step)
            if step or any(map(self._was_moved, parts_in([arguments, named]))):
                self._moved[part.untyped_storage()] = None
        return result

    def _was_moved(self, part: Any) -> bool:
        views = self._moved.get(part.untyped_storage(), ())
        return views is None or (part.storage_offset(), part.numel()) in views

    def _move(self, part: Any, step: float) -> None:
        views = self._moved.setdefault(part.untyped_storage(), set())
        if views is not None:
            views.add((part.storage_offset(), part.numel()))
        with torch._C._DisableFuncTorch():
            self._perturbation.move(part, step, self._generator)
