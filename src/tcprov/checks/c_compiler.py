"""A C compiler for Triton's launchers: its own choice, another on the machine, or zig."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tcprov.detect import compilers
from tcprov.download.errors import DownloadError
from tcprov.download.recipe import Recipe
from tcprov.environment import program_folders
from tcprov.log import announce
from tcprov.manifest import Artifact, Tool
from tcprov.report import OptionError, error, fixed
from tcprov.smoke import variables
from tcprov.wording import megabytes

from . import hints
from .context import CheckResult, Context, broken_by, depending_on

# CC is the only way in, and every build reads it. So this passes the others on to their compiler.
_DISPATCH = """#!/bin/sh
case "$2: $* " in
  -O3:*" -shared "* | *" -I"*/triton/*) exec {ours} "$@" ;;
esac
{theirs}
exec {ours} "$@"
"""
_DEFAULT_CC = 'command -v cc >/dev/null && exec cc "$@"'
# zig builds libc stubs on first use, and must be able to keep them somewhere.
_ZIG_CC = """#!/bin/sh
ZIG_GLOBAL_CACHE_DIR=${TRITON_CACHE_DIR:-${TRITON_HOME:-$HOME}/.triton/cache}/zig
ZIG_GLOBAL_CACHE_DIR=${TCPROV_ZIG_CACHE:-$ZIG_GLOBAL_CACHE_DIR}
export ZIG_GLOBAL_CACHE_DIR ZIG_LOCAL_CACHE_DIR="$ZIG_GLOBAL_CACHE_DIR"
exec "${0%/*}/../zig" cc "$@"
"""
_FOR_OTHER_SYSTEMS = re.compile(
    r"lib/(libtsan|docs|libc/(include/[^/]*)?(mingw|windows|darwin|bsd|wasi|freebsd|netbsd|openbsd))"
)

_Judge = Callable[[Context, str, variables.Changes], str | None]  # says why a compiler fails


def _place_zigs_file(artifact: Artifact, path: str) -> str | None:
    inner = path.partition("/")[2]
    return None if _FOR_OTHER_SYSTEMS.match(inner) else inner


def _finish_zig(tool: Tool, folder: Path) -> None:
    (folder / "zig").chmod(0o755)
    (folder / "bin").mkdir()
    (folder / "bin/cc").write_text(_ZIG_CC)


RECIPE = Recipe("cc", "bin/cc", _place_zigs_file, _finish_zig, title="zig cc")
RECIPES = (RECIPE,)


def check(context: Context) -> CheckResult:
    """A compiler that builds something, with which the headers and libcuda can then be judged."""
    if not context.machine.serves_triton:
        return CheckResult()
    choice = compilers.tritons_choice(context.env)
    result = CheckResult(
        depends_on=hints.program_signatures(context, context.env.get("CC") or "gcc")
    )
    result += depending_on(choice and compilers.on_path(choice, context.env))
    result += depending_on("/usr/include/stdlib.h", kind="exists")
    if not choice:
        cause = "CC is empty" if "CC" in context.env else "there is no gcc or clang on PATH"
        return result + _replace(context, f"Triton needs a C compiler, and {cause}.", _simple_fault)
    if _simple_fault(context, choice, {}):
        return result + _replace(context, _problem(context, choice, _simple_fault), _simple_fault)
    return result + CheckResult(machine=replace(context.machine, c_compiler=choice))


def test_with_triton(context: Context) -> CheckResult:
    """With the headers in place, it must build Triton's own helper, or give way to the next."""
    compiler = context.machine.c_compiler
    if not context.machine.serves_triton or not compiler or not context.tools_exist:
        return CheckResult()
    build = context.cuda_utils()
    if not build.compiling or build.lacks("cuda.h") or build.lacks("Python.h"):
        return CheckResult()  # a header that is still missing has its own finding
    inconclusive = hints.inconclusive(build.compiling)
    if inconclusive or not build.blames_compiler:
        return inconclusive or CheckResult()  # a fault of Triton's own shows in the test kernels
    return _replace(context, _problem(context, compiler, _cuda_utils_fault), _cuda_utils_fault)


def _simple_fault(context: Context, compiler: str, changes: variables.Changes) -> str | None:
    return compilers.Build(context.runner, compiler, env={**context.probe_env, **changes}).fault()


def _cuda_utils_fault(context: Context, compiler: str, changes: variables.Changes) -> str | None:
    env = {**context.probe_env, "CC": compiler, **changes}
    failure = context.cuda_utils_builds.build(env, with_driver=False).compiling
    return failure.cause if failure else None


def _problem(context: Context, compiler: str, fault_of: _Judge) -> str:
    is_named = context.request.environ.get("CC") == compiler
    named = f"CC names {compiler!r}, which" if is_named else compiler
    fault = fault_of(context, compiler, {})
    problem = f"Triton needs a C compiler, and {named} does not work ({fault})."
    culprit = variables.culprit(
        context.request.environ, lambda changes: not fault_of(context, compiler, changes)
    )
    return f"{problem} It works without {culprit}." if culprit else problem


def _candidates(context: Context) -> list[str]:
    """Those on the machine, then the gcc of any tool that is in the cache."""
    machine = context.machine
    folders = compilers.search_folders(machine.python, context.env, context.options.no_system)
    cached = context.downloader.plain_store.programs(f"*-{machine.kind}-*", "bin/gcc")
    return [*compilers.candidates(folders), *map(str, cached)]


def _replace(context: Context, problem: str, fault_of: _Judge) -> CheckResult:
    try:
        compiler = remedy = next(
            (c for c in _candidates(context) if not fault_of(context, c, {})), None
        )
        result = CheckResult()
        if not compiler:
            compiler, remedy, result = _zig(context, fault_of)
        dispatcher = _dispatcher(context, compiler)
    except (DownloadError, OptionError) as failure:
        hint = hints.install_from_system("c")
        if context.manifest.releases("cc", context.machine.kind):
            hint += f"; or {hints.air_gap(context.manifest.find('cc', context.machine.kind), 'cc')}"
        message = f"{problem} zig cc cannot stand in: {failure}."
        return broken_by(error("compiler-missing", message, hint), "triton")
    repair = fixed("compiler-missing", problem, f"{remedy}, for Triton's builds only")
    usable = None if not context.tools_exist else compiler
    machine = replace(context.machine, c_compiler=usable)
    result += depending_on(compiler, dispatcher)
    return result + CheckResult((repair,), {"CC": str(dispatcher)}, machine=machine)


def _zig(context: Context, fault_of: _Judge) -> tuple[str, str, CheckResult]:
    """Its path, its name for a message, and what later probes need in order to use it."""
    tool, downloader = context.manifest.find("cc", context.machine.kind), context.downloader
    if context.is_blocked and not downloader.find(RECIPE, tool):
        raise DownloadError("it is not downloaded while Triton cannot work anyway")
    path, name = downloader.install(RECIPE, tool), RECIPE.name_of(tool)
    if downloader.is_planned(path):
        return str(path), f"{name} (a download of {megabytes(tool.download_size)})", CheckResult()
    # Probes have empty caches, but the stubs that zig builds now should serve the program too.
    moved = {**context.env, **context.probe_env}
    kernels = program_folders.folder_of(program_folders.TRITON, moved, context.folders)
    stubs = {"TCPROV_ZIG_CACHE": f"{downloader.lasting_or(kernels, context.runner.scratch)}/zig"}
    announce(f"Testing {name}; its first build takes some seconds.")
    fault = fault_of(context, str(path), stubs)
    if fault:
        raise DownloadError(f"it does not work here ({fault})")
    return str(path), name, depending_on(path.parent.parent / "zig") + CheckResult(probe_env=stubs)


def _dispatcher(context: Context, compiler: str) -> Path:
    former = context.request.environ.get("CC", "").split()
    theirs = f'exec {shlex.join(former)} "$@"' if former else _DEFAULT_CC
    script = _DISPATCH.format(ours=shlex.quote(compiler), theirs=theirs)
    return context.downloader.store.script("triton-cc", "bin/cc", script)
