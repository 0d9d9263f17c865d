"""List the adapter's routes for a GPU that no ptxas serves as it is, best first."""

from __future__ import annotations

import glob
from collections.abc import Iterator
from dataclasses import dataclass

from tcprov.detect import toolkits
from tcprov.detect.facts import Gpu, Ptxas
from tcprov.process.children import PROBES
from tcprov.versions import Version

from . import choose, fit
from .fit import Requirement
from .search import Search

FIRST_FAMILY = 100  # from Blackwell on, code for sm_X0f loads on every sm_Xn
THOR_IN_CUDA_12 = 101  # CUDA 13 calls it sm_110; it is not of sm_100's family
# PTX for these targets has no suffix such as "a", so it can be assembled for every later GPU.
PORTABLE = (89, 86, 80, 75, 70)


@dataclass(frozen=True)
class Route:
    gpu: Gpu
    compiled_as: int | None  # the capability that Triton is given, where it is not the GPU's
    target: str  # what the assembler is given
    assembler: Ptxas
    is_nvjitlink: bool = False

    @property
    def crosses_families(self) -> bool:
        return self.compiled_as in PORTABLE


def ptx_version(cuda: Version) -> str:
    """Return the newest PTX version that this CUDA release accepts.

    CUDA 12.6 brought no new version, so from there to CUDA 13 the minor lags by one.
    """
    major, minor = cuda[:2]
    return f"{major - 4}.{minor - 1 if major == 12 and minor >= 6 else minor}"


def _targets(
    search: Search, requirement: Requirement, gpu: Gpu
) -> Iterator[tuple[int | None, str]]:
    own = requirement.slot.targets[requirement.slot.gpus.index(gpu)]
    if search.rules.knows_gpu(gpu.capability) or requirement.slot.variable in search.chosen:
        yield None, own
    family = gpu.capability // 10 * 10
    is_in_family = FIRST_FAMILY <= family < gpu.capability and gpu.capability != THOR_IN_CUDA_12
    if is_in_family and search.rules.knows_gpu(family):
        yield family, f"sm_{family}f"
    older = next((capability for capability in PORTABLE if capability < gpu.capability), None)
    if older:
        yield older, gpu.arch


def _nvjitlinks(search: Search) -> Iterator[Ptxas]:
    """Yield each nvJitLink of torch's CUDA wheels. It knows the targets of its release's ptxas."""
    context = search.context
    for folder in toolkits.wheel_folders(context.machine.python, "lib"):
        for path in glob.glob(f"{glob.escape(folder)}/libnvJitLink.so.[0-9][0-9]"):
            adapter = str(PROBES / "ptxas_adapter.py")
            answer = context.runner.run(context.runner.python, "-IS", adapter, "--nvjitlink", path)
            version = toolkits.reported_version(answer.output) if answer.ok else ()
            known = [tool for tool in search.all_releases if tool.version[:2] <= version]
            if known:
                targets = known[-1].targets
                # It is newer than the manifest, so only the smoke test can tell which GPUs it
                # knows.
                if known[-1].version[:2] < version:
                    targets |= {gpu.arch for gpu in context.machine.gpus}
                yield Ptxas(path, "wheel", version, targets)


def _assembler(search: Search, requirement: Requirement, target: str) -> tuple[Ptxas, bool] | None:
    """Return an assembler for this target, and whether it is nvJitLink, which is tried last."""

    def can_assemble(candidate: fit.Candidate) -> bool:
        is_allowed = not requirement.pin or fit.is_pinned(requirement, candidate)
        return (
            is_allowed
            and target in candidate.targets
            and not fit.beyond_driver(requirement, candidate)
        )

    here = [
        *search.chosen.get(requirement.slot.variable, ()),
        *requirement.slot.in_use,
        *search.found,
    ]
    for ptxas in here:
        test = requirement.test_of(ptxas)
        gave_wrong_values = test and test.rejection and test.rejection.gives_wrong_results
        if can_assemble(ptxas) and not gave_wrong_values:
            usable = search.made_usable(requirement, ptxas)
            if usable:
                return usable, False
    last_patches = {tool.version[:2]: tool for tool in search.downloadable}
    bundled = requirement.slot.bundled_version
    nearest = sorted(last_patches.values(), key=lambda tool: choose.distance(tool.version, bundled))
    for tool in filter(can_assemble, nearest):
        downloaded = (
            search.download(requirement.slot.variable, tool)
            if tool in search.downloadable
            else None
        )
        if downloaded:
            return downloaded, False
    linker = next(filter(can_assemble, _nvjitlinks(search)), None) if not requirement.pin else None
    return (linker, True) if linker else None


def routes(search: Search, gpu: Gpu) -> Iterator[Route]:
    """Yield this GPU's routes. Nothing is downloaded for a route until it is reached."""
    requirement = search.requirement_of(gpu)
    for compiled_as, target in _targets(search, requirement, gpu):
        found = _assembler(search, requirement, target)
        if found:
            assembler, is_nvjitlink = found
            yield Route(gpu, compiled_as, target, assembler, is_nvjitlink)
