"""Word the findings about ptxas: what was wrong, and why nothing cures it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tcprov.checks import hints
from tcprov.checks.context import CheckResult, broken_by, with_findings
from tcprov.detect.facts import Gpu, Ptxas, RejectionReason, these_gpus
from tcprov.manifest import Manifest, Tool, TritonRules, within
from tcprov.report import Finding, error, warning
from tcprov.versions import dotted

from . import fit
from .fit import Requirement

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


def sentence(requirement: Requirement, ptxas: Ptxas, why: RejectionReason) -> str:
    variable = requirement.slot.variable
    if ptxas.origin == "variable" and not ptxas.path.strip():
        return f"{variable} is set, but is empty."
    if ptxas.origin == "variable":
        named = ptxas.path if ptxas.fault else f"{ptxas} ({ptxas.path})"
        return f"{variable} names {named}, which {why.reason}."
    if ptxas.fault:
        return (
            f"{requirement.triton} needs NVIDIA's assembler, ptxas, and {ptxas.path} {why.reason}."
        )
    if ptxas.origin == "triton":
        return f"{requirement.triton} bundles {ptxas}, which {why.reason}."
    if ptxas.origin == "torch":
        return f"torch bundles {ptxas} for Inductor, which {why.reason}."
    return f"{requirement.triton} would use {described(ptxas)}, which {why.reason}."


def problem(requirement: Requirement) -> tuple[str, str]:
    """Return a finding's code and a sentence that say why the ptxas in use cannot stay."""
    for ptxas in requirement.slot.in_use:
        why = fit.anything_against(requirement, ptxas)
        if why:
            return why.code, sentence(requirement, ptxas, why)
    why = RejectionReason("ptxas-pinned", f"is not the one asked for ({requirement.pin})")
    return why.code, sentence(requirement, requirement.slot.in_use[0], why)


def remaining_risk(requirement: Requirement, ptxas: Ptxas, releases: Sequence[Tool]) -> CheckResult:
    why = fit.reason_to_avoid(requirement, ptxas)
    if not why:
        return CheckResult()
    if not why.gives_wrong_results:
        return with_findings(
            dot_fails(requirement.triton.version, requirement.slot.gpus, f"{ptxas} {why.reason}")
        )
    anywhere = replace(requirement, driver=(99,), pin=None)
    sound = [
        t
        for t in releases
        if not fit.rejection_reason(anywhere, t) and not fit.reason_to_avoid(anywhere, t)
    ]
    ways = ["compile with backend='aot_eager', if the program has no Triton kernels of its own"]
    listed = fit.advisories(requirement, ptxas, reproduced=True)
    if listed:
        ways.insert(0, f"use a torch whose Triton is older than {dotted(listed[0].triton[0])}")
    if sound and fit.beyond_driver(requirement, sound[0]):
        ways.insert(0, hints.update_driver(sound[0].version[0]))
    elif sound:
        ways.insert(0, f"let tcprov use {sound[0]} (`tcprov install {_spec(sound[0])}`)")
    risk = warning(why.code, sentence(requirement, ptxas, why), "; or ".join(ways) + ".")
    return broken_by(risk, "right-results", is_certain=True)


def dot_fails(triton: str, gpus: tuple[Gpu, ...], cause: str) -> Finding:
    return warning(
        "dot-fails",
        f"Triton {triton} fails on tl.dot for {these_gpus(gpus)}: {cause}. Other kernels work.",
        "avoid mode='max-autotune' and flex attention, or use another torch release.",
    )


