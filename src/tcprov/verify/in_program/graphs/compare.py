"""Judge the results of a compiled graph against those of eager.

A float's distance from eager is measured in units of what rounding alone can do. That is the larger
of one rounding step of the result, and the distance of eager's own perturbed runs.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from ..masks import masked_in
from . import operations

# A result differs if it is this many units away, by the 2-norm or by its largest error.
_LIMITS = (4, 8)
_MOST_FLIPS = 4  # for rounded integers and NaN, as a multiple of those that a perturbed run changed


class Difference(NamedTuple):
    share_of_tolerance: float  # the result is wrong if this is more than 1
    description: str = ""  # it continues a sentence that starts with the result's name


def are_equal(a: Any, b: Any) -> bool:
    return _form(a) == _form(b) and bool(torch.equal(_comparable(a), _comparable(b)))


def _form(tensor: Any) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape)} on {tensor.device}"


def _comparable(tensor: Any) -> Any:
    """Return the values in a type for which torch has every operation."""
    tensor = tensor.resolve_conj().resolve_neg()
    if tensor.is_complex():
        return torch.view_as_real(tensor)
    if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return tensor.long()
    if tensor.is_floating_point() and tensor.element_size() == 1:
        # float4 packs two values into a byte, and torch cannot convert it.
        return tensor.view(torch.uint8) if "float4" in str(tensor.dtype) else tensor.float()
    return tensor


def _unequal(a: Any, b: Any) -> Any:
    return (a != b) & ~((a != a) & (b != b))


class Judge:
    """Holds one result of eager, and learns from perturbed runs how much that result may vary.

    `step` is the coarsest rounding that led to the result. If it is 0, the result must be equal.
    """

    def __init__(self, reference: Any, step: float, may_overflow: bool) -> None:
        self.reference, self._step, self._may_overflow = reference, step, may_overflow
        self._is_undetermined: Any = None  # marks the values that cannot be compared
        self._noise = [0.0] * 4  # as `_distances` gives them
        self._flips = 0

    @property
    def _is_continuous(self) -> bool:
        return bool(self._step and _comparable(self.reference).is_floating_point())

    def learn(self, perturbed: Any, strength: float) -> None:
        """Take in this result as a perturbed run gave it."""
        is_useless = strength and not self._step
        if is_useless or _form(perturbed) != _form(self.reference):
            return
        ours, eager = _comparable(perturbed), _comparable(self.reference)
        varies = _unequal(ours, eager)
        if self._is_continuous:
            varies &= ~(ours.isfinite() & eager.isfinite())
            scaled = (distance / max(strength, 1) for distance in self._distances(ours, eager))
            self._noise = list(map(max, self._noise, scaled))
        if self._step:
            self._flips = max(self._flips, int(varies.sum()))
        if varies.any():
            self._is_undetermined = (
                varies if self._is_undetermined is None else self._is_undetermined | varies
            )

    def difference(self, result: Any) -> Difference:
        if _form(result) != _form(self.reference):
            ours, eager = _form(result), _form(self.reference)
            return Difference(math.inf, f"is {ours}, where eager's is {eager}")
        if are_equal(result, self.reference):
            return Difference(0)
        ours, eager = _comparable(result), _comparable(self.reference)
        is_wrong = _unequal(ours, eager)
        if self._is_undetermined is not None:
            is_wrong &= ~self._is_undetermined
        if not self._is_continuous:
            wrong = int(is_wrong.sum())
            share = wrong / (_MOST_FLIPS * self._flips) if self._flips else wrong and math.inf
            return Difference(share, f"has {wrong} of {eager.numel()} values wrong")
        is_wrong &= ~(ours.isfinite() & eager.isfinite())
        if self._may_overflow:
            is_wrong &= eager.isfinite()  # Inductor computes in float32, where eager overflows
        # Rounding decides whether `acos` of almost 1 is NaN, as it decides a tie.
        if is_wrong.sum() > _MOST_FLIPS * self._flips:
            count = f"{int(is_wrong.sum())} of {eager.numel()} values"
            return Difference(math.inf, f"differs in {count} by a NaN or an infinity")
        return self._rounded_difference(ours, eager)

    def _rounded_difference(self, ours: Any, eager: Any) -> Difference:
        errors = self._distances(ours, eager)
        sizes = self._distances(torch.zeros_like(eager), eager)
        limits = torch.finfo(self.reference.dtype)
        step = max(self._step, operations.step_of(self.reference.dtype))
        # A GPU may flush numbers below the smallest normal one to zero. Those of float16 it keeps.
        least = limits.tiny * (limits.eps if self.reference.dtype == torch.float16 else 1)
        floors = (least * math.sqrt(eager.numel()), least) * 2
        shares = [
            error / (limit * max(noise, size * step, floor))
            for error, limit, noise, size, floor in zip(
                errors, _LIMITS * 2, self._noise, sizes, floors
            )
        ]
        worst = shares.index(max(shares))
        measure = "its largest error" if worst % 2 else "the 2-norm"
        amount = f"{100 * errors[worst] / sizes[worst]:.3g}%" if sizes[worst] else "more than 0"
        times = f"{shares[worst] * _LIMITS[worst % 2]:.3g} times what rounding explains"
        return Difference(shares[worst], f"is off by {amount} in {measure}, which is {times}")

    def _distances(self, ours: Any, eager: Any) -> list[float]:
        """Return the 2-norm and the largest error, of the ordinary values and then of the masks."""
        if not eager.numel():
            return [0.0] * 4
        wide = torch.promote_types(eager.dtype, torch.float32)
        ignored = ~(ours.isfinite() & eager.isfinite())
        if self._is_undetermined is not None:
            ignored |= self._is_undetermined
        errors = (ours.to(wide) - eager).abs_().masked_fill_(ignored, 0)
        is_mask = masked_in(eager.abs().nan_to_num_(0, 0))
        of_masks = _norms(errors[is_mask])
        return [*_norms(errors.masked_fill_(is_mask, 0)), *of_masks]


def _norms(errors: Any) -> tuple[float, float]:
    largest = float(errors.max()) if errors.numel() else 0.0
    if not 0 < largest < math.inf:
        return largest, largest
    # The division keeps the squares from overflowing.
    return largest * math.sqrt(float((errors / largest).square_().sum())), largest
