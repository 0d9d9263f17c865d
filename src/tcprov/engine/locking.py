"""Let one process run the checks and save the plan, while any others wait for it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tcprov import log, system
from tcprov.cache import hardware, keys, location, plans, volume
from tcprov.download import cleanup
from tcprov.model import Plan, Request
from tcprov.process import locks, scratch, signals

if TYPE_CHECKING:
    from tcprov.detect.facts import Driver
    from tcprov.process.children import Runner


def check_once(request: Request) -> Plan:
    """Check the machine and save the plan, or take the plan of a process that is doing so now."""
    options = request.options
    if options.ptxas or options.manifest or request.python:
        from . import preflight

        preflight.check(request)
    with signals.cleaning_up_before_exit():
        if request.dry_run:
            from . import runs

            return runs.with_driver(request, partial(runs.dry_run, request))
        return _checked(request)


def _checked(request: Request) -> Plan:
    gpus, is_exact = hardware.fingerprint(request.environ)

    def check_machine() -> Plan:
        # This import happens under the lock, so that 63 waiting ranks do not pay for it.
        from . import runs

        work = partial(runs.toolchain, request)
        if any(request.extras):
            options = replace(request.options, nvcc=False)
            main = replace(request, options=options, needs_cpp=False, smoke_test="full")
            work = partial(runs.extras, request, main_plan=_checked(main))

        def once_for_each_model(runner: Runner, driver: Driver) -> Plan:
            # Ranks with different CUDA_VISIBLE_DEVICES share one check once their GPUs are known.
            models = sorted({(gpu.capability, gpu.name, gpu.index == 0) for gpu in driver.gpus})
            exact = (hardware.kernel_driver(), driver.cuda, driver.status, models)
            return _under_lock(request, exact, partial(work, runner, driver))

        return runs.with_driver(request, work if is_exact else once_for_each_model)

    return _under_lock(request, gpus, check_machine)


def _under_lock(request: Request, gpus: object, work: Callable[[], Plan]) -> Plan:
    roots = list(location.cache_roots(request))
    if not roots or not location.is_writable(roots[-1]):
        return work()
    root, key = roots[-1], keys.key(request, gpus)
    earlier = {plan.made for _, plan in plans.matching(request, key)}

    def saved_plan() -> Plan | None:
        for _, plan in plans.matching(request, key):
            # A plan that was saved while this process waited is as good as its own would be.
            if plan.made not in earlier or not (request.refresh or plans.is_expired(plan)):
                return plan
        return None

    if not request.options.cache_dir:
        system.make_private(os.path.dirname(root))
    task = "testing the compiler toolchain"
    with locks.held(root, plans.name_of(key), task, saved_plan, request.options.timeout):
        return saved_plan() or _run_and_save(request, key, root, work)


def _run_and_save(request: Request, key: str, root: str, work: Callable[[], Plan]) -> Plan:
    start = time.monotonic()
    scratch.remove_abandoned(request)
    plan = work()
    log.logger.debug("the check took %.1f s", time.monotonic() - start)
    plan = replace(plan, made=time.time(), seen_from=cleanup.view_of(plan.python))
    try:
        plans.save(request, key, root, plan)
        cleanup.clear_old_plans(Path(root))
    except OSError as error:
        log.announce(f"The result cannot be cached in {root} ({error.strerror}).")
    shared = volume.own_files(request)
    if shared:
        with suppress(OSError):  # the next container will then run the test itself
            plans.share(request, key, shared, plan)
            cleanup.clear_old_plans(Path(shared))
    return plan
