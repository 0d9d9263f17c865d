"""What Triton asks for, and every ptxas on the machine that might answer."""

from __future__ import annotations

import os
from pathlib import Path

from tcprov.parts.context import Context
from tcprov.survey import ptxas as survey
from tcprov.survey.facts import Objection, Ptxas, PtxasTest, PtxasTests, Triton

from .fit import Demand


def demands(context: Context, triton: Triton) -> list[Demand]:
    machine, settings = context.machine, context.settings
    rules = context.manifest.rules_for(triton.release)
    failed = _failed_in_program(context)
    return [
        Demand(
            slot,
            triton,
            rules,
            machine.target_driver,
            context.manifest.advisories,
            pin=settings.ptxas,
            for_elsewhere=bool(settings.arch),
            can_compile=settings.smoke,
            tests={**machine.ptxas_tests.get(slot.variable, {}), **failed},
        )
        for slot in survey.find_slots(context.runner, machine, triton, rules)
    ]


def _failed_in_program(context: Context) -> PtxasTests:
    """Count each ptxas that has failed on the user's kernel as one that failed the smoke test."""
    test = PtxasTest(Objection("ptxas-rejected", "failed on one of this program's kernels"))
    failed = (
        survey.inspect(context.runner, path, "cache") for path in context.settings.failed_ptxas
    )
    return {(ptxas.version, ptxas.size): test for ptxas in failed}


def everywhere(context: Context) -> list[Ptxas]:
    machine, pin = context.machine, context.settings.ptxas
    cached = [
        str(entry / "bin" / survey.PROGRAM) for entry in context.supplier.store.entries("ptxas-*")
    ]
    places = survey.places(context.runner, machine, cached, context.settings.no_system)
    if pin and os.path.isabs(pin):
        environment = (machine.python.prefix, *machine.python.path)
        is_inside = any(Path(pin).is_relative_to(folder) for folder in environment)
        places.insert(0, survey.Place(pin, "option", is_outside=not is_inside))
    return survey.find_all(context.runner, places)
