"""Let one of tcprov's own processes clean up when a signal ends it."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Terminated(BaseException):
    pass


@contextmanager
def cleaning_up_before_exit() -> Iterator[None]:
    """Unwind the block on SIGTERM or SIGHUP, and then let that signal end the process."""
    is_main = threading.current_thread() is threading.main_thread()
    handled = [n for n in _ENDING if is_main and signal.getsignal(n) == signal.SIG_DFL]

    def unwind(number: int, _: object) -> None:
        raise _Terminated(number)

    for number in handled:
        signal.signal(number, unwind)
    try:
        yield
    except _Terminated as terminated:
        [number] = terminated.args
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        raise SystemExit(128 + number) from None  # a container's process 1 ignores the signal
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
