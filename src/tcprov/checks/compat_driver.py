"""NVIDIA's forward-compatibility driver: a newer libcuda for an older kernel driver.

It serves data-centre GPUs only. On a node whose own driver is newer it would break even eager, so
it is used only after it has run a kernel here.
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
from tcprov.detect.facts import Gpu
from tcprov.download.errors import DownloadError
from tcprov.download.recipe import Recipe
from tcprov.download.store import short_hash
from tcprov.manifest import Artifact, Tool
from tcprov.report import error, fixed, warning
from tcprov.smoke.failure import first_failure
from tcprov.versions import Version, dotted, parse_version
from tcprov.wording import megabytes

from . import hints
from .context import CheckResult, Context, Lifetime, broken_by, depending_on, with_findings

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
    try:
        if context.options.arch:
            return _fetch_for_elsewhere(context, problem, forced, needed)
        return _first_that_runs(context, problem, forced, needed)
    except DownloadError as failure:
        message = f"NVIDIA's forward-compatibility driver cannot be used: {failure}."
        releases = _releases(context, forced, needed)
        hint = None
        if releases and not context.downloader.find(RECIPE, releases[0]):
            hint = hints.air_gap(releases[0], f"driver=={dotted(releases[0].version)}")
        if forced:
            return broken_by(error("compat-driver-fails", message, hint), "eager")
        return CheckResult(
            (warning("compat-driver-fails", message, hint),), lifetime=Lifetime.BRIEF
        )


def _is_supported(gpu: Gpu) -> bool:
    if gpu.name:
        return not _CONSUMER_NAMES.search(gpu.name)
    return gpu.capability in _ONLY_IN_DATA_CENTRES


def _suits(version: Version, forced: Version | None, needed: Version | None) -> bool:
    if forced:
        return version[: len(forced)] == forced
    return needed is not None and version[0] == needed[0]


def _releases(context: Context, forced: Version | None, needed: Version | None) -> list[Tool]:
    """Oldest first, since each release drops some older kernel drivers."""
    releases = context.manifest.releases(RECIPE.tool, context.machine.kind)
    return [tool for tool in releases if _suits(tool.version, forced, needed)]


def _fetch_for_elsewhere(
    context: Context, problem: str, forced: Version | None, needed: Version | None
) -> CheckResult:
    releases = _releases(context, forced, needed)
    if not releases:
        raise DownloadError("tcprov knows no such release for this machine")
    library = context.downloader.install(RECIPE, releases[0])
    message = (
        f"{problem} The cache now holds {RECIPE.name_of(releases[0])} for that node, untested. "
        "It is not among these variables."
    )
    hint = "on the node, start with `tcprov run -- ...` and no --arch; that tests it, and uses it."
    # A GPU that is here would be asked through its own driver, so kernels are only compiled.
    elsewhere = tuple(replace(gpu, index=None) for gpu in context.machine.gpus)
    machine = replace(context.machine, gpus=elsewhere, target_driver=releases[0].version)
    untested = warning("compat-driver-untested", message, hint)
    return CheckResult((untested,), machine=machine) + depending_on(library)


def _on_machine(context: Context) -> Iterator[str]:
    programs = toolkits.environment_folders(context.machine.python)
    if not context.options.no_system:
        programs += toolkits.system_folders(context.env)
    for home in dict.fromkeys(os.path.dirname(os.path.normpath(folder)) for folder, _ in programs):
        for inner in ("compat", "compat/lib.real", "cuda-compat"):
            yield from glob.glob(f"{glob.escape(home)}/{inner}/{gpus.SONAME}")


def _first_that_runs(
    context: Context, problem: str, forced: Version | None, needed: Version | None
) -> CheckResult:
    cause = "none is here, and tcprov knows no such release for this machine"
    for library in _on_machine(context):
        version = gpus.ask(context.runner, library).cuda
        if version and _suits(version, forced, needed):
            result = _tested(context, Path(library), problem)
            if isinstance(result, CheckResult):
                return result
            cause = result
    for tool in _releases(context, forced, needed):
        path = context.downloader.install(RECIPE, tool)
        if context.downloader.is_planned(path):
            remedy = f"{RECIPE.name_of(tool)} (a download of {megabytes(tool.download_size)})"
            machine = replace(context.machine, target_driver=tool.version)
            result = with_findings(fixed("compat-driver", problem, remedy))
            return result + CheckResult(
                env=context.prepending("LD_LIBRARY_PATH", str(path.parent)), machine=machine
            )
        result = _tested(context, path, problem)
        if isinstance(result, CheckResult):
            return result
        cause = result
        if f"error {_NOT_FOR_THIS_GPU}" in cause:
            break
    raise DownloadError(cause)


def _tested(context: Context, library: Path, problem: str) -> CheckResult | str:
    """Its adoption, or why it does not serve."""
    env = context.prepending("LD_LIBRARY_PATH", str(library.parent))
    driver = gpus.ask(context.runner, gpus.SONAME, env)
    if driver.status or not driver.cuda or not driver.gpus:
        return f"{library} does not start ({gpus.why_it_fails(driver)})"
    arguments = {"devices": [gpu.index for gpu in context.machine.gpus]}
    failure = first_failure(context.runner.probe("try_driver", arguments, env).result())
    if failure:
        return f"{library} runs no kernel ({failure.cause})"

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
