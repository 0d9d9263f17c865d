"""Locks that save repeated work. Correctness never rests on them, since every write is atomic."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tcprov import log, system
from tcprov.system import native

POLL_SECONDS, LONGEST_POLL_SECONDS = 0.05, 0.5
ANNOUNCE_AFTER_SECONDS = 1.0
MAX_WAIT_SECONDS = 3600
HEARTBEAT_SECONDS = 1.0
SILENT_HOLDER_SECONDS = 10.0
RECENT_SECONDS = 300  # leaves room for nodes whose clocks differ


class _KernelLock:
    """A lock that the kernel frees as soon as its holder dies."""

    def __init__(self, path: str) -> None:
        import filelock

        self.lock = filelock.FileLock(path + ".lock")

    def take(self, stack: ExitStack) -> bool:
        with suppress(TimeoutError):
            stack.enter_context(self.lock.acquire(timeout=0))
        return self.lock.is_locked


class _Heartbeat:
    """A file that the lock's holder keeps appending to, so that any node can see when it stops."""

    def __init__(self, path: str) -> None:
        self.path = path + ".held"
        self.last_size: int | None = None
        self.last_change = time.monotonic()

    def start(self, stack: ExitStack) -> bool:
        try:
            handle = os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o644)
        except FileExistsError:
            return False
        stack.callback(self.remove)
        stack.callback(os.close, handle)
        released = threading.Event()
        heart = threading.Thread(target=self._beat, args=(handle, released), daemon=True)
        with suppress(RuntimeError):  # no thread can be started
            heart.start()
            stack.callback(heart.join)
            stack.callback(released.set)
        return True

    def _beat(self, handle: int, released: threading.Event) -> None:
        with suppress(OSError):
            while os.write(handle, b".") and not released.wait(HEARTBEAT_SECONDS):
                os.fsync(handle)

    def silent_seconds(self) -> float:
        size = None
        # Opening, unlike stat, makes NFS ask the server.
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            size = file.seek(0, os.SEEK_END)
        if size != self.last_size:
            self.last_size, self.last_change = size, time.monotonic()
        return time.monotonic() - self.last_change

    def remove(self) -> None:
        self.last_change = time.monotonic()
        # Windows refuses to delete a file while a waiting process reads it.
        with suppress(FileNotFoundError, PermissionError):
            os.unlink(self.path)


def _wait(
    stack: ExitStack, path: str, task: str, is_done: Callable[[], object], timeout: float
) -> None:
    # Support for flock is tested first, because each release of filelock handles its absence
    # differently.
    kernel = _KernelLock(path) if native.has_file_locks(os.path.dirname(path)) else None
    heartbeat, start, has_announced = _Heartbeat(path), time.monotonic(), False
    patience = max(2 * HEARTBEAT_SECONDS, min(timeout, SILENT_HOLDER_SECONDS))
    while time.monotonic() - start < MAX_WAIT_SECONDS:
        if kernel and kernel.take(stack):
            heartbeat.remove()  # a holder that was killed may have left one
            heartbeat.start(stack)
            return
        if heartbeat.silent_seconds() > patience:
            # The holder has been suspended, perhaps with the kernel's lock. One waiting process
            # takes its place.
            heartbeat.remove()
            kernel = None
        if (not kernel and heartbeat.start(stack)) or is_done():
            return
        if time.monotonic() - start > ANNOUNCE_AFTER_SECONDS and not has_announced:
            log.announce(f"Waiting for another process that is {task}.")
            has_announced = True
        # Many ranks that all looked often would slow the holder, and a network file system too.
        time.sleep(min(POLL_SECONDS + (time.monotonic() - start) / 5, LONGEST_POLL_SECONDS))


@contextmanager
def held(
    root: str, name: str, task: str, is_done: Callable[[], object], timeout: float
) -> Iterator[None]:
    """Run the body under the lock, or without it once another holder has made `is_done` true."""
    with ExitStack() as stack:
        with suppress(OSError):
            system.make_folder(os.path.join(root, "locks"))
            _wait(stack, os.path.join(root, "locks", name), task, is_done, timeout)
        yield


def in_use(root: Path) -> set[str]:
    """Return the names of the locks whose holder, on any node, has been alive lately."""
    names = set()
    for path in (root / "locks").glob("*.held"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime < RECENT_SECONDS:
                names.add(path.stem)
    return names
