"""Let Triton find, link and load the driver's library, through a folder of links in the cache."""

from __future__ import annotations

import os
from pathlib import Path

from tcprov.activation.driver import LINKS_PREFIX, UNHIDDEN_PREFIX
from tcprov.detect.facts import Triton
from tcprov.detect.gpus import SONAME, lasting_name
from tcprov.download.errors import DownloadError
from tcprov.download.store import short_hash
from tcprov.report import error, fixed

from . import failed_tests, hints
from .context import CheckResult, Context, broken_by, depending_on

_COMPANIONS = ("libnvidia-ptxjitcompiler.so.1", "libnvidia-nvvm.so.4")
# Triton 2.1 reads no variable: it runs the `ldconfig` on PATH.
_LDCONFIG = """#!/bin/sh
[ "$*" = -p ] && printf '\\tlibcuda.so (libc6) => %s/libcuda.so\\n' "${0%/bin/*}"
[ -x /sbin/ldconfig ] && exec /sbin/ldconfig "$@"
exit 0
"""


def check(context: Context) -> CheckResult:
    machine, triton = context.machine, context.machine.serves_triton
    library, loader_fault = machine.driver.library, machine.driver.loader_fault
    if not library or not machine.visible_gpus:
        return CheckResult()
    if not triton:  # torch needs libcuda even where Triton is not served
        return (
            _link(context, library, f"programs cannot load it: {loader_fault}")
            if loader_fault
            else CheckResult()
        )
    name = SONAME if triton.links_soname else "libcuda.so"
    paths = [f"{folder}/{name}" for folder in triton.libcuda_folders or ()]
    fault = _fault(context, triton, name, paths)
    result = depending_on(*paths, kind="exists")
    if not fault:
        return result
    repair = _link(context, library, fault)
    can_build = repair.env and machine.c_compiler and context.tools_exist
    failure = context.after(repair).cuda_utils().linking if can_build else None
    if failure:
        message = f"{triton} cannot load its C module with the driver's library: {failure.cause}."
        broken = error("libcuda-not-found", message, hints.SEE_OUTPUT)
        repair = failed_tests.inconclusive(failure) or broken_by(broken, "triton")
    return result + repair


def _fault(context: Context, triton: Triton, name: str, paths: list[str]) -> str | None:
    if context.machine.driver.loader_fault:
        return f"programs cannot load it: {context.machine.driver.loader_fault}"
    if triton.libcuda_folders is None:
        return f"{triton} does not find it through ldconfig"
    build = context.cuda_utils() if context.machine.c_compiler else None
    if build and not build.compiling and not build.linking:
        return None
    if not any(map(os.path.exists, paths)):
        return f"{triton} links against the name {name}, which is not in its folders"
    if build and build.linking:
        return f"{triton} links against another file ({build.linking.cause})"
    return None


def _link(context: Context, library: str, fault: str) -> CheckResult:
    target = lasting_name(library)

    # libcuda loads these libraries by name, and a stale folder that hides libcuda hides them too.
    companions = [
        Path(target).with_name(name) for name in _COMPANIONS if context.machine.driver.loader_fault
    ]
    companions = [companion for companion in companions if companion.exists()]

    def fill(folder: Path) -> None:
        for name in (SONAME, "libcuda.so"):
            (folder / name).symlink_to(target)
        for companion in companions:
            (folder / companion.name).symlink_to(companion)
        (folder / "bin").mkdir()
        (folder / "bin/ldconfig").write_text(_LDCONFIG)

    problem = f"The driver's library is {target}, but {fault}"
    prefix = UNHIDDEN_PREFIX if context.machine.driver.loader_fault else LINKS_PREFIX
    try:
        folder = context.downloader.store.build(
            f"{prefix}{short_hash(target, *map(str, companions))}", fill
        )
    except DownloadError as failure:
        return broken_by(error("libcuda-not-found", f"{problem}, and {failure}."), "triton")
    triton = context.machine.triton
    quirks = context.manifest.rules_for(triton.release).quirks if triton else frozenset()
    if "libcuda-by-whereis" in quirks:
        env = context.prepending("LIBRARY_PATH", str(folder))
    elif "libcuda-by-ldconfig" in quirks:
        env = context.prepending("PATH", f"{folder}/bin")
    else:
        env = {"TRITON_LIBCUDA_PATH": str(folder)}
    if context.machine.driver.loader_fault:
        env.update(context.prepending("LD_LIBRARY_PATH", str(folder)))
    repair = fixed("libcuda-not-found", f"{problem}.", f"links to it in {folder}")
    return CheckResult((repair,), env) + depending_on(folder / SONAME, kind="exists")
