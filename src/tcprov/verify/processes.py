"""Find the program's processes that use torch or Triton without being checked.

A process escapes if it loads no start-up file of tcprov's, as when a launch script overwrites
PYTHONPATH or switches to another environment. It then reports nothing, so it is looked for from
outside, in Linux's /proc.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .in_program.records import WATCHED_MARK

# These are Python's own modules. Inductor's trial builds load libtorch too, without importing it.
_LIBRARIES = re.compile(rb"/torch/_C\.[\w-]+\.so|/libtriton\.so")
_ESCAPED = (
    "A process of {} used torch or Triton without loading tcprov, so verify could not see it.\n"
    "hint: install tcprov in that environment, or run `tcprov ensure` for it. Keep the variable "
    "TCPROV_VERIFY, and leave out Python's -S."
)


class Search:
    """Looks through the descendants of this process each time that `look` is called."""

    def __init__(self, records: Path) -> None:
        (records / WATCHED_MARK).touch()
        self._mark = os.path.join(records.parent.name, records.name, WATCHED_MARK)
        self._judged: set[tuple[int, bytes]] = set()
        self.problems: list[str] = []

    def look(self) -> None:
        for process in _descendants():
            with suppress(OSError):  # it has ended, or it belongs to another user
                self._judge(process)

    def _judge(self, process: int) -> None:
        folder = Path("/proc", str(process))
        command = (folder / "cmdline").read_bytes()  # it changes if the process calls exec
        if (process, command) in self._judged:
            return
        if _LIBRARIES.search((folder / "maps").read_bytes()):
            is_marked = any(path.endswith(self._mark) for path in _open_files(folder))
            # This is read last, since it is empty for a process that has begun to close its files.
            variables = (folder / "environ").read_bytes()
            self._judged.add((process, command))
            if variables and not is_marked and b"TCPROV_PROBE_CHANNEL=" not in variables:
                self.problems.append(_ESCAPED.format(os.fsdecode(command.partition(b"\0")[0])))


def _open_files(folder: Path) -> Iterator[str]:
    for link in (folder / "fd").iterdir():
        with suppress(OSError):  # it has just been closed
            yield os.readlink(link)


def _descendants() -> list[int]:
    children = defaultdict(list)
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parent = status.read_bytes().rpartition(b")")[2].split()[1]
            children[int(parent)].append(int(status.parent.name))
    found = children.pop(os.getpid(), [])
    for process in found:
        found += children.pop(process, [])
    return found
