"""Find the program's processes that use torch or Triton without being checked.

A process escapes if it loads no start-up file of tcprov's, as when a launch script overwrites
PYTHONPATH or switches to another environment. It then reports nothing, so it is looked for from
outside, in Linux's /proc.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from .in_program.records import WATCHED_MARK

_LIBRARIES = re.compile(rb"/lib(torch_cpu|triton)\.so")
_ESCAPED = (
    "A process of {} used torch or Triton without loading tcprov, so verify could not see it.\n"
    "hint: install tcprov in that environment, or run `tcprov ensure` for it. Keep the variable "
    "TCPROV_VERIFY, and leave out Python's -S."
)


class Search:
    """Looks through the descendants of this process each time that `look` is called."""

    def __init__(self, records: Path) -> None:
        (records / WATCHED_MARK).write_bytes(b"\0")  # an empty file cannot be mapped
        self._mark = os.fsencode(Path(records.parent.name, records.name, WATCHED_MARK))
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
        maps = (folder / "maps").read_bytes()
        if _LIBRARIES.search(maps):
            self._judged.add((process, command))
            variables = (folder / "environ").read_bytes()  # it is empty once the process has ended
            if variables and self._mark not in maps and b"TCPROV_PROBE_CHANNEL=" not in variables:
                self.problems.append(_ESCAPED.format(os.fsdecode(command.partition(b"\0")[0])))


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
