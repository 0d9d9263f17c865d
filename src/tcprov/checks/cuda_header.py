"""cuda.h, with which Triton builds its launchers: its own, one on this machine, or a download."""

from __future__ import annotations

import glob
import os
import shutil
from pathlib import Path

from tcprov.detect import toolkits
from tcprov.detect.facts import Triton
from tcprov.download.errors import DownloadError
from tcprov.download.recipe import Recipe
from tcprov.download.store import file_hash, short_hash
from tcprov.report import OptionError, error, fixed

from . import hints
from .context import CheckResult, Context, broken_by, depending_on

RECIPE = Recipe("cuda-headers", "include/cuda.h", lambda artifact, path: None, title="cuda.h")
RECIPES = (RECIPE,)


def check(context: Context) -> CheckResult:
    triton = context.machine.serves_triton
    if not triton:
        return CheckResult()
    headers = [f"{folder}/cuda.h" for folder in _tritons_folders(context, triton)]
    result = depending_on(*headers, kind="exists")
    if context.machine.c_compiler:
        is_missing = context.cuda_utils().lacks("cuda.h")
    else:
        is_missing = not any(map(os.path.isfile, headers))
    return result + _supply(context, triton) if is_missing else result


def _tritons_folders(context: Context, triton: Triton) -> list[str]:
    if triton.includes:
        return [*triton.includes, *filter(None, [context.env.get("TRITON_CUDACRT_PATH")])]
    toolkit = context.env.get("CUDA_HOME", "/usr/local/cuda")
    return [f"{triton.folder}/third_party/cuda/include", f"{toolkit}/include"]


def _on_machine(context: Context) -> list[str]:
    programs = toolkits.environment_folders(context.machine.python)
    if not context.options.no_system:
        programs += toolkits.system_folders(context.env)
    homes = [glob.escape(os.path.dirname(os.path.normpath(folder))) for folder, _ in programs]
    patterns = [
        f"{home}/{inner}/cuda.h" for home in homes for inner in ("include", "targets/*/include")
    ]
    wheels = [f"{f}/cuda.h" for f in toolkits.wheel_folders(context.machine.python, "include")]
    found = [*wheels, *(path for pattern in patterns for path in glob.glob(pattern))]
    return list(dict.fromkeys(os.path.realpath(path) for path in found if os.path.isfile(path)))


def _alone(context: Context, header: str) -> Path:
    """A copy, since its neighbours on CPATH would reach every other build too."""

    def fill(folder: Path) -> None:
        (folder / "include").mkdir()
        shutil.copyfile(header, folder / RECIPE.program)

    name = f"cuda-header-copy-{short_hash(file_hash(header))}"
    return context.downloader.store.build(name, fill) / RECIPE.program


def _supply(context: Context, triton: Triton) -> CheckResult:
    problem = f"{triton} builds its launcher with cuda.h, which is missing from its folders."

    def using(header: Path, remedy: str) -> CheckResult:
        env = context.prepending("CPATH", str(header.parent))
        return CheckResult((fixed("cuda-header-missing", problem, remedy),), env) + depending_on(
            header
        )

    hint = None
    try:
        for header in _on_machine(context):
            result = using(_alone(context, header), f"a copy of {header}")
            if not context.tools_exist or not context.machine.c_compiler:
                return result
            failure = context.after(result).cuda_utils().compiling
            if not failure or not failure.is_about_cuda_header:  # else it is too old for Triton
                return result
        tool = context.manifest.find(RECIPE.tool, context.machine.kind)
        hint = hints.air_gap(tool, RECIPE.tool)
        return using(
            context.downloader.install(RECIPE, tool), f"{RECIPE.name_of(tool)} from NVIDIA's wheel"
        )
    except (DownloadError, OptionError) as failure:
        message = f"{problem} No other copy here will do, and none was fetched: {failure}."
        return broken_by(error("cuda-header-missing", message, hint), "triton")
