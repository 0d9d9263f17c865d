"""Findings about ptxas: what was wrong, and why nothing cures it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tcprov.manifest import Manifest, Tool, TritonRules, within
from tcprov.parts import hints
from tcprov.parts.context import Outcome, lost, noted
from tcprov.report import Finding, error, warning
from tcprov.survey.facts import Gpu, Objection, Ptxas, these_gpus
from tcprov.warm.parsing import dotted

from . import fit
from .fit import Demand

Install = Callable[[str], str]  # gives the command that installs a torch on this machine
_PLACES = {
    "triton": "Triton's own copy",
    "torch": "torch's copy",
    "wheel": "NVIDIA's wheel",
    "conda": "the conda environment",
    "cache": "tcprov's cache",
    "variable": "your variable",
    "option": "--ptxas",
    "toolkit": "a CUDA toolkit",
}


def _spec(tool: Tool) -> str:
    return f"ptxas=={dotted(tool.version[:2])}"


def described(ptxas: Ptxas) -> str:
    if ptxas.origin == "download":
        return f"{ptxas}, which it downloads"
    return f"{ptxas} from {_PLACES.get(ptxas.origin, ptxas.origin)}"


def sentence(demand: Demand, ptxas: Ptxas, why: Objection) -> str:
    variable = demand.slot.variable
    if ptxas.origin == "variable" and ptxas.fault == "is empty":
        return f"{variable} is set, but is empty."
    if ptxas.origin == "variable":
        named = ptxas.path if ptxas.fault else f"{ptxas} ({ptxas.path})"
        return f"{variable} names {named}, which {why.reason}."
    if ptxas.fault:
        return f"{demand.triton} needs NVIDIA's assembler, ptxas, and {ptxas.path} {why.reason}."
    if ptxas.origin == "triton":
        return f"{demand.triton} bundles {ptxas}, which {why.reason}."
    if ptxas.origin == "torch":
        return f"torch bundles {ptxas} for Inductor, which {why.reason}."
    return f"{demand.triton} would use {described(ptxas)}, which {why.reason}."


def problem(demand: Demand) -> tuple[str, str]:
    """The code and the sentence for why what is in use cannot stay."""
    for ptxas in demand.slot.in_use:
        why = fit.anything_against(demand, ptxas)
        if why:
            return why.code, sentence(demand, ptxas, why)
    why = Objection("ptxas-pinned", f"is not the one asked for ({demand.pin})")
    return why.code, sentence(demand, demand.slot.in_use[0], why)


def remaining_flaw(demand: Demand, ptxas: Ptxas, releases: Sequence[Tool]) -> Outcome:
    why = fit.flaw(demand, ptxas)
    if not why:
        return Outcome()
    if not why.gives_wrong_results:
        return noted(dot_fails(demand.triton.version, demand.slot.gpus, f"{ptxas} {why.reason}"))
    anywhere = replace(demand, driver=(99,), pin=None)
    sound = [t for t in releases if not fit.objection(anywhere, t) and not fit.flaw(anywhere, t)]
    ways = ["compile with backend='aot_eager', if the program has no Triton kernels of its own"]
    listed = fit.advisories(demand, ptxas, reproduced=True)
    if listed:
        ways.insert(0, f"use a torch whose Triton is older than {dotted(listed[0].triton[0])}")
    if sound and fit.beyond_driver(demand, sound[0]):
        ways.insert(0, hints.update_driver(sound[0].version[0]))
    elif sound:
        ways.insert(0, f"let tcprov use {sound[0]} (`tcprov install {_spec(sound[0])}`)")
    risk = warning(why.code, sentence(demand, ptxas, why), "; or ".join(ways) + ".")
    return lost(risk, "right-results", is_certain=True)


def dot_fails(triton: str, gpus: tuple[Gpu, ...], cause: str) -> Finding:
    return warning(
        "dot-fails",
        f"Triton {triton} fails on tl.dot for {these_gpus(gpus)}: {cause}. Other kernels work.",
        "avoid mode='max-autotune' and flex attention, or use another torch release.",
    )


def triton_too_old(
    demand: Demand, manifest: Manifest, releases: Sequence[Tool], install: Install
) -> Finding:
    slot = demand.slot
    gpus = (
        tuple(gpu for gpu in slot.gpus if not demand.rules.knows_gpu(gpu.capability)) or slot.gpus
    )
    knowing = [tool for tool in releases if all(gpu.arch in tool.targets for gpu in gpus)]

    def serves(rules: TritonRules) -> bool:
        has_ptxas = any(within(tool.version, *rules.accepts) for tool in knowing)
        is_newer = rules.release > demand.triton.release
        return is_newer and has_ptxas and all(rules.knows_gpu(gpu.capability) for gpu in gpus)

    cure = next(filter(serves, manifest.triton), None)
    hint = f"upgrade to the newest torch: {install('torch')}"
    if cure and cure.torch:
        torch, cuda = dotted(cure.torch[0]), dotted(knowing[0].version[:2])
        hint = (
            f"install torch {torch} or later (it brings Triton {dotted(cure.release)}), "
            f"in a build for CUDA {cuda} or later: {install(f'torch>={torch}')}"
        )
    message = f"{demand.triton} cannot make code for {these_gpus(gpus)}, whatever the ptxas."
    return error("triton-too-old-for-gpu", message, hint)


def unavailable(demand: Demand, tool: Tool, cause: str) -> Finding:
    return error(
        "ptxas-unavailable",
        f"{problem(demand)[1]} No other ptxas here fits, and {tool} cannot be downloaded: {cause}.",
        hints.air_gap(tool, _spec(tool)),
    )


def incurable(
    demand: Demand,
    found: Sequence[Ptxas],
    manifest: Manifest,
    releases: Sequence[Tool],
    install: Install,
) -> Finding:
    """The true cause, when no ptxas here or in the manifest fits."""
    slot, gpus = demand.slot, these_gpus(demand.slot.gpus)
    everything: list[fit.Candidate] = [*slot.in_use, slot.default, *found, *releases]
    if demand.pin:
        pinned = [candidate for candidate in everything if fit.is_pinned(demand, candidate)]
        why = fit.objection(demand, pinned[0]) if pinned else None
        message = f"You asked for ptxas {demand.pin}, which {why.reason if why else 'is not here'}."
        return error("ptxas-pin-unfit", message, "leave out --ptxas and TCPROV_PTXAS.")

    for gpu in slot.gpus:
        if not any(gpu.arch in candidate.targets for candidate in everything):
            return error(
                "no-ptxas-for-gpu",
                f"No ptxas here or in tcprov's manifest knows {these_gpus((gpu,))}.",
                "put a CUDA toolkit that knows it on PATH, or name its ptxas with --ptxas.",
            )
    if not all(demand.rules.knows_gpu(gpu.capability) for gpu in slot.gpus):
        return triton_too_old(demand, manifest, releases, install)

    knowing = [candidate for candidate in everything if not fit.unknown_gpu(demand, candidate)]
    if not knowing:
        message = f"{demand.triton} uses one ptxas for {gpus}, and no release knows them all."
        hint = "give each program one GPU model, with CUDA_VISIBLE_DEVICES or --arch."
        return error("gpus-need-different-ptxas", message, hint)

    accepted = [candidate for candidate in knowing if not fit.refused_by_triton(demand, candidate)]
    if accepted and all(fit.beyond_driver(demand, candidate) for candidate in accepted):
        oldest = min(candidate.version for candidate in accepted)
        hint = hints.update_driver(oldest[0])
        if any(not fit.beyond_driver(demand, candidate) for candidate in knowing):
            hint += (
                f"; or {hints.torch_for_cuda(demand.driver[0])}, whose Triton takes an older ptxas"
            )
        message = (
            f"For {gpus}, {demand.triton} needs ptxas {dotted(oldest[:2])} or later, "
            f"whose code a CUDA {dotted(demand.driver)} driver cannot load."
        )
        return error("driver-too-old", message, hint + ".")

    rejections = [test.rejection for test in demand.tests.values() if test.rejection]
    last = f" The last one tried {rejections[-1].reason}." if rejections else ""
    message = f"No ptxas works with {demand.triton} for {gpus}.{last}"
    return error("no-ptxas-works", message, "`tcprov ensure --refresh -v` shows each attempt.")
