"""The public values and errors. docs/reference.md explains each field."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

__version__ = "0.5.0"

Status = Literal["ready", "repaired", "fallback", "unusable", "unchecked"]
Severity = Literal["error", "fixed", "warning", "info"]
Proof = Literal["ran", "compiled", "assembled", "none"]
Backend = Literal["inductor", "aot_eager", "eager"]
Fallback = Literal["aot_eager", "eager", "none"]
Origin = Literal[
    "triton", "torch", "variable", "option", "wheel", "conda", "cache", "CUDA_HOME", "PATH",
    "toolkit", "download",
]  # fmt: skip

SCHEMA = 1
WRONG_RESULTS = "wrong-results"
THE_HOOK = "The hook"


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    hint: str | None = None

    def replace(self, **changes: Any) -> Finding:
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Repair(Finding):
    """A finding that keeps its problem and remedy apart, so that a dry run can reword it."""

    problem: str = ""
    remedy: str = ""


def error(code: str, message: str, hint: str | None = None) -> Finding:
    return Finding(code, "error", message, hint)


def warning(code: str, message: str, hint: str | None = None) -> Finding:
    return Finding(code, "warning", message, hint)


def info(code: str, message: str, hint: str | None = None) -> Finding:
    return Finding(code, "info", message, hint)


def fixed(code: str, problem: str, remedy: str) -> Finding:
    """Describe a repair. `problem` is a sentence, and `remedy` is a noun phrase."""
    return Repair(code, "fixed", f"{problem} Now using {remedy}.", None, problem, remedy)


def for_report(findings: Iterable[Finding], planned_by: str | None) -> tuple[Finding, ...]:
    """Return plain findings. In a dry run, `planned_by` says who would make the repairs.

    A dry run repairs nothing itself, so there each repair is still an error, unless the hook will
    make it unasked.
    """

    def plain(finding: Finding) -> Finding:
        if planned_by and isinstance(finding, Repair):
            plan = f"{planned_by} will use {finding.remedy}."
            if planned_by == THE_HOOK:
                return Finding(finding.code, "fixed", f"{finding.problem} {plan}")
            return error(finding.code, finding.problem, plan)
        return Finding(finding.code, finding.severity, finding.message, finding.hint)

    return tuple(map(plain, findings))


@dataclass(frozen=True)
class PtxasUse:
    arch: str
    version: str
    path: str
    origin: Origin
    compiled_as: str | None = None


class FrozenDict(dict[str, Any]):
    """A dict that refuses changes. Unlike a MappingProxyType, json and pickle accept it."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise AttributeError("this value is frozen, and cannot be changed")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


@dataclass(frozen=True)
class Report:
    """The public view of a plan."""

    status: Status
    backend: Backend | None
    proof: Proof = "none"
    env: Mapping[str, str | None] = field(default_factory=FrozenDict)
    ptxas: tuple[PtxasUse, ...] = ()
    downloaded_bytes: int = 0
    findings: tuple[Finding, ...] = ()

    @property
    def schema(self) -> int:
        return SCHEMA

    @property
    def works(self) -> bool:
        """Whether Inductor, or Triton alone, works with `env`."""
        return self.status in ("ready", "repaired")

    @property
    def ran_on_gpu(self) -> bool:
        """Whether Triton works with `env`, and its kernels gave right values on a visible GPU."""
        return self.works and self.proof == "ran" and bool(self.ptxas)

    @property
    def risks_wrong_results(self) -> bool:
        return any(f.code == WRONG_RESULTS and f.severity == "warning" for f in self.findings)

    def replace(self, **changes: Any) -> Report:
        return dataclasses.replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            **vars(self),
            "env": dict(self.env),
            "ptxas": [dict(vars(use)) for use in self.ptxas],
            "findings": [dict(vars(finding)) for finding in self.findings],
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Report:
        return cls(
            data["status"],
            data["backend"],
            data["proof"],
            FrozenDict(data["env"]),
            tuple(PtxasUse(**use) for use in data["ptxas"]),
            data["downloaded_bytes"],
            tuple(Finding(**finding) for finding in data["findings"]),
        )


class OptionError(ValueError):
    """An option, a variable or a file that one names cannot be used."""


class ToolchainError(RuntimeError):
    """The toolchain cannot do what the caller requires. `report` says why."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return ToolchainError, (str(self), self.report)
