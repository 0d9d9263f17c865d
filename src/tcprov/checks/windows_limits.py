"""Report what tcprov does not do on Windows, and limit its trust in its own tests there."""

from __future__ import annotations

from dataclasses import replace

from tcprov.faults import Fault
from tcprov.report import error, info, warning

from .context import CheckResult, Context, broken_by, noting, with_findings
from .notes import Withdrawn

_FROM_A_TEST = ("smoke-failed", "inductor-fails", "eager-fails", "compiler-missing")


def rule_out_last_resorts(context: Context) -> CheckResult:
    result = CheckResult(machine=replace(context.machine, can_adapt=False))
    if context.options.compat not in ("auto", "off"):
        message = "NVIDIA's forward-compatibility driver is for Linux only, so --compat is ignored."
        result += with_findings(warning("linux-only", message, "update the NVIDIA driver."))
    return result


def refuse_nvcc(context: Context) -> CheckResult:
    if not context.options.nvcc:
        return CheckResult()
    hint = "install Visual Studio's Build Tools, then `winget install Nvidia.CUDA`."
    return broken_by(error("linux-only", "tcprov provides nvcc on Linux only.", hint), "extensions")


def _is_doubtful(context: Context, fault: Fault) -> bool:
    if fault.finding.code != "no-ptxas-works":
        return fault.finding.code in _FROM_A_TEST and not fault.is_fatal
    tests = (test for tests in context.machine.ptxas_tests.values() for test in tests.values())
    rejections = [test.rejection for test in tests if test.rejection]
    return bool(rejections) and not any(rejection.is_fatal for rejection in rejections)


def doubt_failed_tests(context: Context) -> CheckResult:
    """Turn each failed test that was not fatal into a warning, so that the user's compile decides.

    tcprov's tests have never run on a Windows GPU, and may themselves be at fault.
    """
    doubtful = tuple(fault for fault in context.so_far.faults if _is_doubtful(context, fault))
    result = noting(*map(Withdrawn, doubtful))
    for fault in doubtful:
        finding = fault.finding.replace(severity="warning")
        doubted = replace(fault, finding=finding, is_fatal=False, is_doubtful=True)
        result += CheckResult((finding,), faults=(doubted,), is_checked=False)
    if any(fault.is_fatal and fault not in doubtful for fault in context.so_far.faults):
        message = "Compiling for another target, or with nvJitLink, is offered on Linux only."
        result += with_findings(info("linux-only", message))
    return result