def triton_too_old(
    requirement: Requirement, manifest: Manifest, releases: Sequence[Tool], install: Install
) -> Finding:
    slot = requirement.slot
    gpus = (
        tuple(gpu for gpu in slot.gpus if not requirement.rules.knows_gpu(gpu.capability))
        or slot.gpus
    )
    knowing = [tool for tool in releases if all(gpu.arch in tool.targets for gpu in gpus)]

    def serves(rules: TritonRules) -> bool:
        has_ptxas = any(within(tool.version, *rules.accepts) for tool in knowing)
        is_newer = rules.release > requirement.triton.release
        return is_newer and has_ptxas and all(rules.knows_gpu(gpu.capability) for gpu in gpus)

    cure = next(filter(serves, manifest.triton), None)
    hint = f"upgrade to the newest torch: {install('torch')}"
    if cure and cure.torch:
        torch, cuda = dotted(cure.torch[0]), dotted(knowing[0].version[:2])
        hint = (
            f"install torch {torch} or later (it brings Triton {dotted(cure.release)}), "
            f"in a build for CUDA {cuda} or later: {install(f'torch>={torch}')}"
        )
    message = (
        f"{requirement.triton} cannot make code for {these_gpus(gpus)}, with any release of ptxas."
    )
    return error("triton-too-old-for-gpu", message, hint)


def unavailable(requirement: Requirement, tool: Tool, cause: str) -> Finding:
    return error(
        "ptxas-unavailable",
        f"{problem(requirement)[1]} No other ptxas here fits, "
        f"and {tool} cannot be downloaded: {cause}.",
        hints.air_gap(tool, _spec(tool)),
    )


def incurable(
    requirement: Requirement,
    found: Sequence[Ptxas],
    manifest: Manifest,
    releases: Sequence[Tool],
    install: Install,
) -> Finding:
    """Return a finding with the true cause, when no ptxas here or in the manifest fits."""
    slot, gpus = requirement.slot, these_gpus(requirement.slot.gpus)
    everything: list[fit.Candidate] = [*slot.in_use, slot.default, *found, *releases]
    if requirement.pin:
        pinned = [candidate for candidate in everything if fit.is_pinned(requirement, candidate)]
        why = fit.rejection_reason(requirement, pinned[0]) if pinned else None
        message = (
            f"You asked for ptxas {requirement.pin}, which {why.reason if why else 'is not here'}."
        )
        return error("ptxas-pin-unfit", message, "leave out --ptxas and TCPROV_PTXAS.")

    for gpu in slot.gpus:
        if not any(gpu.arch in candidate.targets for candidate in everything):
            return error(
                "no-ptxas-for-gpu",
                f"No ptxas that is here, or that tcprov can download, knows {these_gpus((gpu,))}.",
                "put a CUDA toolkit that knows it on PATH, or name its ptxas with --ptxas.",
            )
    if not all(requirement.rules.knows_gpu(gpu.capability) for gpu in slot.gpus):
        return triton_too_old(requirement, manifest, releases, install)

    knowing = [candidate for candidate in everything if not fit.unknown_gpu(requirement, candidate)]
    if not knowing:
        message = f"{requirement.triton} uses one ptxas for {gpus}, and no release knows them all."
        hint = "give each program one GPU model, with CUDA_VISIBLE_DEVICES or --arch."
        return error("gpus-need-different-ptxas", message, hint)

    accepted = [
        candidate for candidate in knowing if not fit.refused_by_triton(requirement, candidate)
    ]
    if accepted and all(fit.beyond_driver(requirement, candidate) for candidate in accepted):
        oldest = min(candidate.version for candidate in accepted)
        hint = hints.update_driver(oldest[0])
        if any(not fit.beyond_driver(requirement, candidate) for candidate in knowing):
            older_torch = hints.torch_for_cuda(requirement.driver[0])
            hint += f"; or {older_torch}, whose Triton takes an older ptxas"
        message = (
            f"For {gpus}, {requirement.triton} needs ptxas {dotted(oldest[:2])} or later, "
            f"whose code a CUDA {dotted(requirement.driver)} driver cannot load."
        )
        return error("driver-too-old", message, hint + ".")

    rejections = [test.rejection for test in requirement.tests.values() if test.rejection]
    last = f" The last one tried {rejections[-1].reason}." if rejections else ""
    message = f"No ptxas works with {requirement.triton} for {gpus}.{last}"
    return error("no-ptxas-works", message, "`tcprov ensure --refresh -v` shows each attempt.")
