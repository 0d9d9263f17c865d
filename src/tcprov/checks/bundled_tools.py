"""Make triton-windows use its own C compiler and import library, if a variable hides them."""

from __future__ import annotations

import itertools
import os
import shutil
from pathlib import Path

from tcprov.detect import compilers
from tcprov.detect.facts import Triton
from tcprov.download.store import short_hash
from tcprov.report import error, fixed
from tcprov.system import native

from . import failed_tests, hints
from .context import CheckResult, Context, broken_by, depending_on


def check(context: Context) -> CheckResult:
    triton = context.machine.serves_triton
    if not triton or not context.tools_exist or context.is_broken("triton"):
        return CheckResult()
    named = compilers.on_path(context.env.get("CC", ""), context.env)
    result = depending_on(named, *(context.env.get(name) for name in ("CUDA_PATH", "CUDA_HOME")))
    failure = context.cuda_utils_builds.build(context.probe_env, with_driver=False).compiling
    if not failure:
        return result
    inconclusive = failed_tests.inconclusive(failure)
    if inconclusive:
        return inconclusive
    for cure in _cures(context, triton, failure.cause):
        env = {**context.probe_env, **cure.env}
        if not context.cuda_utils_builds.build(env, with_driver=False).compiling:
            return result + cure
    message = f"{triton} cannot build its C module: {failure.cause}."
    broken = error("compiler-missing", message, hints.install_triton(context, again=True))
    return result + broken_by(
        broken, "triton", is_fatal=failure.is_fatal, evidence=failure.evidence
    )


def _plain(context: Context, folder: str) -> str:
    if native.is_plain(folder):
        return folder

    def fill(entry: Path) -> None:
        shutil.copytree(folder, entry, dirs_exist_ok=True)

    return str(context.downloader.plain_store.build(f"import-library-{short_hash(folder)}", fill))


def _cures(context: Context, triton: Triton, cause: str) -> list[CheckResult]:
    """Return the repairs to try: each alone, and then both together.

    CUDA_PATH itself is never changed, since other programs read it.
    """
    tcc = os.path.join(triton.folder, "runtime", "tcc", "tcc.exe")
    libraries = os.path.join(triton.folder, "backends", "nvidia", "lib", "x64")
    cures: list[CheckResult] = []
    for name in ("CUDA_PATH", "CUDA_HOME"):
        if name in context.env and os.path.isdir(libraries) and not cures:
            problem = f"{name} names {context.env[name]}, with which Triton cannot build ({cause})."
            repair = fixed("cuda-path-stale", problem, "Triton's own library")
            folder = _plain(context, libraries)
            cures.append(
                CheckResult((repair,), {"TRITON_LIBCUDA_PATH": folder}) + depending_on(folder)
            )
    if os.path.isfile(tcc):
        named = f"CC names {context.env['CC']}, which" if "CC" in context.env else "Its choice"
        problem = f"Triton needs a C compiler. {named} does not work ({cause})."
        repair = fixed("compiler-missing", problem, "the TinyCC that Triton bundles")
        cures.append(CheckResult((repair,), {"CC": tcc}) + depending_on(tcc))
    return [*cures, *(first + second for first, second in itertools.combinations(cures, 2))]
