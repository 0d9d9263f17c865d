"""For `doctor`: every ptxas on the machine, and what speaks against each."""

from __future__ import annotations

from dataclasses import dataclass

from tcprov.parts.context import Context
from tcprov.report import Finding, info
from tcprov.survey.facts import Ptxas
from tcprov.warm.parsing import dotted

from . import find, fit
from .fit import Demand


@dataclass(frozen=True)
class Review:
    in_use: list[Ptxas]
    candidates: list[dict[str, object]]
    advisories: list[Finding]


def review(context: Context) -> Review:
    triton = None if context.so_far.ends_run else context.machine.serves_triton
    demands = find.demands(context, triton) if triton else []
    in_use = [ptxas for demand in demands for ptxas in demand.slot.in_use]
    distinct = {ptxas.path: ptxas for ptxas in [*find.everywhere(context), *in_use]}
    return Review(
        [ptxas for ptxas in in_use if ptxas.version],
        [_candidate(demands, ptxas) for ptxas in distinct.values()],
        list(dict.fromkeys(f for demand in demands for f in _advisories(context, demand))),
    )


def _candidate(demands: list[Demand], ptxas: Ptxas) -> dict[str, object]:
    objections = (fit.anything_against(demand, ptxas) for demand in demands)
    against = "; ".join(dict.fromkeys(why.reason for why in objections if why)) or ptxas.fault
    return {
        "path": ptxas.path,
        "origin": ptxas.origin,
        "version": dotted(ptxas.version) or None,
        "fits": not against if demands else None,
        "reason": against or ("fits" if demands else "is not needed here"),
    }


def _advisories(context: Context, demand: Demand) -> list[Finding]:
    findings = []
    for use in context.so_far.ptxas or ():
        if use.arch in (gpu.arch for gpu in demand.slot.gpus):
            ptxas = Ptxas(use.path, use.origin, tuple(map(int, use.version.split("."))))
            for advisory in fit.advisories(demand, ptxas, reproduced=False):
                message = (
                    f"Reported for ptxas {use.version}, and not reproduced: "
                    f"{advisory.summary} ({advisory.source})."
                )
                findings.append(info("advisory", message))
    return findings
