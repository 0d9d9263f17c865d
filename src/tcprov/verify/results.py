"""Merge the records of all the program's processes into one result."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .in_program.records import COMPLETE_MARK

SCHEMA = 1
_INCOMPLETE = "Some results are missing, since they could not be written. Try another --save-dir."
# Where processes disagree about a kernel, the earliest of these verdicts stands.
VERDICTS = ("differed", "agreed", "skipped")
Record = dict[str, Any]


@dataclass(frozen=True)
class Result:
    kernels: Sequence[Record] = ()  # docs/reference.md lists their fields
    problems: Sequence[str] = ()  # each is a reason why the run shows less than it should
    exit_code: int | None = None  # the program's; negative for a signal, None if it never started
    reached_limit: bool = False

    def with_verdict(self, verdict: str) -> list[Record]:
        return [kernel for kernel in self.kernels if kernel["verdict"] == verdict]

    @property
    def passed(self) -> bool:
        is_sound = self.with_verdict("agreed") and not self.with_verdict("differed")
        return bool(is_sound) and not self.problems and self.exit_code == 0

    @property
    def own_exit_code(self) -> int:
        """The status with which `tcprov verify` exits. A failed program's own is passed on."""
        if self.exit_code and not self.with_verdict("differed"):
            return self.exit_code if self.exit_code > 0 else 128 - self.exit_code
        return 0 if self.passed else 1

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "passed": self.passed,
            "exit_code": self.exit_code,
            **{verdict: len(self.with_verdict(verdict)) for verdict in VERDICTS},
            "reached_limit": self.reached_limit,
            "problems": list(self.problems),
            "kernels": list(self.kernels),
        }


def read(folder: Path, exit_code: int) -> Result:
    problems = dict.fromkeys([] if (folder / COMPLETE_MARK).exists() else [_INCOMPLETE])
    by_kernel: dict[str, list[Record]] = {}
    reached_limit = False
    for path in sorted(folder.glob("*.jsonl")):
        latest = {}  # a process's later record of a kernel replaces its earlier one
        for record in _records_in(path):
            reached_limit |= "reached_limit" in record
            if "problem" in record:
                problems[record["problem"]] = None
            elif "hash" in record:
                latest[record["hash"]] = record
        for name, record in latest.items():
            by_kernel.setdefault(name, []).append(record)
    kernels = [_merged(records) for records in by_kernel.values()]
    return Result(kernels, list(problems), exit_code, reached_limit)


def _records_in(path: Path) -> Iterator[Record]:
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # a killed process can leave half a line
            yield json.loads(line)


def _merged(records: list[Record]) -> Record:
    """Return the worst of one kernel's records, with the processes that share its verdict."""
    # Of equal verdicts, the one with the most fields is from the check that got furthest.
    worst = min(records, key=lambda record: (VERDICTS.index(record["verdict"]), -len(record)))
    processes = {r["process"] for r in records if r["verdict"] == worst["verdict"]}
    merged = {name: value for name, value in worst.items() if name != "process"}
    return {**merged, "processes": sorted(processes, key=lambda name: (len(name), name))}
