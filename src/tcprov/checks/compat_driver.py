"""Provide NVIDIA's forward-compatibility driver, a newer libcuda for an older kernel driver.

Each release serves only some branches of the kernel's driver and some brands of GPU, and no other
is downloaded. Where it does not serve, it breaks even eager mode, so it is used only after it has
run a kernel here.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tcprov.activation.driver import COMPAT_PREFIX
from tcprov.cache import hardware
from tcprov.detect import gpus, toolkits
from tcprov.detect.facts import Driver
from tcprov.download.errors import DownloadError
from tcprov.download.recipe import Recipe
from tcprov.download.store import short_hash
from tcprov.manifest import Artifact, Tool
from tcprov.options.gpu_names import consumer_brand
from tcprov.report import error, fixed, warning
from tcprov.smoke.failure import first_failure
from tcprov.versions import Version, dotted, parse_version

from . import hints
from .context import CheckResult, Context, Lifetime, broken_by, depending_on
from .notes import UndoneIfEagerFails
from .provide import Candidate, provide

# The branch of the driver that came with each CUDA release.
_BRANCHES = {
    **{(11, 0): 450, (11, 1): 455, (11, 2): 460, (11, 3): 465, (11, 4): 470, (11, 5): 495},
    **{(11, 6): 510, (11, 7): 515, (11, 8): 520, (12, 0): 525, (12, 1): 530, (12, 2): 535},
    **{(12, 3): 545, (12, 4): 550, (12, 5): 555, (12, 6): 560, (12, 7): 565, (12, 8): 570},
    **{(12, 9): 575, (13, 0): 580, (13, 1): 590, (13, 2): 595},
}
_ONLY_IN_DATA_CENTRES = (70, 80, 90, 100, 103, 107)
_NOT_FOR_THIS_GPU = 804


def _place(artifact: Artifact, path: str) -> str | None:
    name = path.rpartition("/")[2]
    return f"lib/{name}" if name.startswith("lib") and "debugger" not in name else None


RECIPE = Recipe("driver", "lib/libcuda.so.1", _place, title="the compatibility driver for CUDA")
RECIPES = (RECIPE,)


def check(context: Context) -> CheckResult:
    machine, setting = context.machine, context.options.compat
    forced = parse_version(setting)
    needed = machine.torch.cuda if machine.torch else None
    is_too_old = needed and machine.target_driver and needed[0] > machine.target_driver[0]
    if not machine.gpus or not (forced or (is_too_old and setting == "auto")):
        return CheckResult()
    if not forced and hints.torch_lacks_code(context):
        return CheckResult()  # no driver would help, and the check of torch says why
    problem = f"--compat asks for CUDA {setting}."
    if not forced and needed:
        problem = (
            f"torch is built for CUDA {dotted(needed)}, "
            f"and the driver supports only CUDA {dotted(machine.target_driver)}."
        )
    refusals = {
        tool: _why_it_cannot_serve(context, tool) for tool in _releases(context, forced, needed)
    }
    releases = [tool for tool, refusal in refusals.items() if not refusal]
    drivers: list[Driver] = []  # what each candidate said of itself

    def test(library: Candidate) -> str | None:
        if context.options.arch:
            return None  # the driver is for another node, and can be tested only there
        drivers.append(gpus.ask(context.runner, gpus.SONAME, _first_on_path(context, library)))
        fault = _fault(context, library, drivers[-1])
        if fault and library.release and drivers[-1].status == _NOT_FOR_THIS_GPU:
            raise DownloadError(fault)  # no later release would serve this GPU either
        return fault

    looks_here = not context.options.arch and (forced or not _consumer_brands(context))
    here = _on_machine(context, forced, needed) if looks_here else ()
    provision = provide(context, RECIPE, test, on_machine=here, releases=releases)
    library, failure = provision.tool, provision.failure
    if library and library.release and context.options.arch:
        return _for_another_node(context, problem, library.path, library.release)
    if library and library.release and library.is_planned:
        machine = replace(context.machine, target_driver=library.release.version)
        repair = fixed("compat-driver", problem, library.name)
        return CheckResult((repair,), _first_on_path(context, library), machine=machine)
    if library:
        try:
            return _use(context, Path(library.path), drivers[-1], problem)
        except DownloadError as cannot_write:
            failure = str(cannot_write)

    none_serves = bool(refusals) and not releases
    if none_serves:
        failure = str(next(iter(refusals.values())))
    message = f"NVIDIA's forward-compatibility driver cannot be used: {failure}."
    if forced:
        return broken_by(error("compat-driver-fails", message, provision.hint), "eager")
    finding = warning("compat-driver-fails", message, provision.hint)
    return CheckResult((finding,), lifetime=Lifetime.LASTING if none_serves else Lifetime.BRIEF)


def _why_it_cannot_serve(context: Context, release: Tool) -> str | None:
    """Return what the release's own lists rule out. Where a fact is unknown, the test decides."""
    if release.brands and not _consumer_brands(context) <= set(release.brands):
        return "it does not support GeForce and TITAN GPUs"
    branch = _kernels_branch(context)
    if branch and release.branches and branch not in release.branches:
        return f"no release that would suit lists this driver's branch, {branch}"
    # No kernel can be run for another node, so its GPU must be known to qualify.
    unnamed = [g for g in context.machine.gpus if not g.name and not context.options.arch_brand]
    for gpu in unnamed if context.options.compat == "auto" else ():
        if gpu.capability not in _ONLY_IN_DATA_CENTRES:
            return f"{gpu.arch} may be a GeForce; if it is not, give --arch its name, such as L40S"
    return None


