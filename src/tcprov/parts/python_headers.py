"""Python.h: the interpreter's own, one borrowed from this machine, or Debian's package."""

from __future__ import annotations

import os
from pathlib import Path

from tcprov.engine.job import Job
from tcprov.report import error
from tcprov.supply import debian
from tcprov.supply.errors import SupplyError
from tcprov.supply.store import short_hash
from tcprov.survey import compilers, host
from tcprov.survey.facts import Triton
from tcprov.warm.parsing import dotted

from .hints import install_command
from .triton_install import cuda_header_missing

_PYTHON_SOURCE = """#include <Python.h>
#if PY_MAJOR_VERSION != {} || PY_MINOR_VERSION != {}
#error these are the headers of another Python
#endif
"""


def _builds(job: Job, compiler: str, source: str, folders: list[str]) -> bool:
    flags, env = [f"-I{folder}" for folder in folders], job.repaired_env()
    return not compilers.build_fault(job.runner, compiler, *flags, source=source, env=env)


def _has_python_h(job: Job, compiler: str | None, folders: list[str]) -> bool:
    if compiler is None:
        return os.path.isfile(f"{folders[0]}/Python.h")
    return _builds(job, compiler, _PYTHON_SOURCE.format(*job.packages.python.version), folders)


def repair_python(job: Job, compiler: str | None) -> None:
    python, settings = job.packages.python, job.settings
    job.watch(f"{python.include}/Python.h", kind="exists")
    if _has_python_h(job, compiler, [python.include]):
        return
    problem = (
        f"Kernels are launched from C code that needs Python.h, and {python.include} lacks it."
    )
    borrowed = host.header_folders(python, settings.environ, settings.no_system)
    # Debian's pyconfig.h includes the real one from the folder above.
    choices = ([folder, os.path.dirname(folder)][:count] for folder in borrowed for count in (1, 2))
    found = next((folders for folders in choices if _has_python_h(job, compiler, folders)), None)
    try:
        found = found or _from_debian(job, compiler)
    except SupplyError as failure:
        job.may_pass = True
        hint = install_command("headers", host.distribution_family(), dotted(python.version[:2]))
        message = f"{problem} No other copy is here, and none was fetched: {failure}."
        return job.findings.append(error("python-headers-missing", message, hint))
    job.watch(f"{found[0]}/Python.h")
    job.prepend("CPATH", *found)
    job.fix("python-headers-missing", problem, f"the headers in {found[0]}")


def _from_debian(job: Job, compiler: str | None) -> list[str]:
    abi = job.packages.python.abi
    package = f"libpython{abi}-dev"
    name = f"python-headers-{abi}-{job.machine}-{short_hash(package)}"

    def fill(folder: Path) -> None:
        job.supplier.count(debian.fetch_headers(job.runner, package, folder))

    if not job.store.find(name):
        if host.distribution_family() != "debian":
            raise SupplyError("that works only on Debian and Ubuntu")
        if job.is_blocked:
            raise SupplyError("another fault must be mended first")
        if job.settings.offline:
            raise SupplyError("tcprov is offline")
    entry = job.store.build(name, fill, "fetching Python's headers")
    folders = [f"{entry}/include/python{abi}", f"{entry}/include"]
    if entry.exists() and not _has_python_h(job, compiler, folders):
        raise SupplyError(f"those in {package} do not suit this Python")
    return folders


def check_cuda(job: Job, triton: Triton, compiler: str | None) -> None:
    toolkit = job.settings.environ.get("CUDA_HOME", "/usr/local/cuda")
    older = [f"{triton.folder}/third_party/cuda/include", f"{toolkit}/include"]
    folders = list(triton.includes or (*older, f"{triton.folder}/backends/nvidia/include"))
    headers = [f"{folder}/cuda.h" for folder in folders]
    job.watch(*headers, kind="exists")
    if any(map(os.path.isfile, headers)):
        return
    if not compiler or not _builds(job, compiler, '#include "cuda.h"\n', folders):
        job.findings.append(cuda_header_missing(job.packages, job.manifest))
