"""Python.h: the interpreter's own, one borrowed from this machine, Debian's or conda-forge's."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from tcprov.detect import compilers, host
from tcprov.download import debian
from tcprov.download.errors import DownloadError, combined
from tcprov.download.recipe import Recipe
from tcprov.download.store import short_hash
from tcprov.log import announce
from tcprov.manifest import Artifact
from tcprov.report import OptionError, error, fixed
from tcprov.versions import dotted

from . import hints
from .context import CheckResult, Context, broken_by, depending_on

_SOURCE = """#include <Python.h>
#if PY_MAJOR_VERSION != {} || PY_MINOR_VERSION != {}
#error these are the headers of another Python
#endif
"""


def _place(artifact: Artifact, path: str) -> str | None:
    if artifact.file.startswith("win-"):
        return path if path.startswith(("include/", "LICENSE")) else None
    folder, _, inner = path.removeprefix("include/").partition("/")
    if path.startswith("include/python"):
        return f"include/{inner}"
    return "LICENSE" if folder == "lib" and inner.count("/") == 1 and "LICENSE" in inner else None


RECIPE = Recipe("python-headers", "include/Python.h", _place, title="the headers of Python")
FREE_THREADED_RECIPE = replace(RECIPE, tool="nogil-headers")
RECIPES = (RECIPE, FREE_THREADED_RECIPE)


def check(context: Context) -> CheckResult:
    machine, python = context.machine, context.machine.python
    if machine.gpus and not machine.serves_triton:
        return CheckResult()
    result = depending_on(f"{python.include}/Python.h", kind="exists")
    if _serve(context, [python.include]):
        return result
    problem = (
        f"Kernels are launched from C code that needs Python.h, and {python.include} lacks it."
    )
    try:
        found = _borrowed(context) or _fetched(context)
    except (DownloadError, OptionError) as failure:
        hint = hints.install_from_system("headers", dotted(python.version[:2]))
        releases = context.manifest.releases(RECIPE.tool, machine.kind)
        if releases and not host.distribution_family():
            hint = hints.air_gap(releases[-1], f"{RECIPE.tool}=={dotted(python.version[:2])}")
        message = f"{problem} No other copy is here, and none was fetched: {failure}."
        missing = error("python-headers-missing", message, hint)
        result += broken_by(missing, "inductor-cpu")
        return result + broken_by(missing, "triton") if machine.gpus else result
    repair = fixed("python-headers-missing", problem, f"the headers in {found[0]}")
    result += depending_on(f"{found[0]}/Python.h")
    return result + CheckResult((repair,), context.prepending("CPATH", *found))


def _serve(context: Context, folders: list[str]) -> bool:
    compiler = context.machine.c_compiler
    if compiler is None:
        return os.path.isfile(f"{folders[0]}/Python.h")
    flags = [f"-I{folder}" for folder in folders]
    source = _SOURCE.format(*context.machine.python.version)
    env = context.probe_env
    return not compilers.Build(context.runner, compiler, *flags, source=source, env=env).fault()


def _borrowed(context: Context) -> list[str] | None:
    python = context.machine.python
    for folder in host.header_folders(python, context.env, context.options.no_system):
        # Debian's pyconfig.h includes the real one from the folder above.
        for folders in ([folder], [folder, os.path.dirname(folder)]):
            if _serve(context, folders):
                return folders
    return None


def _fetched(context: Context) -> list[str]:
    """Debian's package is a sixth of the size, where the system has one for this Python."""
    python, downloader = context.machine.python, context.downloader
    recipe = FREE_THREADED_RECIPE if python.abi.endswith("t") else RECIPE
    releases = context.manifest.releases(recipe.tool, context.machine.kind)
    tool = next((tool for tool in releases if tool.version[:2] == python.version[:2]), None)
    errors = []
    if not (tool and downloader.find(recipe, tool)):
        try:
            return _from_debian(context)
        except DownloadError as failure:
            errors.append(failure)
        if context.is_blocked:
            raise DownloadError("another fault must be mended first")
    if not tool:
        raise combined([*errors, DownloadError(f"tcprov knows no package for Python {python.abi}")])
    header = downloader.install(recipe, tool)
    if not downloader.is_planned(header) and not _serve(context, [str(header.parent)]):
        raise DownloadError("conda-forge's do not suit this Python")
    return [str(header.parent)]


def _from_debian(context: Context) -> list[str]:
    abi, store = context.machine.python.abi, context.downloader.store
    package = f"libpython{abi}-dev"
    name = f"python-headers-{abi}-{context.machine.kind}-{short_hash(package)}"

    def fill(folder: Path) -> None:
        announce(f"Downloading Python's headers ({package}) with apt-get.")
        context.downloader.count(debian.fetch(context.runner, package, "include", folder))

    may_fetch = not (
        context.is_blocked or context.downloader.sources.offline or context.options.conda_channel
    )
    if not store.find(name) and not (may_fetch and host.distribution_family() == "debian"):
        raise DownloadError("apt-get is not used here", is_absent=True)
    entry = store.build(name, fill, "fetching Python's headers")
    folders = [f"{entry}/include/python{abi}", f"{entry}/include"]
    if entry.exists() and not _serve(context, folders):
        raise DownloadError(f"those in {package} do not suit this Python")
    return folders
