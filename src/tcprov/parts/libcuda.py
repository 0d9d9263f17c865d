"""Let Triton find, link and load the driver's library, through a folder of links in the cache."""

from __future__ import annotations

import os
from pathlib import Path

from tcprov.engine.job import Job
from tcprov.report import error
from tcprov.supply.errors import SupplyError
from tcprov.supply.store import short_hash
from tcprov.survey import compilers
from tcprov.survey.facts import Triton
from tcprov.survey.gpus import SONAME

# Triton 2.1 reads no variable: it runs the `ldconfig` on PATH.
_LDCONFIG = """#!/bin/sh
[ "$*" = -p ] && printf '\\tlibcuda.so (libc6) => %s/libcuda.so\\n' "${0%/bin/*}"
[ -x /sbin/ldconfig ] && exec /sbin/ldconfig "$@"
exit 0
"""


def _fault(job: Job, triton: Triton, compiler: str | None) -> str | None:
    if job.driver.loader_fault:
        return f"programs cannot load it: {job.driver.loader_fault}"
    if triton.libcuda_folders is None:
        return f"{triton} does not find it through ldconfig"
    name = SONAME if triton.links_soname else "libcuda.so"
    paths = [f"{folder}/{name}" for folder in triton.libcuda_folders]
    job.watch(*paths, kind="exists")
    if any(map(os.path.exists, paths)):
        return None
    flags = [f"-l:{name}", *(f"-L{folder}" for folder in triton.libcuda_folders)]
    if compiler and not compilers.build_fault(job.runner, compiler, *flags, env=job.repaired_env()):
        return None
    return f"{triton} links against the name {name}, which is not in its folders"


def repair(job: Job, triton: Triton, compiler: str | None) -> None:
    library = job.driver.library
    fault = _fault(job, triton, compiler) if library and job.visible_gpus else None
    if not library or not fault:
        return
    # The plain name outlives a driver update, and is the same on every node.
    plain = os.path.join(os.path.dirname(library), SONAME)
    target = plain if os.path.exists(plain) and os.path.samefile(plain, library) else library

    def fill(folder: Path) -> None:
        for name in (SONAME, "libcuda.so"):
            (folder / name).symlink_to(target)
        (folder / "bin").mkdir()
        (folder / "bin/ldconfig").write_text(_LDCONFIG)

    problem = f"The driver's library is {target}, but {fault}."
    try:
        folder = job.store.build(f"libcuda-{short_hash(target)}", fill)
    except SupplyError as failure:
        job.may_pass = True
        return job.findings.append(error("libcuda-not-found", f"{problem[:-1]}, and {failure}."))
    quirks = job.manifest.rules_for(triton.release).quirks
    if "libcuda-by-whereis" in quirks:
        job.prepend("LIBRARY_PATH", str(folder))
    elif "libcuda-by-ldconfig" in quirks:
        job.prepend("PATH", f"{folder}/bin")
    else:
        job.env["TRITON_LIBCUDA_PATH"] = str(folder)
    if job.driver.loader_fault:
        job.prepend("LD_LIBRARY_PATH", str(folder))
    job.watch(folder / SONAME, kind="exists")
    job.fix("libcuda-not-found", problem, f"links to it in {folder}")
