"""Python.h: the interpreter's own, one borrowed from this machine, or Debian's package."""

from __future__ import annotations

import os
from pathlib import Path

from tcprov.log import announce
from tcprov.report import error, fixed
from tcprov.supply import debian
from tcprov.supply.errors import SupplyError
from tcprov.supply.store import short_hash
from tcprov.survey import compilers, host
from tcprov.warm.parsing import dotted

from . import hints
from .context import Context, Outcome, lost, watching

_SOURCE = """#include <Python.h>
#if PY_MAJOR_VERSION != {} || PY_MINOR_VERSION != {}
#error these are the headers of another Python
#endif
"""


def check(context: Context) -> Outcome:
    machine, python = context.machine, context.machine.python
    if machine.gpus and not machine.serves_triton:
        return Outcome()
    outcome = watching(f"{python.include}/Python.h", kind="exists")
    if _serve(context, [python.include]):
        return outcome
    problem = (
        f"Kernels are launched from C code that needs Python.h, and {python.include} lacks it."
    )
    try:
        found = _borrowed(context) or _from_debian(context)
    except SupplyError as failure:
        hint = hints.install_from_system("headers", dotted(python.version[:2]))
        message = f"{problem} No other copy is here, and none was fetched: {failure}."
        missing = error("python-headers-missing", message, hint)
        outcome += lost(missing, "inductor-cpu")
        return outcome + lost(missing, "triton") if machine.gpus else outcome
    repair = fixed("python-headers-missing", problem, f"the headers in {found[0]}")
    outcome += watching(f"{found[0]}/Python.h")
    return outcome + Outcome((repair,), context.prepending("CPATH", *found))


def _serve(context: Context, folders: list[str]) -> bool:
    compiler = context.machine.c_compiler
    if compiler is None:
        return os.path.isfile(f"{folders[0]}/Python.h")
    flags = [f"-I{folder}" for folder in folders]
    source = _SOURCE.format(*context.machine.python.version)
    env = context.probe_env
    return not compilers.build_fault(context.runner, compiler, *flags, source=source, env=env)


def _borrowed(context: Context) -> list[str] | None:
    python = context.machine.python
    for folder in host.header_folders(python, context.env, context.settings.no_system):
        # Debian's pyconfig.h includes the real one from the folder above.
        for folders in ([folder], [folder, os.path.dirname(folder)]):
            if _serve(context, folders):
                return folders
    return None


def _from_debian(context: Context) -> list[str]:
    abi, store = context.machine.python.abi, context.supplier.store
    package = f"libpython{abi}-dev"
    name = f"python-headers-{abi}-{context.machine.kind}-{short_hash(package)}"

    def fill(folder: Path) -> None:
        announce(f"Downloading Python's headers ({package}) with apt-get.")
        context.supplier.count(debian.fetch(context.runner, package, "include", folder))

    if not store.find(name):
        if host.distribution_family() != "debian":
            raise SupplyError("that works only on Debian and Ubuntu")
        if context.is_blocked:
            raise SupplyError("another fault must be mended first")
        if context.settings.offline:
            raise SupplyError("tcprov is offline")
    entry = store.build(name, fill, "fetching Python's headers")
    folders = [f"{entry}/include/python{abi}", f"{entry}/include"]
    if entry.exists() and not _serve(context, folders):
        raise SupplyError(f"those in {package} do not suit this Python")
    return folders
