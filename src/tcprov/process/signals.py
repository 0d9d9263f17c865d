"""Let one of tcprov's own processes clean up when a signal ends it."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")
_ENDING = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_DEFAULT_HANDLERS = (signal.SIG_DFL, signal.default_int_handler)


class _Terminated(BaseException):
    pass


def _handlers(numbers: Iterable[int]) -> dict[int, Any]:
    """Return the handler of each signal, or nothing outside the main thread, where none runs."""
    is_main = threading.current_thread() is threading.main_thread()
    return {number: signal.getsignal(number) for number in numbers if is_main}


@contextmanager
def cleaning_up_before_exit() -> Iterator[None]:
    """Unwind the block on Ctrl-C, SIGTERM or SIGHUP, and then let that signal end the process."""
    handled = {n: h for n, h in _handlers(_ENDING).items() if h in _DEFAULT_HANDLERS}
    # The exception cannot carry the signal, since Python drops one that is raised in a finalizer.
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        raise _Terminated

    try:
        for number in handled:
            signal.signal(number, unwind)
        yield
    finally:
        for number, handler in handled.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
            raise SystemExit(128 + received[0])  # a container's process 1 ignores the signal


@contextmanager
def postponed() -> Iterator[None]:
    """Run Python's signal handlers, such as that of Ctrl-C, only once the block has ended.

    Use this around a short step that an exception must not cut in two. Blocking the signals would
    not do, since another thread would then receive them, and Python would still run the handler.
    """
    received: list[int] = []
    try:
        with ExitStack() as restore:
            for number, handler in _handlers(signal.valid_signals()).items():
                if callable(handler):
                    restore.callback(signal.signal, number, handler)
                    signal.signal(number, lambda arrived, _: received.append(arrived))
            yield
    finally:
        for arrived in received:
            signal.raise_signal(arrived)
