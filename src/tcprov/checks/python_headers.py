"""Provide Python.h: the interpreter's own, another on this machine, or conda-forge's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from tcprov.detect import compilers, host
from tcprov.download.recipe import Recipe
from tcprov.download.store import short_hash
from tcprov.manifest import Artifact
from tcprov.report import error, fixed
from tcprov.versions import dotted

from . import hints
from .context import CheckResult, Context, broken_by, depending_on
from .provide import Candidate, provide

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
    own = f"{python.include}/Python.h"
    recipe = FREE_THREADED_RECIPE if python.abi.endswith("t") else RECIPE
    known = context.manifest.releases(recipe.tool, machine.kind)
    releases = [tool for tool in known if tool.version[:2] == python.version[:2]][:1]
    passed: list[str] = []

    def test(header: Candidate) -> str | None:
        choices = [[python.include]] if header.is_in_use else _include_folders(context, header)
        passed[:] = next((folders for folders in choices if _serve(context, folders)), [])
        return None if passed else "it does not suit this Python"

    provision = provide(
        context,
        recipe,
        test,
        in_use=own,
        on_machine=_other_copies(context),
        releases=releases,
        may_download=not context.is_blocked,
    )
    result = depending_on(own, kind="exists")
    if provision.is_in_use:
        return result
    problem = (
        f"Kernels are launched from C code that needs Python.h, and {python.include} lacks it."
    )
    if provision.tool:
        folders = passed or _include_folders(context, provision.tool)[-1]
        repair = fixed("python-headers-missing", problem, f"the headers in {folders[0]}")
        result += depending_on(provision.tool.path)
        return result + CheckResult((repair,), context.prepending("CPATH", *folders))

    hint = hints.install_from_system("headers", dotted(python.version[:2]))
    if provision.hint and not host.distribution_family():
        hint = provision.hint
    message = f"{problem} No other copy is here, and none was downloaded: {provision.failure}."
    missing = error("python-headers-missing", message, hint)
    result += broken_by(missing, "inductor-cpu")
    return result + broken_by(missing, "triton") if machine.gpus else result


def _include_folders(context: Context, header: Candidate) -> list[list[str]]:
    """Return the sets of folders to try. Debian's pyconfig.h needs the folder above its own too."""
    folder = os.path.dirname(header.path)
    alone, with_parent = [folder], [folder, os.path.dirname(folder)]
    if header.release:
        return [alone]
    is_debians_package = folder.startswith(tuple(context.downloader.store.roots))
    return [with_parent] if is_debians_package else [alone, with_parent]


def _serve(context: Context, folders: list[str]) -> bool:
    compiler = context.machine.c_compiler
    if compiler is None:
        return os.path.isfile(f"{folders[0]}/Python.h")
    flags = [f"-I{folder}" for folder in folders]
    source = _SOURCE.format(*context.machine.python.version)
    env = context.probe_env
    return not compilers.Build(context.runner, compiler, *flags, source=source, env=env).fault()


def _other_copies(context: Context) -> Iterator[str]:
    """Yield the machine's copies, and Debian's package if an earlier release has downloaded it."""
    python = context.machine.python
    for folder in host.header_folders(python, context.env, context.options.no_system):
        yield f"{folder}/Python.h"
    package = short_hash(f"libpython{python.abi}-dev")
    name = f"python-headers-{python.abi}-{context.machine.kind}-{package}"
    entry = context.downloader.store.find(name)
    if entry:
        yield f"{entry}/include/python{python.abi}/Python.h"
