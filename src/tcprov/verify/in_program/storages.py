"""Copy the storages behind a program's tensors. The checks of kernels and of graphs share this.

Whole storages are copied, since code may index past the view that it is given. Storages that
overlap share one buffer, which keeps their aliasing.
"""

from __future__ import annotations

from typing import Any, Iterable, NamedTuple, Sequence

import torch

# Each buffer has this many zero bytes at both ends, since some kernels overrun a tensor slightly.
# A copy also keeps its original's address modulo this number, on which vector loads rely.
_MARGIN = 512


class Buffer(NamedTuple):
    """A copy of some storages, as one tensor of bytes."""

    contents: Any
    origin: int  # the address in the program's memory that the first byte stands for


def range_of(storage: Any) -> tuple[int, int]:
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def range_of_view(tensor: Any) -> tuple[int, int]:
    """Return the address of a tensor's first byte, and the one after its last."""
    start = tensor.untyped_storage().data_ptr() + tensor.storage_offset() * tensor.element_size()
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return start, start + (last + 1) * tensor.element_size() if tensor.numel() else start


def bytes_of(storage: Any) -> Any:
    """Return a tensor that shows the storage's own bytes."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def overlapping_groups(storages: Iterable[Any]) -> list[list[Any]]:
    """Sort the storages of one device into groups that share no memory with each other."""
    groups: list[list[Any]] = []
    reached = 0
    for (start, end), storage in sorted({range_of(s): s for s in storages}.items()):
        if start >= reached:
            groups.append([])
        groups[-1].append(storage)
        reached = max(reached, end)
    return groups


def copied(group: Sequence[Any], device: Any) -> Buffer:
    """Copy one group of storages to a device."""
    ranges = [range_of(storage) for storage in group]
    origin = min(start for start, _ in ranges) // _MARGIN * _MARGIN - _MARGIN
    size = (max(end for _, end in ranges) - origin) // _MARGIN * _MARGIN + 2 * _MARGIN
    contents = torch.zeros(size, dtype=torch.uint8, device=device)
    for (start, end), storage in zip(ranges, group):
        contents[start - origin : end - origin].copy_(bytes_of(storage))
    return Buffer(contents, origin)
