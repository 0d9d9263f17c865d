"""Whether one ptxas, here or downloadable, fits one of Triton's variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tcprov.manifest import Advisory, Tool, TritonRules, Version, within
from tcprov.report import WRONG_RESULTS
from tcprov.survey.facts import Objection, Ptxas, PtxasTest, PtxasTests, Slot, Triton, these_gpus
from tcprov.system import native
from tcprov.warm import parsing
from tcprov.warm.parsing import dotted

Candidate = Ptxas | Tool
OLDEST_PTXAS = (11, 4)  # every Triton needs PTX 7.4


@dataclass(frozen=True)
class Demand:
    """What one variable's ptxas must satisfy, and what has been learnt so far."""

    slot: Slot
    triton: Triton
    rules: TritonRules
    driver: Version
    advisories: tuple[Advisory, ...] = ()
    pin: str | None = None
    for_elsewhere: bool = False
    can_compile: bool = True  # a smoke test will follow
    tests: PtxasTests = field(default_factory=dict)

    def test_of(self, candidate: Candidate) -> PtxasTest | None:
        return self.tests.get((candidate.version, candidate.size))


def unknown_gpu(demand: Demand, candidate: Candidate) -> Objection | None:
    slot = demand.slot
    pairs = zip(slot.gpus, slot.targets, strict=True)
    unknown = {gpu: target for gpu, target in pairs if target not in candidate.targets}
    if not unknown:
        return None
    gpus = these_gpus(tuple(unknown))
    if all(gpu.arch in candidate.targets for gpu in unknown):
        reason = f"lacks {', '.join(unknown.values())}, the target that Triton uses for {gpus}"
        return Objection("ptxas-too-old-for-gpu", reason)
    if candidate.version >= (13,) and min(gpu.capability for gpu in unknown) < 75:
        return Objection("ptxas-too-new-for-gpu", f"no longer supports {gpus}")
    return Objection("ptxas-too-old-for-gpu", f"does not know {gpus}")


def beyond_driver(demand: Demand, candidate: Candidate) -> Objection | None:
    if candidate.version[0] <= demand.driver[0]:
        return None
    reason = f"makes code that a CUDA {dotted(demand.driver)} driver cannot load"
    return Objection("ptxas-too-new-for-driver", reason)


def refused_by_triton(demand: Demand, candidate: Candidate) -> Objection | None:
    low, high = demand.rules.accepts
    if within(candidate.version, low, high):
        return None
    if high and candidate.version > high:
        reason = f"is too new for {demand.triton} (it takes up to {dotted(high)})"
        return Objection("ptxas-too-new-for-triton", reason)
    reason = f"is too old for {demand.triton} (it needs {dotted(low)} or later)"
    return Objection("ptxas-too-old-for-triton", reason)


def is_invalid_ptx(header: Sequence[str], releases: Sequence[Tool]) -> bool:
    """Whether the PTX version predates the target, as where Triton caps it. No ptxas takes that."""
    version, target = parsing.version(header[0]) or (), header[1]
    first = min((tool.version for tool in releases if target in tool.targets), default=None)
    # PTX's major is CUDA's less four, and its minor at most one lower: 12.8 brought PTX 8.7.
    return first is not None and first >= (12,) and version < (first[0] - 4, first[1] - 1)


def is_pinned(demand: Demand, candidate: Candidate) -> bool:
    version = parsing.version(demand.pin or "")
    if version:
        return candidate.version[: len(version)] == version
    path = demand.slot.default.path if demand.pin == "bundled" else demand.pin
    return isinstance(candidate, Ptxas) and candidate.path == path


def objection(demand: Demand, candidate: Candidate) -> Objection | None:
    if isinstance(candidate, Ptxas) and candidate.fault:
        code = "ptxas-missing" if candidate.fault == "does not exist" else "ptxas-broken"
        is_setting = candidate.origin == "variable"
        return Objection("ptxas-variable-invalid" if is_setting else code, candidate.fault)
    test = demand.test_of(candidate)
    refusal = refused_by_triton(demand, candidate)
    # A vendor's Triton may be patched, so what the user has set up gets a test before the table.
    is_users = candidate in demand.slot.in_use or is_pinned(demand, candidate)
    deserves_test = is_users and demand.can_compile and candidate.version >= OLDEST_PTXAS
    if test and test.rejection:
        refusal = refusal or test.rejection
    elif test or deserves_test:
        refusal = None
    if candidate.version < OLDEST_PTXAS:
        return refusal
    return unknown_gpu(demand, candidate) or beyond_driver(demand, candidate) or refusal


def advisories(demand: Demand, candidate: Candidate, reproduced: bool) -> list[Advisory]:
    """The packed add is left out: tcprov works around it, and no other ptxas would cure it."""
    return [
        advisory
        for advisory in demand.advisories
        if advisory.reproduced == reproduced
        and not advisory.is_packed_add
        and any(
            advisory.applies(candidate.version, demand.triton.release, gpu.capability)
            for gpu in demand.slot.gpus
        )
    ]


def flaw(demand: Demand, candidate: Candidate) -> Objection | None:
    """Why a ptxas that fits should still give way."""
    test = demand.test_of(candidate)
    if test and test.flaw and test.flaw.gives_wrong_results:
        return test.flaw
    for advisory in advisories(demand, candidate, reproduced=True):
        gpus = these_gpus(demand.slot.gpus)
        reason = f"is known to give wrong results on {gpus}: {advisory.summary} ({advisory.source})"
        return Objection(WRONG_RESULTS, reason, gives_wrong_results=True)
    return test.flaw if test else None


def unusable_in_place(demand: Demand, ptxas: Ptxas) -> Objection | None:
    """Why the file, though it fits, must be copied into the cache."""
    if not ptxas.is_executable:
        return Objection("ptxas-not-executable", "is not executable")
    if "plain-paths" in demand.rules.quirks and not native.is_plain(ptxas.path):
        reason = f"has a space or a shell character in its path, and {demand.triton} cannot take it"
        return Objection("ptxas-path-unsafe", reason)
    needs_variable = bool(demand.slot.setting) or ptxas.path != demand.slot.default.path
    if needs_variable and demand.triton.misreads_variables and not native.is_plain(ptxas.path):
        reason = f"has a letter outside ASCII in its path, and {demand.triton} cannot read that"
        return Objection("ptxas-path-unsafe", reason)
    return None


def anything_against(demand: Demand, ptxas: Ptxas) -> Objection | None:
    return objection(demand, ptxas) or flaw(demand, ptxas) or unusable_in_place(demand, ptxas)
