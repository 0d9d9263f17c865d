"""The public functions, `activate`, `ensure` and `status`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import activation, planner, service
from .activation import driver
from .environment.undo_record import user_environment
from .interpreters import default_interpreter, find_interpreter, own_path
from .model import Request
from .options.resolve import (
    CALL,
    is_disabled,
    keep_for_later_calls,
    only_lasting,
    options_of_installed_hook,
    resolve_options,
)
from .report import Report

if TYPE_CHECKING:
    from .process_status import ProcessStatus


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

    An argument that is None takes its value from an earlier call, from its TCPROV_* variable or
    from the hook, in that order. A flag of `tcprov run` or `tcprov env` overrides it.

    Args:
        arch: The GPUs to prepare for instead of the visible ones, such as "H100" or "sm_121".
        driver_cuda: With `arch`, the CUDA version that nvidia-smi shows on that machine.
        ptxas: The one ptxas to use: a version, a path, or "bundled".
        no_system: Ignore toolkits, compilers and headers outside the environment and PATH.
        fallback: What to run on if compiling cannot work: "aot_eager", "eager" or "none". The last
            never lifts a fallback that is already in force, as the hook's is.
        strict: Raise unless compiling works with no warning of wrong numbers.
        offline: Use no network.
        nvcc: Also provide a complete CUDA toolkit.
        compat: When to use NVIDIA's forward-compatibility driver: "auto", "off" or a CUDA version.
        require_gpu: Raise unless kernels run on a visible GPU.
        no_workarounds: Turn off the workarounds for the bugs of ptxas that give wrong numbers.
        kernel_cache: A folder under which to keep all compiled kernels.
        refresh: Check again, even if a result is cached.

    Raises:
        OptionError: An argument or a variable cannot be used.
        ToolchainError: `strict` or `require_gpu` is not met. Its `report` says why.
    """
    arguments = dict(locals())
    if is_disabled():
        return planner.disabled_report()
    with activation.lock():
        options = resolve_options(arguments, CALL, hook_options=options_of_installed_hook())
        libcuda = driver.loaded() if "torch" in sys.modules else None
        has_tensorflow = activation.TENSORFLOWS_LIBRARY in sys.modules
        request = Request(
            options,
            user_environment(),
            refresh=refresh,
            is_for_one_program=True,
            path=own_path(),
            loaded_libcuda=libcuda,
            has_tensorflow_first=has_tensorflow and "triton" not in sys.modules,
        ).allowing_quick_test()
        plan = planner.load_plan(request) or planner.check_in_child_process(request)
        planner.tell_user_or_raise(plan, request)
        planner.tell_of_python_path(plan, request)
        keep_for_later_calls(options.choices)
        changed = activation.apply(plan.report.env, plan.guard_config, service.respond)
    # This comes after the lock is released, since a thread that is compiling needs it to finish.
    if changed and "torch._dynamo" in sys.modules:
        from .activation.refresh import forget_graphs

        forget_graphs(changed)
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

    The report's `env` holds the variables to set. This never installs the hook. It takes the
    arguments of `activate`, which here hold for this call alone, and raises the same errors.

    Args:
        python: The interpreter or the environment to check. The default is the running one, if it
            has torch or Triton, and otherwise the active environment.
        dry_run: Only report what would be repaired. Nothing is downloaded or cached, and there is
            no smoke test.
    """
    arguments = dict(locals())
    if is_disabled():
        return planner.disabled_report()
    options = resolve_options(arguments, hook_options=only_lasting(options_of_installed_hook()))
    python = python or (default_interpreter() or [None])[0]
    other = find_interpreter(str(python)) if python else None
    path = None if other else own_path()
    request = Request(
        options,
        user_environment(),
        python=other,
        path=path,
        refresh=refresh,
        dry_run=dry_run,
        smoke_test="none" if dry_run else "full",
        only_reports=True,
    )
    if other and getattr(sys, "frozen", False):
        # A frozen application has no interpreter of its own to start a child process with.
        from .engine import get_plan

        plan = get_plan(request)
    elif other:
        # Even a cached plan needs a fork to be fitted to another interpreter. This program must
        # not be the one that forks, since that runs its at-fork handlers.
        plan = planner.check_in_child_process(request)
    else:
        plan = planner.load_plan(request) or planner.check_in_child_process(request)
    planner.tell_user_or_raise(plan, request)
    return plan.report


def status() -> ProcessStatus:
    """Return what is in force in this process, and how many of its graphs ran uncompiled.

    This checks nothing and changes nothing, however tcprov has reached the process.
    """
    # A cached `activate()` must not pay for these imports.
    from .activation import record
    from .process_status import ProcessStatus

    return ProcessStatus.from_dict(record.snapshot())