def _consumer_brands(context: Context) -> set[str]:
    """Return the brands that the GPUs' names give away. Any other GPU may be of a listed one."""
    named = (consumer_brand(gpu.name or "") for gpu in context.machine.gpus)
    return set(filter(None, (context.options.arch_brand, *named))) - {"other"}


def _kernels_branch(context: Context) -> int | None:
    machine = context.machine
    # libcuda's own version may be that of a compatibility driver that is already on the path.
    is_for_here = not context.options.driver_cuda and machine.target_driver == machine.driver.cuda
    own = parse_version(hardware.kernel_driver() or "") if is_for_here else None
    if own:
        return own[0]
    return next((b for cuda, b in _BRANCHES.items() if cuda == machine.target_driver[:2]), None)


def _suits(version: Version, forced: Version | None, needed: Version | None) -> bool:
    if forced:
        return version[: len(forced)] == forced
    return needed is not None and version[0] == needed[0]


def _releases(context: Context, forced: Version | None, needed: Version | None) -> list[Tool]:
    """Return the suitable downloads, oldest first, since each drops some older kernel drivers."""
    releases = context.manifest.releases(RECIPE.tool, context.machine.kind)
    return [tool for tool in releases if _suits(tool.version, forced, needed)]


def _for_another_node(context: Context, problem: str, library: str, release: Tool) -> CheckResult:
    message = (
        f"{problem} The cache now holds {RECIPE.name_of(release)} for that node, untested. "
        "It is not among these variables."
    )
    hint = "on the node, start with `tcprov run -- ...` and no --arch; that tests it, and uses it."
    # A GPU of this machine would run kernels through its own driver, which proves nothing about the
    # other node. So they are only compiled.
    elsewhere = tuple(replace(gpu, index=None) for gpu in context.machine.gpus)
    machine = replace(context.machine, gpus=elsewhere, target_driver=release.version)
    untested = warning("compat-driver-untested", message, hint)
    return CheckResult((untested,), machine=machine) + depending_on(library)


def _on_machine(context: Context, forced: Version | None, needed: Version | None) -> Iterator[str]:
    """Yield the compatibility drivers of the machine's toolkits that are of the wanted release."""
    programs = toolkits.environment_folders(context.machine.python)
    if not context.options.no_system:
        programs += toolkits.system_folders(context.env)
    for home in dict.fromkeys(os.path.dirname(os.path.normpath(folder)) for folder, _ in programs):
        for inner in ("compat", "compat/lib.real", "cuda-compat"):
            for library in glob.glob(f"{glob.escape(home)}/{inner}/{gpus.SONAME}"):
                version = gpus.ask(context.runner, library).cuda
                if version and _suits(version, forced, needed):
                    yield library


def _first_on_path(context: Context, library: Candidate) -> dict[str, str]:
    return context.prepending("LD_LIBRARY_PATH", os.path.dirname(library.path))


def _fault(context: Context, library: Candidate, driver: Driver) -> str | None:
    """Return why this library cannot run a kernel on every GPU, or None if it can."""
    if driver.status or not driver.cuda or not driver.gpus:
        return f"it does not start: {gpus.why_it_fails(driver)}"
    arguments = {"devices": [gpu.index for gpu in context.machine.gpus]}
    probe = context.runner.probe("try_driver", arguments, _first_on_path(context, library))
    failure = first_failure(probe.result())
    return f"it runs no kernel: {failure.cause}" if failure else None


def _use(context: Context, library: Path, driver: Driver, problem: str) -> CheckResult:
    """Put a folder of links to this driver first on LD_LIBRARY_PATH."""
    assert driver.cuda

    def fill(folder: Path) -> None:
        for path in library.parent.glob("lib*"):
            (folder / path.name).symlink_to(path)

    links = context.downloader.store.build(f"{COMPAT_PREFIX}{short_hash(str(library))}", fill)
    remedy = f"NVIDIA's forward-compatibility driver for CUDA {dotted(driver.cuda)}"
    return CheckResult(
        (fixed("compat-driver", problem, remedy),),
        context.prepending("LD_LIBRARY_PATH", str(links)),
        depending_on(library, links / gpus.SONAME).depends_on,
        notes=(UndoneIfEagerFails("LD_LIBRARY_PATH"),),
        machine=replace(context.machine, driver=driver, target_driver=driver.cuda),
    )
