"""Enforce `--require-gpu`: the smoke test ran on a GPU, and this node's GPUs run a kernel now."""

from __future__ import annotations

from tcprov import planner
from tcprov.detect import gpus
from tcprov.model import Plan, Request
from tcprov.process import scratch
from tcprov.process.children import ProcessAborted
from tcprov.smoke.failure import first_failure


def checked(plan: Plan, request: Request) -> Plan:
    """Return the plan, marked as refused unless the required GPU works."""
    # A dry run has no smoke test, so it goes by the driver alone.
    if not plan.report.ran_on_gpu and request.smoke_test != "none":
        return planner.without_required_gpu(plan)
    fault = _fault_now(plan, request)
    return planner.without_required_gpu(plan, fault) if fault else plan


def _fault_now(plan: Plan, request: Request) -> str | None:
    # The plan may come from another node, or from before this GPU began to fail.
    env = {name: value for name, value in plan.report.env.items() if name == "LD_LIBRARY_PATH"}
    try:
        with scratch.runner_for(request) as runner:
            driver = gpus.ask(runner, gpus.SONAME, env)
            if not driver.gpus:
                return f"the driver shows none now ({gpus.why_it_fails(driver)})"
            arguments = {"devices": [gpu.index for gpu in driver.gpus]}
            failure = first_failure(runner.probe("try_driver", arguments, env).result())
    except (scratch.NoScratch, ProcessAborted):
        return "it could not be tried"
    return f"one of them runs no kernel now ({failure.cause})" if failure else None
