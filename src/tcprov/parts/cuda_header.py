"""cuda.h, with which Triton builds its launchers: its own, one on this machine, or a download."""

from __future__ import annotations

import glob
import os
import shutil
from pathlib import Path

from tcprov.report import OptionError, error, fixed
from tcprov.supply.errors import SupplyError
from tcprov.supply.recipe import Recipe
from tcprov.supply.store import file_hash, short_hash
from tcprov.survey import toolkits
from tcprov.survey.facts import Triton

from . import hints
from .context import Context, Outcome, lost, watching

RECIPE = Recipe("cuda-headers", "include/cuda.h", lambda artifact, path: None, title="cuda.h")


def check(context: Context) -> Outcome:
    triton = context.machine.serves_triton
    if not triton:
        return Outcome()
    headers = [f"{folder}/cuda.h" for folder in _tritons_folders(context, triton)]
    outcome = watching(*headers, kind="exists")
    if context.machine.c_compiler:
        is_missing = context.helper().lacks("cuda.h")
    else:
        is_missing = not any(map(os.path.isfile, headers))
    return outcome + _supply(context, triton) if is_missing else outcome


def _tritons_folders(context: Context, triton: Triton) -> list[str]:
    if triton.includes:
        return [*triton.includes, *filter(None, [context.env.get("TRITON_CUDACRT_PATH")])]
    toolkit = context.env.get("CUDA_HOME", "/usr/local/cuda")
    return [f"{triton.folder}/third_party/cuda/include", f"{toolkit}/include"]


def _on_machine(context: Context) -> list[str]:
    programs = toolkits.environment_folders(context.machine.python)
    if not context.settings.no_system:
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
    return context.supplier.store.build(name, fill) / RECIPE.program


def _supply(context: Context, triton: Triton) -> Outcome:
    problem = f"{triton} builds its launcher with cuda.h, which is missing from its folders."

    def using(header: Path, remedy: str) -> Outcome:
        env = context.prepending("CPATH", str(header.parent))
        return Outcome((fixed("cuda-header-missing", problem, remedy),), env) + watching(header)

    hint = None
    try:
        for header in _on_machine(context):
            outcome = using(_alone(context, header), f"a copy of {header}")
            if context.supplier.has_promised or not context.machine.c_compiler:
                return outcome
            failure = context.after(outcome).helper().compiling
            if not failure or not failure.is_about_cuda_header:  # else it is too old for Triton
                return outcome
        tool = context.manifest.find(RECIPE.tool, context.machine.kind)
        hint = hints.air_gap(tool, RECIPE.tool)
        return using(
            context.supplier.install(RECIPE, tool), f"{RECIPE.name_of(tool)} from NVIDIA's wheel"
        )
    except (SupplyError, OptionError) as failure:
        message = f"{problem} No other copy here will do, and none was fetched: {failure}."
        return lost(error("cuda-header-missing", message, hint), "triton")
