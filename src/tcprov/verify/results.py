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
_UNWRITTEN = "Some results are missing, since they could not be written. Try another --save-dir."
KINDS = ("graphs", "kernels")
VERDICTS = ("differed", "agreed", "skipped")
Record = dict[str, Any]


def with_verdict(records: Sequence[Record], verdict: str) -> list[Record]:
    return [record for record in records if record["verdict"] == verdict]


@dataclass(frozen=True)
class Result:
    checks: Sequence[str] = KINDS  # the kinds of code that were to be checked
    graphs: Sequence[Record] = ()  # docs/reference.md lists their fields
    kernels: Sequence[Record] = ()
    problems: Sequence[str] = ()  # each is a reason why the run shows less than it should
    exit_code: int | None = None  # the program's; negative for a signal, None if it never started
    reached_limit: bool = False

    @property
    def records(self) -> list[Record]:
        return [*self.graphs, *self.kernels]

    @property
    def by_kind(self) -> dict[str, Sequence[Record]]:
        return {kind: self.graphs if kind == "graphs" else self.kernels for kind in self.checks}

    @property
    def has_difference(self) -> bool:
        return bool(with_verdict(self.records, "differed"))

    @property
    def failures(self) -> list[str]:
        """The ways in which checks failed to finish, such as for lack of memory."""
        return sorted({r["failure"] for r in self.records if "failure" in r})

    @property
    def wholly_skipped(self) -> list[str]:
        """The kinds of which the program had some, and of which every one was skipped."""
        return [
            kind
            for kind, records in self.by_kind.items()
            if records and len(with_verdict(records, "skipped")) == len(records)
        ]

    @property
    def passed(self) -> bool:
        if self.has_difference or self.problems or self.failures or self.wholly_skipped:
            return False
        return bool(self.records) and self.exit_code == 0

    @property
    def own_exit_code(self) -> int:
        """The status with which `tcprov verify` exits. A failed program's own is passed on."""
        if self.exit_code and not self.has_difference:
            return self.exit_code if self.exit_code > 0 else 128 - self.exit_code
        return 0 if self.passed else 1

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "passed": self.passed,
            "exit_code": self.exit_code,
            **{verdict: len(with_verdict(self.records, verdict)) for verdict in VERDICTS},
            "reached_limit": self.reached_limit,
            "problems": list(self.problems),
            "kernels": list(self.kernels),
            "graphs": list(self.graphs),
        }


def read(folder: Path, checks: Sequence[str], exit_code: int, problems: Sequence[str]) -> Result:
    """Read every process's file. `problems` are those that were found from outside."""
    problems = [*problems, *([] if (folder / COMPLETE_MARK).exists() else [_UNWRITTEN])]
    by_hash: dict[str, list[Record]] = {}
    reached_limit = False
    for path in sorted(folder.glob("*.jsonl")):
        latest = {}  # a process's later record of a kernel or graph replaces its earlier one
        for record in _records_in(path):
            reached_limit |= "reached_limit" in record
            if "problem" in record:
                problems.append(record["problem"])
            elif "hash" in record:
                latest[record["hash"]] = record
        for digest, record in latest.items():
            by_hash.setdefault(digest, []).append(record)
    graphs, kernels = (
        [_merged(records) for records in by_hash.values() if records[0]["kind"] == kind]
        for kind in KINDS
    )
    return Result(checks, graphs, kernels, list(dict.fromkeys(problems)), exit_code, reached_limit)


def _records_in(path: Path) -> Iterator[Record]:
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # a killed process can leave half a line
            yield json.loads(line)


def _merged(records: list[Record]) -> Record:
    """Return the worst record of one kernel or graph, with the processes that share its verdict."""
    # Of equal verdicts, the one with the most fields is from the check that got furthest.
    worst = max(records, key=lambda record: (_severity(record), len(record)))
    processes = {r["process"] for r in records if _severity(r) == _severity(worst)}
    merged = {name: value for name, value in worst.items() if name not in ("kind", "process")}
    return {**merged, "processes": sorted(processes, key=lambda name: (len(name), name))}


def _severity(record: Record) -> tuple[bool, ...]:
    needs_attention = "failure" in record or bool(record.get("may_have_race"))
    return record["verdict"] == "differed", needs_attention, record["verdict"] == "agreed"
