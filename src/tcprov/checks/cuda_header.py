"""Provide cuda.h, with which Triton builds its launchers, if Triton's own copy is missing."""

from __future__ import annotations

import glob
import os
import shutil
from pathlib import Path

from tcprov.detect import toolkits
from tcprov.detect.facts import Triton
from tcprov.download.recipe import Recipe
from tcprov.download.store import file_hash, short_hash
from tcprov.report import error, fixed

from .context import CheckResult, Context, broken_by, depending_on
from .provide import Candidate, provide

RECIPE = Recipe("cuda-headers", "include/cuda.h", lambda artifact, path: None, title="cuda.h")
RECIPES = (RECIPE,)


def check(context: Context) -> CheckResult:
    triton = context.machine.serves_triton
    if not triton:
        return CheckResult()
    headers = [f"{folder}/cuda.h" for folder in _tritons_folders(context, triton)]
    result = depending_on(*headers, kind="exists")
    if context.machine.c_compiler:
        is_missing = context.cuda_utils().missing_header == "cuda.h"
    else:
        is_missing = not any(map(os.path.isfile, headers))
    return result + _provide(context, triton) if is_missing else result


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
    """Copy the header to a folder of its own, so that CPATH exposes no other header to builds."""

    def fill(folder: Path) -> None:
        (folder / "include").mkdir()
        shutil.copyfile(header, folder / RECIPE.program)

    name = f"cuda-header-copy-{short_hash(file_hash(header))}"
    return context.downloader.store.build(name, fill) / RECIPE.program


def _provide(context: Context, triton: Triton) -> CheckResult:
    problem = f"{triton} builds its launcher with cuda.h, which is missing from its folders."

    def using(header: Candidate) -> CheckResult:
        if header.release:
            path, remedy = (
                Path(header.path),
                f"{RECIPE.name_of(header.release)} from NVIDIA's wheel",
            )
        else:
            path, remedy = _alone(context, header.path), f"a copy of {header.path}"
        env = context.prepending("CPATH", str(path.parent))
        return CheckResult((fixed("cuda-header-missing", problem, remedy),), env) + depending_on(
            path
        )

    def test(header: Candidate) -> str | None:
        repaired = context.after(using(header))
        can_build = context.tools_exist and context.machine.c_compiler
        failure = repaired.cuda_utils().compiling if can_build else None
        # Any other error is for the check of the compiler to explain.
        return failure.cause if failure and failure.is_about_cuda_header else None

    provision = provide(context, RECIPE, test, on_machine=_on_machine(context))
    if provision.tool:
        return using(provision.tool)
    message = f"{problem} No other copy here works, and none was downloaded: {provision.failure}."
    return broken_by(error("cuda-header-missing", message, provision.hint), "triton")
