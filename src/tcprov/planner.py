"""Get the plan for a request from the cache or from a check, and tell the user about it."""

from __future__ import annotations

import os
import sys
from dataclasses import asdict, replace

from . import activation, log, system, wording
from .activation import client, errors, messages
from .activation.own_python import own_interpreter
from .cache import notices, plans
from .environment import changes
from .interpreters import own_path, package_folders
from .model import Plan, Request
from .report import Finding, OptionError, Report, ToolchainError, error, info, warning
from .system import native


def load_plan(request: Request) -> Plan | None:
    """Return the plan, fitted to this process, if it can be had without starting a process."""
    reason = reason_not_to_check(request)
    if reason:
        return unchecked_plan(reason, request)
    if request.refresh or request.dry_run or request.options.require_gpu:
        return None  # even with a cached plan, `require_gpu` has to run a kernel
    try:
        plan = plans.load(request)
        return plan and changes.for_process(plan, request)
    except ImportError:
        return None  # platformdirs is off the path now, but the child may still find it
    except OSError as failure:
        if not errors.comes_from_system(failure):
            raise
        return None  # the check will meet the same error, and report it


def check_in_child_process(request: Request) -> Plan:
    """Run the checks in a child, so that they leave this process's modules and signals alone.

    The child has this process's variables, and returns a plan that is already fitted to them.
    """
    interpreter = [own_interpreter(), *(["-E"] if sys.flags.ignore_environment else [])]
    try:
        reply = client.exchange(interpreter, {"request": asdict(request)}, sys_path=_childs_path())
    except client.ChildFailed as failure:
        plan = unchecked_plan(wording.aborted(str(failure)), request)
        if activation.fallback_in_force():
            return plan  # the guard that is installed keeps the faults that it knows of
        # A guard that knows of no fault still checks again if a compile fails.
        return replace(plan, guard_config=changes.guard_config(plan, request))
    if "option_error" in reply:
        raise OptionError(reply["option_error"])
    return Plan.from_dict(reply["plan"])


def _childs_path() -> list[str]:
    """Return this process's sys.path, changed so that the child can import what tcprov has."""
    # Since it imported tcprov, the program may have put a folder with a logging.py of its own
    # ahead of the standard library.
    library, path = os.path.dirname(os.__file__), own_path()
    standard = [entry for entry in path if library in (entry, os.path.dirname(entry))]
    standard = [entry for entry in standard if not entry.endswith("-packages")]
    # The program's own folder goes last, since its packaging.py would hide tcprov's dependency.
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    own = system.absolute([os.curdir, os.path.dirname(script)])
    return [*standard, *sorted(system.absolute(path), key=own.__contains__)]


def reason_not_to_check(request: Request) -> Finding | None:
    """Return a finding if no probe can or should run here."""
    if getattr(sys, "frozen", False) and not request.python:
        message = "This is a frozen application, so there is no interpreter to test Triton with."
        hint = "ship ptxas and Triton's sources with it, or compile with backend='aot_eager'."
        return warning("frozen-application", message, hint)
    name = native.unserved_name()
    if name:
        message = f"This is {name}. tcprov works only on Linux and Windows, so it changes nothing."
        return info("platform-not-provisioned", message)
    return None


def disabled_report() -> Report:
    return unchecked_report(info("disabled", "TCPROV_DISABLE is set, so tcprov did nothing."))


def unchecked_report(reason: Finding) -> Report:
    has_torch = "torch" in sys.modules or "torch" in package_folders()
    return Report("unchecked", "inductor" if has_torch else None, findings=(reason,))


def unchecked_plan(reason: Finding, request: Request) -> Plan:
    """Return the plan for a request that could not be checked. It undoes no repair."""
    plan = changes.without_check(Plan(unchecked_report(reason)), request)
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
        summary = wording.summary(plan, "none", request.dry_run)
        raise ToolchainError(messages.prefixed(summary), plan.report)
    if plan.needs_warning:
        log.report_problem(wording.summary(plan, request.options.fallback, request.dry_run))
    elif not plan.is_cached:
        log.announce(wording.summary(plan, request.options.fallback, request.dry_run))


def tell_of_python_path(plan: Plan, request: Request) -> None:
    """Say once that child processes depend on PYTHONPATH, if they do."""
    if plan.relies_on_python_path:
        notices.announce_once(wording.relies_on_python_path(request.interpreter), request)
