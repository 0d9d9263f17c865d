"""Do the work of a check on the program's stream, without disturbing the program."""

from __future__ import annotations

import sys
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator

import torch
from torch.utils._python_dispatch import _disable_current_modes


def device() -> Any:
    return torch.device("cuda", torch.cuda.current_device())


def wait() -> None:
    """Wait for the current stream. This raises if one of its kernels has faulted."""
    torch.cuda.current_stream().synchronize()


def _using(stream: int) -> Any:
    return torch.cuda.stream(
        torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()
    )


def is_capturing(stream: int) -> bool:
    with _using(stream):
        return bool(torch.cuda.is_current_stream_capturing())


@contextmanager
def apart_from_program(stream: int) -> Iterator[None]:
    """Run the block on this stream, where the program's modes and allocator do not see it."""
    with ExitStack() as stack:
        for context in (_using(stream), _disable_current_modes(), torch._C.DisableTorchFunction()):
            stack.enter_context(context)
        stack.enter_context(_own_scratch_memory())
        forbids_waiting = torch.cuda.get_sync_debug_mode()
        if forbids_waiting:
            torch.cuda.set_sync_debug_mode(0)
            stack.callback(torch.cuda.set_sync_debug_mode, forbids_waiting)
        wait()  # so that an earlier fault of the program's is not blamed on this kernel
        yield


@contextmanager
def _own_scratch_memory() -> Iterator[None]:
    """Replace Triton's allocator, since the program's may hand out a buffer that is in use."""
    triton = sys.modules["triton"]
    former = triton.runtime._allocation._allocator
    if not callable(former):
        former = former.get()  # it is a ContextVar from Triton 3.5
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.uint8, device=device()))
    try:
        yield
    finally:
        triton.set_allocator(former)
