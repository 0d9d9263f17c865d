"""Check the machine for a request that no cached plan answers."""

from __future__ import annotations

from dataclasses import replace

from tcprov.cache import hardware
from tcprov.model import Plan, Request
from tcprov.process import scratch, signals
from tcprov.report import OptionError

from .turns import take_turn


def check_machine(request: Request) -> Plan:
    """Run the checks and save their plan, or take the plan of a process that is doing so now."""
    if request.options.ptxas or request.options.manifest or request.python:
        from . import preflight

        preflight.check(request)

    gpus, is_exact = hardware.fingerprint(request.environ)
    with signals.cleaning_up_before_exit(), take_turn(request, gpus) as turn:
        if turn.others_plan:
            return turn.others_plan
        # These imports happen under the lock, so that 63 waiting ranks do not pay for them.
        from tcprov.detect.gpus import find_driver

        from . import run_checks

        main_plan = None
        if any(request.extras) and not request.dry_run:
            options = replace(request.options, nvcc=False)
            main = replace(request, options=options, needs_cpp=False, smoke_test="full")
            main_plan = check_machine(main)

        try:
            with scratch.runner_for(request) as runner:
                driver = find_driver(runner)
                if is_exact:
                    return turn.save(run_checks.plan(request, runner, driver, main_plan))
                # Ranks that see different GPUs share one check if those are of the same model.
                models = sorted({(gpu.capability, gpu.name, gpu.index == 0) for gpu in driver.gpus})
                exact = (hardware.kernel_driver(), driver.cuda, driver.status, models)
                with take_turn(request, exact) as shared:
                    plan = shared.others_plan or shared.save(
                        run_checks.plan(request, runner, driver, main_plan)
                    )
        except OptionError:
            raise
        except Exception as error:
            plan = run_checks.plan_after_crash(error, request)
        return turn.save(plan)
