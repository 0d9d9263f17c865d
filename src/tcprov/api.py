"""`ensure` and `activate`: recall or work out a result, then fit it to this process."""

from __future__ import annotations

import os
import sys

from .frozen import FrozenDict
from .report import Finding, Report, ToolchainError, info, warning
from .warm import fingerprint, program_folders, receipts, undo_record
from .warm.receipts import Receipt
from .warm.settings import Settings, default_python, is_disabled, package_folders, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def ensure(
    *,
    arch: str | Sequence[str] | None = None,
    driver_cuda: str | None = None,
    python: str | os.PathLike[str] | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    no_system: bool | None = None,
    fallback: str | None = None,
    strict: bool | None = None,
    offline: bool | None = None,
    nvcc: bool | None = None,
    refresh: bool = False,
    dry_run: bool = False,
) -> Report:
    """Detect, repair, prove and remember. This process is left as it is.

    An option left out defers to its TCPROV_* variable. Raises ValueError for a bad option, and
    ToolchainError only under `strict`.
    """
    options = dict(locals())
    if is_disabled():
        return disabled_report()
    return resolve_aloud(read(**{**options, "python": python or default_python()}))


def activate(
    *,
    arch: str | Sequence[str] | None = None,
    driver_cuda: str | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    no_system: bool | None = None,
    fallback: str | None = None,
    strict: bool | None = None,
    offline: bool | None = None,
    nvcc: bool | None = None,
    refresh: bool = False,
) -> Report:
    """`ensure()` for this interpreter, then apply the repair or the fallback to this process."""
    return activate_with(dict(locals()))


def activate_with(options: dict[str, object], inductor_only: bool = False) -> Report:
    from . import activation

    with activation.lock():
        if is_disabled():
            return disabled_report()
        settings = read(**options)  # type: ignore[arg-type]
        report = resolve_aloud(settings)
        activation.apply(report.to_dict(), settings.fallback, inductor_only)
    return report


def disabled_report() -> Report:
    return _unchecked(info("disabled", "TCPROV_DISABLE is set, so tcprov did nothing."))


def _unchecked(finding: Finding) -> Report:
    has_torch = "torch" in sys.modules or "torch" in package_folders()
    return Report("unchecked", "inductor" if has_torch else None, findings=(finding,))


def passes_strict(report: Report) -> bool:
    has_errors = any(f.severity == "error" and f.code.startswith("nvcc-") for f in report.findings)
    return report.works and not report.risks_wrong_results and not has_errors


def needs_warning(report: Report) -> bool:
    return report.status in ("fallback", "unusable") or report.risks_wrong_results


def resolve_aloud(settings: Settings) -> Report:
    report, is_new = resolve(settings)
    if is_new or needs_warning(report) or (settings.strict and not passes_strict(report)):
        from . import log, wording

        text = wording.summary(report, settings.fallback, settings.dry_run)
        if settings.strict and not passes_strict(report):
            raise ToolchainError(wording.summary(report, "none", settings.dry_run), report)
        if needs_warning(report):
            log.logger.warning("tcprov: %s", text)
        else:
            log.announce(text)
    return report


def unserved(settings: Settings) -> Report | None:
    """The answer where no probe can or should run."""
    if getattr(sys, "frozen", False) and not settings.python:
        message = "This is a frozen application, so there is no interpreter to test Triton with."
        hint = "ship ptxas and Triton's sources with it, or start it with TORCHDYNAMO_DISABLE=1."
        return _unchecked(warning("frozen-application", message, hint))
    if sys.platform != "linux":
        system = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, sys.platform)
        message = f"This is {system}. tcprov provisions only Linux with NVIDIA GPUs."
        return _unchecked(info("platform-not-provisioned", message))
    return None


def resolve(settings: Settings) -> tuple[Report, bool]:
    """The report for this process, and whether it had to be worked out."""
    report = unserved(settings)
    if report:
        return report, True
    hardware, is_exact = fingerprint.hardware(settings.environ)
    key = fingerprint.key(settings, hardware)
    receipt = None if settings.refresh or settings.dry_run else receipts.recall(settings, key)
    if receipt:
        return fit_to_process(receipt, settings), False
    from .engine import coldstart

    return fit_to_process(coldstart.work_out(settings, key, is_exact), settings), True


def fit_to_process(receipt: Receipt, settings: Settings) -> Report:
    """Add what is never remembered: the folders, and the undoing of inherited variables."""
    report = receipt.report
    moved, folder_findings = program_folders.repair(receipt.folders, settings)
    wanted = {**report.env, **moved}
    findings = (*report.findings, *folder_findings)
    if report.works and any(finding.severity == "error" for finding in folder_findings):
        status, backend = ("fallback", "eager") if report.backend else ("unusable", None)
        report = report.replace(status=status, backend=backend)
    elif report.status == "ready" and moved:
        report = report.replace(status="repaired")
    if report.status == "fallback" and report.backend == "eager" and settings.fallback != "none":
        wanted["TORCHDYNAMO_DISABLE"] = "1"
    if settings.dry_run:
        findings = tuple(
            f.replace(severity="error") if f.severity == "fixed" else f for f in findings
        )
    env = FrozenDict(undo_record.changes_for(os.environ, wanted))
    return report.replace(env=env, findings=findings)
