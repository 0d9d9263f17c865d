"""Put a report into words: the problem, its cause, and what happens now or what to do."""

from __future__ import annotations

from tcprov.capabilities import is_broken
from tcprov.model import Plan

from .log import logger
from .report import Finding, Report, warning

_DIRECT_TRITON = "Code that launches Triton kernels itself has no fallback, and will still fail."
_CACHED = "This result is cached. To check again, add --refresh (in Python, refresh=True)."
_FLEX_ATTENTION = "Flex attention needs far more memory on a fallback."


def megabytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB"


def crashed(subject: str, error: Exception) -> Finding:
    logger.debug("the check of %s crashed", subject, exc_info=error)
    message = f"The check of {subject} crashed ({type(error).__name__}: {error})."
    return warning("check-crashed", message, "report this, with the output of `tcprov doctor -v`.")


def aborted(cause: str) -> Finding:
    message = f"A check was cut short, and shows nothing: {cause}."
    return warning("probe-killed", message, "the next program checks again.")


def finding_lines(finding: Finding) -> list[str]:
    lines = [f"warning: {finding.message}" if finding.severity == "warning" else finding.message]
    if finding.hint:
        lines.append(f"hint: {finding.hint}")
    return lines


def _fallback_summary(plan: Plan, fallback: str, lines: list[str]) -> list[str]:
    last = [_DIRECT_TRITON] if is_broken(plan.broken, "triton") else []
    if fallback == "none":
        return ["Inductor cannot work here, and torch.compile is left as it is.", *lines, *last]
    backend = plan.report.backend
    mode = "in eager mode" if backend == "eager" else f"on {backend}"
    if any(fault.is_fatal for fault in plan.broken):
        first = f"torch.compile will run {mode}, because Inductor cannot work here."
    else:
        first = f"Inductor is likely to fail here. Where it does, torch.compile will run {mode}."
    return [first, *lines, " ".join([_FLEX_ATTENTION, *last])]


def summary(plan: Plan, fallback: str, dry_run: bool = False) -> str:
    report = plan.report
    lines = [line for finding in report.findings for line in finding_lines(finding)]
    if report.status == "fallback":
        return "\n".join(_fallback_summary(plan, fallback, lines))
    if report.status == "unusable":
        return "\n".join(["Nothing can be compiled here, and there is no fallback.", *lines])
    if report.status == "unchecked":
        return "\n".join([*lines, "The toolchain is unchecked, so no fallback is forced."])
    if dry_run:
        last = "Nothing to repair." if report.status == "ready" else "Nothing was changed."
        return "\n".join([*lines, last])
    if plan.lacks_required_gpu:
        return "\n".join(lines)
    start = "Ready. " if report.status == "ready" else ""
    if report.downloaded_bytes:
        start += f"Downloaded {megabytes(report.downloaded_bytes)}. "
    lines.append(start + what_was_tested(report, plan.is_quick))
    return "\n".join([*lines, _CACHED] if plan.is_cached else lines)


def what_was_tested(report: Report, is_quick: bool = False) -> str:
    if not report.ptxas and is_quick:
        return "The C++ compiler and Python's headers passed their tests."
    if not report.ptxas:
        return "torch.compile ran on the CPU and matched eager."
    archs = ", ".join(dict.fromkeys(use.arch for use in report.ptxas))
    ptxas = " and ".join(dict.fromkeys(use.version for use in report.ptxas))
    if report.proof == "ran" and (is_quick or not report.backend):
        return f"Triton's test kernels ran on {archs} with ptxas {ptxas} and gave the right values."
    if report.proof == "ran":
        return f"torch.compile ran on {archs} with ptxas {ptxas} and matched eager."
    return f"Triton compiled test kernels for {archs} with ptxas {ptxas}; they were not run."
