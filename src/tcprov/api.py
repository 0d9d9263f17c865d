"""The public functions, `activate` and `ensure`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from . import activation, planner, service
from .interpreters import default_interpreter, find_interpreter, own_path
from .model import Request
from .options import (
    APPLICATION,
    is_disabled,
    keep_for_later_calls,
    options_of_installed_hook,
    resolve_options,
)
from .report import Report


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
    compat: str | None = None,
    require_gpu: bool | None = None,
    no_workarounds: bool | None = None,
    kernel_cache: str | os.PathLike[str] | None = None,
    refresh: bool = False,
) -> Report:
    """Make torch.compile work in this process: apply the repairs, and guard its compiles.

    An option that is left out takes its value from an earlier call, or from its TCPROV_* variable.
    Raises OptionError for a bad option, and ToolchainError under `strict` or `require_gpu`.
    """
    arguments = dict(locals())
    if is_disabled():
        return planner.disabled_report()
    caller, hook_options = _calling_package(), options_of_installed_hook()
    with activation.lock():
        options = resolve_options(arguments, caller, is_lasting=True, hook_options=hook_options)
        request = Request.for_this_process(options, refresh=refresh).allowing_quick_test()
        plan = planner.load_plan(request) or planner.check_in_child_process(request)
        planner.tell_user_or_raise(plan, request)
        planner.tell_of_python_path(plan, request)
        keep_for_later_calls(options.choices)
        activation.apply(plan.report.env, plan.guard_config, service.respond)
    return plan.report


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
    compat: str | None = None,
    require_gpu: bool | None = None,
    no_workarounds: bool | None = None,
    kernel_cache: str | os.PathLike[str] | None = None,
    refresh: bool = False,
    dry_run: bool = False,
) -> Report:
    """Check that torch.compile works here, and repair it if not, without changing this process.

    The report's `env` holds the variables to set. Options and errors are those of `activate`.
    """
    arguments = dict(locals())
    if is_disabled():
        return planner.disabled_report()
    options = resolve_options(arguments, hook_options=options_of_installed_hook())
    python = python or (default_interpreter() or [None])[0]
    other = find_interpreter(str(python)) if python else None
    path = None if other else own_path()
    request = Request(
        options,
        python=other,
        path=path,
        refresh=refresh,
        dry_run=dry_run,
        smoke_test="none" if dry_run else "full",
        only_reports=True,
    )
    if other and getattr(sys, "frozen", False):
        # A frozen application has no interpreter of its own to start a child process with.
        from .engine.planning import get_plan

        plan = get_plan(request)
    else:
        plan = planner.load_plan(request) or planner.check_in_child_process(request)
    planner.tell_user_or_raise(plan, request)
    return plan.report


def _calling_package() -> str:
    """Return the top-level package of the code that called `activate`."""
    frame = sys._getframe(1).f_back  # None where a thread or C code made the call directly
    module = str(frame and frame.f_globals.get("__name__"))
    return module.replace("__mp_main__", APPLICATION).partition(".")[0]
