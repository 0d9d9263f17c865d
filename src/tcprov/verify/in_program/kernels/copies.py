"""Copy the memory that a launch can reach, and run kernels on the copy.

The program's own memory is only read, and only once. Every run uses the same addresses, so a kernel
that looks at its pointers still agrees.
"""

from __future__ import annotations

from typing import Any, Iterator, List, NamedTuple, Sequence

import torch

from .. import storages
from ..skipping import Skip
from .kernel import Launch, Runner

# The types that `triton.reinterpret` can give to a tensor of integers.
_REINTERPRETED = {"fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2", "bf16": "bfloat16"}
_REINTERPRETED.update(fp16="float16", fp32="float32", fp64="float64")

Contents = List[Any]  # a tensor of bytes for each buffer


class Part(NamedTuple):
    """A range of bytes in one buffer that holds values of one type."""

    buffer: int
    start: int
    end: int
    dtype: Any

    def bytes_in(self, contents: Contents) -> Any:
        return contents[self.buffer][self.start : self.end]


class _Pointer(NamedTuple):
    """A tensor that is passed to the kernel. `start` and `end` are its view's addresses."""

    start: int
    end: int
    dtype: Any
    storage: Any


class Copies:
    """The copied memory of one launch."""

    def __init__(self, launch: Launch, device: Any) -> None:
        arguments = _find_pointers(tuple(launch.arguments), tuple(launch.types), device)
        self.before: Contents = []
        self.parts: list[Part] = []
        self._work: Contents = []
        self._addresses: dict[int, int] = {}
        pointers = list(_pointers_in(arguments))
        for group in storages.overlapping_groups(pointer.storage for pointer in pointers):
            ranges = set(map(storages.range_of, group))
            members = [p for p in pointers if storages.range_of(p.storage) in ranges]
            self._add_buffer(storages.copied(group, device), members)
        self._arguments = self._redirected(arguments)

    def _add_buffer(self, buffer: storages.Buffer, group: Sequence[_Pointer]) -> None:
        before, origin = buffer
        work, number = torch.empty_like(before), len(self.before)
        tensors = [Part(number, p.start - origin, p.end - origin, p.dtype) for p in group]
        self.before.append(before)
        self._work.append(work)
        self.parts += _parts(tensors, len(before))
        self._addresses.update((p.start, work.data_ptr() + p.start - origin) for p in group)

    def _redirected(self, value: Any) -> Any:
        if isinstance(value, _Pointer):
            return self._addresses[value.start]
        return tuple(map(self._redirected, value)) if isinstance(value, _Arguments) else value

    def start(self, runner: Runner) -> None:
        """Launch the kernel on a fresh copy of the inputs."""
        for work, before in zip(self._work, self.before):
            work.copy_(before)
        runner(self._arguments)

    def contents(self) -> Contents:
        """Return what the last launch left. A buffer that it did not change is not copied again."""
        return [
            before
            if torch.equal(work.view(torch.int64), before.view(torch.int64))
            else work.clone()
            for work, before in zip(self._work, self.before)
        ]


class _Arguments(List[Any]):
    """The arguments of a kernel, or the members of an argument that is a tuple."""


def _find_pointers(value: Any, kind: Any, device: Any) -> Any:
    """Return the value with a _Pointer in place of each tensor. `kind` is its type in Triton."""
    if isinstance(kind, tuple):
        if len(value) != len(kind):
            raise Skip("its arguments do not match its signature")
        return _Arguments(_find_pointers(*pair, device) for pair in zip(value, kind))
    if not str(kind).startswith("*") or value is None:
        return value
    tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
    if not isinstance(tensor, torch.Tensor) or tensor.device != device:
        raise Skip("one of its pointers is not a torch tensor on this GPU, and cannot be copied")
    storage = tensor.untyped_storage()
    if not storage.nbytes():
        return 0
    start, end = storages.range_of_view(tensor)
    dtype = getattr(torch, _REINTERPRETED.get(str(value.dtype), ""), tensor.dtype)
    return _Pointer(start, end, dtype, storage)


def _pointers_in(value: Any) -> Iterator[_Pointer]:
    if isinstance(value, _Pointer):
        yield value
    elif isinstance(value, _Arguments):
        for member in value:
            yield from _pointers_in(member)


def _parts(tensors: Sequence[Part], size: int) -> Iterator[Part]:
    """Divide a buffer by type. Where views overlap, the smallest decides, and then a float."""
    ranked = sorted(tensors, key=lambda t: (t.end - t.start, not t.dtype.is_floating_point))
    cuts = sorted({0, size, *(min(cut, size) for t in tensors for cut in (t.start, t.end))})
    for start, end in zip(cuts, cuts[1:]):
        owner = next((t for t in ranked if t.start <= start < t.end), ranked[-1])
        is_aligned = not start % owner.dtype.itemsize and not end % owner.dtype.itemsize
        yield Part(owner.buffer, start, end, owner.dtype if is_aligned else torch.uint8)
