"""Locks that save repeated work. Nothing is wrong without them: every write is atomic."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from tcprov import log
from tcprov.warm import own_cache

POLL_SECONDS = 0.05
ANNOUNCE_AFTER_SECONDS = 1.0
MAX_WAIT_SECONDS = 3600
HEARTBEAT_SECONDS = 1.0
SILENT_HOLDER_SECONDS = 10.0


def _has_flock(folder: str) -> bool:
    """Asked first, because each release of filelock answers a missing flock differently."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


class _KernelLock:
    def __init__(self, path: str) -> None:
        import filelock

        self.lock = filelock.FileLock(path + ".lock")

    def take(self, stack: ExitStack) -> bool:
        with suppress(TimeoutError):
            stack.enter_context(self.lock.acquire(timeout=0))
        return self.lock.is_locked


class _HeartbeatLock:
    """A file that its holder keeps appending to, so a killed holder is noticed from any node."""

    def __init__(self, path: str) -> None:
        self.path = path + ".held"
        self.last_size, self.last_change = -1, time.monotonic()

    def take(self, stack: ExitStack) -> bool:
        try:
            handle = os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o644)
        except FileExistsError:
            self._break_if_silent()
            return False
        released = threading.Event()
        heart = threading.Thread(target=self._beat, args=(handle, released), daemon=True)
        heart.start()
        stack.callback(self._remove)
        stack.callback(heart.join)
        stack.callback(released.set)
        return True

    def _beat(self, handle: int, released: threading.Event) -> None:
        with suppress(OSError), open(handle, "wb", buffering=0) as file:
            while file.write(b".") and not released.wait(HEARTBEAT_SECONDS):
                os.fsync(handle)

    def _break_if_silent(self) -> None:
        # Opening, unlike stat, makes NFS ask the server.
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            size, now = file.seek(0, os.SEEK_END), time.monotonic()
            if size != self.last_size:
                self.last_size, self.last_change = size, now
            elif now - self.last_change > SILENT_HOLDER_SECONDS:
                self.last_size = -1
                self._remove()

    def _remove(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path)


@contextmanager
def held(root: str, name: str, task: str, is_done: Callable[[], object]) -> Iterator[None]:
    """Run the body under the lock, or without it once another holder has made `is_done` true."""
    folder = os.path.join(root, "locks")
    with ExitStack() as stack:
        with suppress(OSError):
            own_cache.make_folder(folder)
            kind = _KernelLock if _has_flock(folder) else _HeartbeatLock
            lock, start, announced = kind(os.path.join(folder, name)), time.monotonic(), False
            while not lock.take(stack) and not is_done():
                waited = time.monotonic() - start
                if waited > MAX_WAIT_SECONDS:
                    break
                if waited > ANNOUNCE_AFTER_SECONDS and not announced:
                    log.announce(f"Waiting for another process that is {task}.")
                    announced = True
                time.sleep(POLL_SECONDS)
        yield
