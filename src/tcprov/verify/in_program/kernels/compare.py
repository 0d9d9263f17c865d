"""Compare what two assemblies of a kernel left in memory.

Integers must be equal. Floats may differ by rounding, because the optimiser of ptxas fuses
multiplies with adds, and the reference does not.
"""

from __future__ import annotations

import math
import re
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

import torch

from ..masks import masked_in
from .copies import Contents, Copies, Part

# A float may be off by this fraction of the sum of its own size and its tensor's typical size. The
# second term allows for cancellation. The narrow types get one or two units in the last place.
TOLERANCES = {
    torch.float64: 1e-12,
    torch.float32: 1e-4,
    torch.float16: 2**-9,
    torch.bfloat16: 2**-6,
    torch.float8_e4m3fn: 2**-3,
    torch.float8_e5m2: 2**-2,
}
# What a kernel's TTIR holds if the kernel rounds to a type on its way to the result.
_ROUNDS_TO = {
    torch.float32: r"arith\.truncf .* to (tensor<[\dx]*)?f32\b",
    torch.float16: r"arith\.truncf .* to (tensor<[\dx]*)?f16\b|inputPrecision = tf32\b",
    torch.bfloat16: r"arith\.truncf .* to (tensor<[\dx]*)?bf16\b|\btt\.fp_to_fp\b",
}
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_CHUNK = 1 << 22  # values that are compared at once, which bounds the memory in use
_SAMPLE = 1 << 16
_ENOUGH_FOR_A_MEDIAN = 1000
_NOISE_FACTOR = 4  # a few runs underestimate the noise
_MOST_OWN_NOISE = 16  # as a multiple of the reference's noise, or else of the tolerance


class Difference(NamedTuple):
    """How one part of memory differs between two runs."""

    wrong: int  # the number of values that differ by more than is allowed
    largest: float  # the largest difference between two floats; infinite for integers
    share_of_tolerance: float  # the largest difference, as a fraction of what is allowed for it
    typical: float | None = None  # the typical size of the floats; None for integers


def least_tolerance(ir: str) -> float:
    """Return the tolerance of the narrowest type that a kernel rounds to.

    A change in the last place can tip that rounding, and so shows in the wider results too.
    """
    used = (dtype for dtype, pattern in _ROUNDS_TO.items() if re.search(pattern, ir))
    return max((TOLERANCES[dtype] for dtype in used), default=0)


def differences(
    copies: Copies, ours: Contents, reference: Contents, least: float, noise: Mapping[Part, float]
) -> dict[Part, Difference]:
    """Return each part that is not equal bit for bit. `noise` widens a part's tolerance."""
    found = {}
    for part in copies.parts:
        if ours[part.buffer] is reference[part.buffer]:
            continue
        pairs = zip(_bits(part, ours).split(_CHUNK), _bits(part, reference).split(_CHUNK))
        unequal = int(sum((a != b).sum() for a, b in pairs))
        if unequal and part.dtype in TOLERANCES:
            tolerance = max(TOLERANCES[part.dtype], least)
            typical = _typical_size(part, copies.before, reference)
            allowed = tolerance * typical + noise.get(part, 0)
            difference = _compare_floats(part, ours, reference, tolerance, allowed)
            found[part] = difference._replace(typical=typical)
        elif unequal:
            found[part] = Difference(unequal, math.inf, math.inf)
    return found


def _bits(part: Part, contents: Contents) -> Any:
    return part.bytes_in(contents).view(_INTEGERS[part.dtype.itemsize])


def _widened(values: Any) -> Any:
    return values if values.dtype == torch.float64 else values.float()


def _float_chunks(part: Part, contents: Contents) -> Iterator[Any]:
    return map(_widened, part.bytes_in(contents).view(part.dtype).split(_CHUNK))


def _typical_size(part: Part, before: Contents, after: Contents) -> float:
    """Return the median size of the values that the kernel wrote, without zeros and masks.

    Few values change where an earlier run has left its result in place. The whole part counts then.
    """
    step = (part.end - part.start) // part.dtype.itemsize // _SAMPLE | 1
    old, new = _bits(part, before)[::step], _bits(part, after)[::step]
    changed = new[old != new]
    sample = changed if len(changed) >= _ENOUGH_FOR_A_MEDIAN else new.contiguous()
    sizes = _widened(sample.view(part.dtype)).abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    sizes = sizes[~masked_in(sizes)]
    return float(sizes.median()) if len(sizes) else 0.0


def _compare_floats(
    part: Part, ours: Contents, reference: Contents, relative: float, absolute: float
) -> Difference:
    limits = torch.finfo(part.dtype)
    absolute += limits.tiny * limits.eps  # one step between subnormal numbers
    wrong, largest, share = 0, 0.0, 0.0
    for a, b in zip(_float_chunks(part, ours), _float_chunks(part, reference)):
        is_same = (a == b) | (a.isnan() & b.isnan())
        gaps = (a - b).abs().nan_to_num(math.inf, math.inf).masked_fill(is_same, 0)
        allowed = b.abs().nan_to_num(0, 0) * relative + absolute
        wrong += int((gaps > allowed).sum())
        largest = max(largest, float(gaps.max()))
        share = max(share, float((gaps / allowed).masked_fill(is_same, 0).max()))
    return Difference(wrong, largest, share)


def allowance_for_noise(
    reference: Sequence[Difference], own: Sequence[Difference], has_atomics: bool
) -> float:
    """Return how much a part's tolerance grows, given how each assembly differed from itself.

    The result is infinite if the order of the threads decides the values, which then cannot be
    compared. The optimised assembly's own noise counts only with atomics, and only up to a limit,
    since a miscompiled kernel can vary from run to run too.
    """
    if not has_atomics:
        # This happens with a race, such as a scatter with duplicate indices.
        return math.inf if any(run.wrong for run in reference) else 0
    if any(run.typical is None for run in (*reference, *own)):
        return math.inf
    if any(run.wrong and run.largest > 2 * (run.typical or 0) for run in reference):
        return math.inf
    noise = max((run.largest for run in reference), default=0)
    credible = [
        run.largest
        for run in own
        if run.largest <= _MOST_OWN_NOISE * noise or run.share_of_tolerance <= _MOST_OWN_NOISE
    ]
    return _NOISE_FACTOR * max([noise, *credible])


def count_wrong(found: Mapping[Part, Difference]) -> tuple[int, int]:
    """Return the number of wrong values, and the number of values in the tensors that hold them."""
    wrong = {part: difference.wrong for part, difference in found.items() if difference.wrong}
    return sum(wrong.values()), sum((p.end - p.start) // p.dtype.itemsize for p in wrong)
