"""Get the plan for a request from the cache or from a check, and tell the user about it."""

from __future__ import annotations

import sys
from dataclasses import replace

from . import log, wording
from .cache import plans
from .environment import changes
from .interpreters import package_folders
from .model import Plan, Request
from .report import Finding, Report, ToolchainError, error, info, warning
from .system import native


def get_plan(request: Request) -> Plan:
    from .engine import planning

    return planning.get_plan(request)


def load_plan(request: Request) -> Plan | None:
    """Return the plan if it can be had without running anything."""
    reason = reason_not_to_check(request)
    if reason:
        return unchecked_plan(reason, request)
    if request.refresh or request.dry_run:
        return None
    try:
        plan = plans.load(request)
        return plan and changes.for_process(plan, request)
    except OSError as failure:
        if failure.errno is None:
            raise  # a signal handler of the program's raised this, as TimeoutError perhaps
        return None  # the check will meet the same error, and report it


def reason_not_to_check(request: Request) -> Finding | None:
    """Return a finding if no probe can or should run here."""
    if getattr(sys, "frozen", False) and not request.python:
        message = "This is a frozen application, so there is no interpreter to test Triton with."
        hint = "ship ptxas and Triton's sources with it, or compile with backend='aot_eager'."
        return warning("frozen-application", message, hint)
    name = native.unserved_name()
    if name:
        message = f"This is {name}. tcprov provisions only Linux and Windows, with NVIDIA GPUs."
        return info("platform-not-provisioned", message)
    return None


def disabled_report() -> Report:
    return unchecked_report(info("disabled", "TCPROV_DISABLE is set, so tcprov did nothing."))


def unchecked_report(reason: Finding) -> Report:
    has_torch = "torch" in sys.modules or "torch" in package_folders()
    return Report("unchecked", "inductor" if has_torch else None, findings=(reason,))


def unchecked_plan(reason: Finding, request: Request) -> Plan:
    """Return the plan for a request that could not be checked. It adds and undoes no repair."""
    plan = Plan(unchecked_report(reason).replace(env=changes.only_choices(request.options)))
    return without_required_gpu(plan) if request.options.require_gpu else plan


def without_required_gpu(
    plan: Plan, cause: str = "no kernel has passed its test on a visible GPU"
) -> Plan:
    finding = error("gpu-required", f"A GPU is required, and {cause}.", "run `nvidia-smi`.")
    report = plan.report.replace(findings=(*plan.report.findings, finding))
    return replace(plan, report=report, lacks_required_gpu=True)


def tell_user_or_raise(plan: Plan, request: Request) -> None:
    """Log a new result or a warning. Raise ToolchainError if the options refuse the plan."""
    if plan.is_refused_by(request.options):
        raise ToolchainError(wording.summary(plan, "none", request.dry_run), plan.report)
    if plan.needs_warning:
        log.warn(wording.summary(plan, request.options.fallback, request.dry_run))
    elif not plan.is_cached:
        log.announce(wording.summary(plan, request.options.fallback, request.dry_run))
