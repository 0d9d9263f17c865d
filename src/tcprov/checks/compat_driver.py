"""Provide NVIDIA's forward-compatibility driver, a newer libcuda for an older kernel driver.

It serves data-centre GPUs only. On a node whose own driver is newer it would break even eager mode,
so it is used only after it has run a kernel here.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tcprov.activation.driver import COMPAT_PREFIX
from tcprov.detect import gpus, toolkits
from tcprov.detect.facts import Driver, Gpu
from tcprov.download.errors import DownloadError
from tcprov.download.recipe import Recipe
from tcprov.download.store import short_hash
from tcprov.manifest import Artifact, Tool
from tcprov.report import error, fixed, warning
from tcprov.smoke.failure import first_failure
from tcprov.versions import Version, dotted, parse_version

from .context import CheckResult, Context, Lifetime, broken_by, depending_on
from .provide import Candidate, provide

_ONLY_IN_DATA_CENTRES = (70, 80, 90, 100, 103, 107)
_CONSUMER_NAMES = re.compile(r"GeForce|TITAN|Quadro|RTX(?!.*Server)|\bGB10\b|Orin|Thor|Xavier")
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
    is_wanted = forced or (
        is_too_old and setting == "auto" and all(map(_is_supported, machine.gpus))
    )
    if not machine.gpus or not is_wanted:
        return CheckResult()
    problem = f"--compat asks for CUDA {setting}."
    if not forced and needed:
        problem = (
            f"torch is built for CUDA {dotted(needed)}, "
            f"and the driver supports only CUDA {dotted(machine.target_driver)}."
        )
    releases = _releases(context, forced, needed)
    drivers: list[Driver] = []  # what each candidate said of itself

    def test(library: Candidate) -> str | None:
        if context.options.arch:
            return None  # the driver is for another node, and can be tested only there
        drivers.append(gpus.ask(context.runner, gpus.SONAME, _first_on_path(context, library)))
        fault = _fault(context, library, drivers[-1])
        if fault and library.release and drivers[-1].status == _NOT_FOR_THIS_GPU:
            raise DownloadError(fault)  # no later release would serve this GPU either
        return fault

    here = () if context.options.arch else _on_machine(context, forced, needed)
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

    message = f"NVIDIA's forward-compatibility driver cannot be used: {failure}."
    if forced:
        return broken_by(error("compat-driver-fails", message, provision.hint), "eager")
    finding = warning("compat-driver-fails", message, provision.hint)
    return CheckResult((finding,), lifetime=Lifetime.BRIEF)


def _is_supported(gpu: Gpu) -> bool:
    if gpu.name:
        return not _CONSUMER_NAMES.search(gpu.name)
    return gpu.capability in _ONLY_IN_DATA_CENTRES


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
    remedy = f"NVIDIA's forward-compatibility driver for CUDA {dotted(driver.cuda)}, at full speed"
    return CheckResult(
        (fixed("compat-driver", problem, remedy),),
        context.prepending("LD_LIBRARY_PATH", str(links)),
        depending_on(library, links / gpus.SONAME).depends_on,
        undone_if_eager_fails=("LD_LIBRARY_PATH",),
        machine=replace(context.machine, driver=driver, target_driver=driver.cuda),
    )
