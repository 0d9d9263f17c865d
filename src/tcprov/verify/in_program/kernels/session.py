"""Decide which launches of this process are checked, and record a verdict for each kernel.

A failure here must not stop the program, so every error becomes a record.
"""

from __future__ import annotations

import sys
import time
from contextlib import contextmanager
from typing import Any, Iterator, Sequence, Tuple

from .. import records, skipping
from . import skips
from .kernel import Kernel, Launch

Noted = Tuple[Kernel, Sequence[Any]]  # a kernel, and the types of its launcher's arguments

# The loaded kernels that have not been checked, each under a key that its launcher knows.
waiting: dict[object, Noted] = {}
_finished: set[str] = set()  # the hashes of the kernels that have their verdict
_captured: set[str] = set()  # the hashes of those that were skipped during a CUDA graph's capture
_checked: dict[str, str] = {}  # the verdict of each that agreed or differed, by its hash
# The names of the launched kernels that differed. The check of a graph clears this, and reads it.
wrong_launches: set[str] = set()


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        records.write_problem(f"A kernel could not be checked ({skipping.described(error)}).")


def on_launch(key: object, kernel: Kernel, launch: Launch) -> None:
    """Check a waiting kernel, just before the program's own launch."""
    if 0 in launch.grid:
        return  # nothing runs, so the kernel goes on waiting
    with reporting_errors():
        if "torch" not in sys.modules:
            waiting.pop(key, None)
            _record(kernel, "skipped", reason="its program does not use torch's tensors")
            return
        # Dynamo watches every Python frame below a compiled function, even between its graphs.
        dynamo = sys.modules.get("torch._dynamo")
        (dynamo.disable(_handle) if dynamo else _handle)(key, kernel, launch)


def _handle(key: object, kernel: Kernel, launch: Launch) -> None:
    from . import gpu

    limit = records.settings().limit
    if _checked.get(kernel.hash) == "differed":
        wrong_launches.add(kernel.name)
    elif kernel.hash in _finished:
        waiting.pop(key, None)
    elif limit and len(_checked) >= limit:
        waiting.clear()
        records.write({"reached_limit": True})
    elif gpu.is_capturing(launch.stream):
        # The kernel goes on waiting, since a later launch may be an ordinary one.
        if kernel.hash not in _captured:
            _captured.add(kernel.hash)
            _record(kernel, "skipped", reason="it was launched only during a CUDA graph's capture")
    else:
        noted = waiting.pop(key, None)
        if not noted:
            return  # another thread has taken it
        _finished.add(kernel.hash)
        _check(kernel, launch)
        if _checked.get(kernel.hash) == "differed":
            wrong_launches.add(kernel.name)
            waiting[key] = noted  # so that its launches by other graphs are seen too


def _check(kernel: Kernel, launch: Launch) -> None:
    from . import check, gpu

    start = time.perf_counter()
    _record(kernel, "skipped", **skipping.UNFINISHED)
    try:
        skips.refuse_unsafe(kernel, launch)
        with gpu.apart_from_program(launch.stream):
            for verdict, details in check.verdicts(kernel, launch):
                _checked[kernel.hash] = verdict
                _record(kernel, verdict, **details, seconds=time.perf_counter() - start)
    except Exception as error:
        # A verdict stands, even if the search for a cure has failed.
        if kernel.hash not in _checked:
            _record(kernel, "skipped", **skipping.details_of(error))


def _record(kernel: Kernel, verdict: str, **details: Any) -> None:
    identity = {"hash": kernel.hash, "name": kernel.name, "source": kernel.source}
    records.write_verdict("kernels", identity, verdict, details)
