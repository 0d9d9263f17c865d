"""A report in words: the problem, its cause, then what happens now or what to do."""

from __future__ import annotations

from .report import Finding, Report

_DIRECT_TRITON = "Code that launches Triton kernels itself has no fallback, and will still fail."
_NOT_TRITONS_FAULT = ("cxx-missing", "inductor-fails", "python-too-new")


def _concerns_triton(report: Report) -> bool:
    on_cpu = any(finding.code in ("no-gpu", "container-without-gpu") for finding in report.findings)
    errors = (finding.code for finding in report.findings if finding.severity == "error")
    return not on_cpu and any(code not in _NOT_TRITONS_FAULT for code in errors)


def megabytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB"


def finding_lines(finding: Finding) -> list[str]:
    prefix = "warning: " if finding.severity == "warning" else ""
    return [prefix + finding.message, *([f"hint: {finding.hint}"] if finding.hint else [])]


def summary(report: Report, fallback: str, dry_run: bool = False) -> str:
    lines = [line for finding in report.findings for line in finding_lines(finding)]
    if report.status == "fallback":
        mode = "in eager mode" if report.backend == "eager" else f"on {report.backend}"
        first = f"torch.compile will run {mode}, because Inductor cannot work here."
        if fallback == "none":
            first = "Inductor cannot work here, and torch.compile is left as it is."
        direct = [_DIRECT_TRITON] if _concerns_triton(report) else []
        return "\n".join([first, *lines, *direct])
    if report.status == "unusable":
        return "\n".join(["Nothing can be compiled here, and there is no fallback.", *lines])
    if report.status == "unchecked":
        return "\n".join([*lines, "The toolchain is unchecked, so no fallback is forced."])
    if dry_run:
        last = "Nothing to repair." if report.status == "ready" else "Nothing was changed."
        return "\n".join([*lines, last])
    start = "Ready. " if report.status == "ready" else ""
    if report.downloaded_bytes:
        start += f"Downloaded {megabytes(report.downloaded_bytes)}. "
    return "\n".join([*lines, start + proof(report)])


def proof(report: Report) -> str:
    if not report.ptxas:
        return "torch.compile ran on the CPU and matched eager."
    archs = ", ".join(dict.fromkeys(use.arch for use in report.ptxas))
    ptxas = " and ".join(dict.fromkeys(use.version for use in report.ptxas))
    if report.proof == "ran":
        return f"torch.compile ran on {archs} with ptxas {ptxas} and matched eager."
    return f"Triton compiled test kernels for {archs} with ptxas {ptxas}; they were not run."
