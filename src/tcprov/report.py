"""What tcprov answers, as plain data."""

from __future__ import annotations

from .frozen import Frozen, FrozenDict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, Literal

    Status = Literal["ready", "repaired", "fallback", "unusable", "unchecked"]
    Severity = Literal["error", "fixed", "warning", "info"]
    Proof = Literal["ran", "compiled", "assembled", "none"]
    Backend = Literal["inductor", "aot_eager", "eager"]
    Fallback = Literal["aot_eager", "eager", "none"]
    Origin = Literal[
        "triton", "torch", "variable", "option", "wheel", "conda", "cache", "CUDA_HOME", "PATH",
        "toolkit", "download",
    ]  # fmt: skip
else:  # a warm call cannot afford to import typing
    Status = Severity = Proof = Backend = Fallback = Origin = str

__version__ = "0.4.0"
SCHEMA = 1
WRONG_RESULTS = "wrong-results"
_NOW_USING = " Now using "


class Finding(Frozen):
    code: str
    severity: Severity
    message: str
    hint: str | None = None


def error(code: str, message: str, hint: str | None = None) -> Finding:
    return Finding(code, "error", message, hint)


def warning(code: str, message: str, hint: str | None = None) -> Finding:
    return Finding(code, "warning", message, hint)


def info(code: str, message: str, hint: str | None = None) -> Finding:
    return Finding(code, "info", message, hint)


def fixed(code: str, problem: str, remedy: str) -> Finding:
    """A problem and what is used in its place; `remedy` is a noun phrase."""
    return Finding(code, "fixed", f"{problem}{_NOW_USING}{remedy}.")


def as_planned(finding: Finding) -> Finding:
    """In a dry run, what would be fixed is still an error."""
    if finding.severity != "fixed":
        return finding
    problem, _, remedy = finding.message.partition(_NOW_USING)
    return error(finding.code, problem, f"`tcprov ensure` will use {remedy}")


class PtxasUse(Frozen):
    arch: str
    version: str
    path: str
    origin: Origin
    compiled_as: str | None = None


class Report(Frozen):
    """See docs/reference.md for the meaning of each field."""

    status: Status
    backend: Backend | None
    proof: Proof = "none"
    env: Mapping[str, str | None] = FrozenDict()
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
    """Raised under `strict`; `report` says why."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return ToolchainError, (str(self), self.report)
