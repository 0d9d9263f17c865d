"""Keep a check from being noticed by the program, and from changing the program's state."""

from __future__ import annotations

import contextvars
import gc
import random
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator, Sequence, TypeVar
from unittest import mock

import torch
from torch.utils._python_dispatch import _disable_current_modes

from . import inputs

_Result = TypeVar("_Result")
_DEVICE_TYPES = ("cpu", "cuda")
_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")
_is_inside = contextvars.ContextVar("is_inside_check", default=False)


def is_inside() -> bool:
    """Return whether the caller runs as part of a check, as a custom op that compiles may."""
    return _is_inside.get()


def has_fake_tensors(arguments: Sequence[Any]) -> bool:
    is_fake = torch._subclasses.fake_tensor.is_fake
    return torch._guards.active_fake_mode() is not None or any(
        map(is_fake, inputs.tensors_in(arguments))
    )


def is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


@contextmanager
def unobserved() -> Iterator[None]:
    """Hide the block from the program's modes, such as a FLOP counter. It warns of nothing."""
    with ExitStack() as stack:
        stack.callback(_is_inside.reset, _is_inside.set(True))
        stack.enter_context(_disable_current_modes())
        while torch._C._len_torch_function_stack():
            mode = torch._C._pop_torch_function_stack()
            stack.callback(torch._C._push_on_torch_function_stack, mode)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        if torch.cuda.is_initialized() and torch.cuda.get_sync_debug_mode():
            stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
            torch.cuda.set_sync_debug_mode(0)
        yield


@contextmanager
def restoring_state(has_custom_ops: bool) -> Iterator[None]:
    """Set the state that all threads share for a check, and put it back afterwards."""
    cache = sys.modules["torch._functorch._aot_autograd.autograd_cache"].AOTAutogradCache
    with ExitStack() as stack:
        stack.callback(RandomState(has_custom_ops).restore)
        stack.enter_context(torch.autograd.set_detect_anomaly(False))
        for name in ("_global_forward_pre_hooks", "_global_forward_hooks"):  # subgraphs are modules
            stack.enter_context(mock.patch.dict(getattr(torch.nn.modules.module, name), clear=True))
        # A graph that raises inside `sdpa_kernel` leaves these switched.
        for name in _ATTENTION_KERNELS:
            was_on = getattr(torch.backends.cuda, f"{name}_sdp_enabled")()
            stack.callback(getattr(torch.backends.cuda, f"enable_{name}_sdp"), was_on)
        # The check's backward graph reuses its buffers. A later run of the program that found it in
        # this cache could not pass retain_graph=True.
        stack.enter_context(mock.patch.object(cache, "save", lambda *_, **__: None))
        yield


def release_memory(may_have_cycles: bool) -> None:
    """Give back the memory of a check, also to libraries such as NCCL that allocate their own."""
    if may_have_cycles:  # a traceback or a copy of the graph may still hold tensors
        gc.collect()
    torch.cuda.empty_cache()


class RandomState:
    """The state of the generators that a graph may draw from."""

    def __init__(self, has_custom_ops: bool = False) -> None:
        gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        self._states = [(own, own.get_state()) for own in (torch.default_generator, *gpus)]
        self._other_states: list[tuple[Any, Any]] = []
        # Only a custom op can use these. A thread that loads data may be using them meanwhile.
        if has_custom_ops:
            self._other_states.append((random.setstate, random.getstate()))
            numpy = sys.modules.get("numpy.random")
            if numpy:
                self._other_states.append((numpy.set_state, numpy.get_state(legacy=False)))

    def restore(self) -> None:
        for generator, state in self._states:
            generator.set_state(state)
        for set_state, state in self._other_states:
            set_state(state)

    def equals(self, other: RandomState) -> bool:
        """Return whether torch's generators are in the same state in both."""
        return all(torch.equal(a, b) for (_, a), (_, b) in zip(self._states, other._states))


class OwnThread:
    """Runs graphs in a thread that has the caller's stream, grad mode and autocast, and no more.

    torch keeps much state for each thread. So the program's profiler and its hooks for saved
    tensors do not see a run, and a run that raises halfway leaves no mode switched on.
    """

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "tcprov-verify")
        self._has_grad, self._is_inference = (
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
        )
        self._autocast = {
            device: (torch.is_autocast_enabled(device), torch.get_autocast_dtype(device))
            for device in _DEVICE_TYPES
        }
        self._stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None
        # Dynamo turns this off around a graph into which it has traced a `__torch_function__`.
        self._has_torch_function = torch._C._is_torch_function_enabled()

    def close(self) -> None:
        self._executor.shutdown()

    def run(self, work: Callable[[], _Result]) -> _Result:
        # torch's settings are context variables in newer releases.
        context = contextvars.copy_context()
        return self._executor.submit(context.run, self._run_as_caller, work).result()

    def _run_as_caller(self, work: Callable[[], _Result]) -> _Result:
        if self._stream:
            torch.cuda.set_stream(self._stream)
            self._stream.synchronize()  # this also gives the thread its CUDA context
        for device, (is_enabled, dtype) in self._autocast.items():
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)
        # Some releases share autocast's cache between threads, and clear it at the outermost exit.
        torch.set_autocast_cache_enabled(False)
        torch.autocast_increment_nesting()
        with ExitStack() as stack:
            # The caller may be autograd's own thread, which would then wait for itself.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.enter_context(torch.inference_mode(self._is_inference))
            stack.enter_context(torch.set_grad_enabled(self._has_grad))
            if not self._has_torch_function:
                stack.enter_context(torch._C.DisableTorchFunctionSubclass())
            return work()
