"""Tell `doctor` of every ptxas on the machine, and of what speaks against each."""

from __future__ import annotations

from dataclasses import dataclass

from tcprov.checks.context import Context
from tcprov.detect.facts import Ptxas, Slot
from tcprov.report import Finding, info
from tcprov.versions import dotted

from . import find, fit
from .fit import Requirement


@dataclass(frozen=True)
class Review:
    slots: list[Slot]  # each of Triton's variables, with the ptxas that it leads to now
    candidates: list[dict[str, object]]
    advisories: list[Finding]

    @property
    def in_use(self) -> list[Ptxas]:
        """Each working ptxas that Triton or Inductor would use now."""
        return [ptxas for slot in self.slots for ptxas in slot.in_use if ptxas.version]


def review(context: Context) -> Review:
    triton = None if context.so_far.ends_run else context.machine.serves_triton
    requirements = find.requirements(context, triton) if triton else []
    in_use = [ptxas for requirement in requirements for ptxas in requirement.slot.in_use]
    distinct = {ptxas.path: ptxas for ptxas in [*find.everywhere(context), *in_use]}
    return Review(
        [requirement.slot for requirement in requirements],
        [_candidate(requirements, ptxas) for ptxas in distinct.values()],
        list(
            dict.fromkeys(
                f for requirement in requirements for f in _advisories(context, requirement)
            )
        ),
    )


def _candidate(requirements: list[Requirement], ptxas: Ptxas) -> dict[str, object]:
    rejection_reasons = (fit.anything_against(requirement, ptxas) for requirement in requirements)
    against = (
        "; ".join(dict.fromkeys(why.reason for why in rejection_reasons if why)) or ptxas.fault
    )
    return {
        "path": ptxas.path,
        "origin": ptxas.origin,
        "version": dotted(ptxas.version) or None,
        "fits": not against if requirements else None,
        "reason": against or ("fits" if requirements else "is not needed here"),
    }


def _advisories(context: Context, requirement: Requirement) -> list[Finding]:
    findings = []
    for use in context.ptxas_uses:
        if use.arch in (gpu.arch for gpu in requirement.slot.gpus):
            ptxas = Ptxas(use.path, use.origin, tuple(map(int, use.version.split("."))))
            for advisory in fit.advisories(requirement, ptxas, reproduced=False):
                message = (
                    f"Reported for ptxas {use.version}, and not reproduced: "
                    f"{advisory.summary} ({advisory.source})."
                )
                findings.append(info("advisory", message))
    return findings
