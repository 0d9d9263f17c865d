"""Find what Triton requires of ptxas, and every ptxas on the machine."""

from __future__ import annotations

import os
from pathlib import Path

from tcprov.checks.context import Context
from tcprov.detect import ptxas as detect
from tcprov.detect.facts import Ptxas, PtxasTest, PtxasTests, RejectionReason, Triton

from .fit import Requirement


def requirements(context: Context, triton: Triton) -> list[Requirement]:
    machine, request = context.machine, context.request
    rules = context.manifest.rules_for(triton.release)
    failed = _failed_in_program(context)
    return [
        Requirement(
            slot,
            triton,
            rules,
            machine.target_driver,
            context.manifest.advisories,
            pin=request.options.ptxas,
            for_elsewhere=bool(request.options.arch),
            can_compile=request.smoke_test != "none",
            tests={**machine.ptxas_tests.get(slot.variable, {}), **failed},
        )
        for slot in detect.find_slots(context.runner, machine, triton, rules)
    ]


def _failed_in_program(context: Context) -> PtxasTests:
    """Count each ptxas that has failed on the user's kernel as one that failed the smoke test."""
    test = PtxasTest(RejectionReason("ptxas-rejected", "failed on one of this program's kernels"))
    failed = (
        detect.inspect(context.runner, path, "cache") for path in context.request.failed_ptxas
    )
    return {(ptxas.version, ptxas.size): test for ptxas in failed}


def everywhere(context: Context) -> list[Ptxas]:
    machine, pin = context.machine, context.options.ptxas
    cached = [
        str(entry / "bin" / detect.PROGRAM) for entry in context.downloader.store.entries("ptxas-*")
    ]
    places = detect.places(context.runner, machine, cached, context.options.no_system)
    if pin and os.path.isabs(pin):
        environment = (machine.python.prefix, *machine.python.path)
        is_inside = any(Path(pin).is_relative_to(folder) for folder in environment)
        places.insert(0, detect.Place(pin, "option", is_outside=not is_inside))
    return detect.find_all(context.runner, places)
