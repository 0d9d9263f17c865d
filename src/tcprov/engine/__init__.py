"""The way from a request to a plan. `check_machine.py` leads it."""

from __future__ import annotations

from dataclasses import replace

from tcprov import planner, wording
from tcprov.environment import changes
from tcprov.model import Plan, Request
from tcprov.report import OptionError


def get_plan(request: Request) -> Plan:
    """Return the cached plan, or else check in this process. Only a bad option raises."""
    # Most commands find a cached plan, so the modules that check are imported only when needed.
    options = request.options
    try:
        plan = planner.load_plan(replace(request, options=replace(options, require_gpu=False)))
        if not plan:
            from .check_machine import check_machine

            plan = changes.for_process(check_machine(request), request)
        if options.require_gpu:
            from . import gpu_gate

            plan = gpu_gate.checked(plan, request)
    except OptionError:
        raise
    except Exception as error:
        return planner.unchecked_plan(wording.crashed("the toolchain", error), request)
    return plan
