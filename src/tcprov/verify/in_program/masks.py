"""Recognise the values of an attention mask, whose size would make any error look like rounding."""

from __future__ import annotations

from typing import Any

import torch

SMALLEST_MASK = 9000  # a mask is a value such as -1e4, -1e9 or the type's lowest, or a sum of those
_LEAST_GAP = 10


def masked_in(sizes: Any) -> Any:
    """Return which of these finite sizes are masks: they are huge, and no other size comes near."""
    is_huge = sizes >= SMALLEST_MASK
    if is_huge.any() and not is_huge.all():
        smallest_huge = sizes.masked_fill(~is_huge, torch.inf).min()
        if sizes.masked_fill(is_huge, 0).max() * _LEAST_GAP < smallest_huge:
            return is_huge
    return torch.zeros_like(is_huge)
