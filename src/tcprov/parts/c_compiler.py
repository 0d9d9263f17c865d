"""A C compiler for Triton's launchers: its own choice, another on the machine, or zig."""

from __future__ import annotations

import re
import shlex
from dataclasses import replace
from pathlib import Path

from tcprov.log import announce
from tcprov.manifest import Artifact, Tool
from tcprov.report import OptionError, error, fixed
from tcprov.smoke import variables
from tcprov.supply.errors import SupplyError
from tcprov.supply.recipe import Recipe
from tcprov.supply.store import short_hash
from tcprov.survey import compilers
from tcprov.warm import program_folders
from tcprov.wording import megabytes

from . import hints
from .context import Context, Outcome, lost, watching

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


def _place_zigs_file(artifact: Artifact, path: str) -> str | None:
    inner = path.partition("/")[2]
    return None if _FOR_OTHER_SYSTEMS.match(inner) else inner


def _finish_zig(tool: Tool, folder: Path) -> None:
    (folder / "zig").chmod(0o755)
    (folder / "bin").mkdir()
    (folder / "bin/cc").write_text(_ZIG_CC)


RECIPE = Recipe("cc", "bin/cc", _place_zigs_file, _finish_zig, title="zig cc")


def check(context: Context) -> Outcome:
    if not context.machine.serves_triton:
        return Outcome()
    choice = compilers.tritons_choice(context.env)
    fault = compilers.build_fault(context.runner, choice) if choice else None
    outcome = watching(choice and compilers.on_path(choice, context.env))
    if choice and not fault:
        return outcome + Outcome(machine=replace(context.machine, c_compiler=choice))
    if choice:
        named = f"CC names {choice!r}, which" if "CC" in context.env else choice
        problem = f"Triton needs a C compiler, and {named} does not work ({fault})."
        culprit = variables.culprit(
            context.settings.environ,
            lambda changes: not compilers.build_fault(context.runner, choice, env=changes),
        )
        if culprit:
            problem += f" It works without {culprit}."
    else:
        cause = "CC is empty" if "CC" in context.env else "there is no gcc or clang on PATH"
        problem = f"Triton needs a C compiler, and {cause}."
    try:
        return outcome + _another(context, problem)
    except (SupplyError, OptionError) as failure:
        hint = hints.install_from_system("c")
        if context.manifest.releases("cc", context.machine.kind):
            hint += f"; or {hints.air_gap(context.manifest.find('cc', context.machine.kind), 'cc')}"
        message = f"{problem} zig cc cannot stand in: {failure}."
        return outcome + lost(error("compiler-missing", message, hint), "triton")


def _another(context: Context, problem: str) -> Outcome:
    python, runner = context.machine.python, context.runner
    folders = compilers.search_folders(python, context.env, context.settings.no_system)
    working = (c for c in compilers.candidates(folders) if not compilers.build_fault(runner, c))
    compiler = remedy = next(working, None)
    outcome = Outcome()
    if not compiler:
        compiler, remedy, outcome = _zig(context)
    dispatcher = _dispatcher(context, compiler)
    usable = compiler if Path(compiler).exists() else None
    return (
        outcome
        + watching(compiler, dispatcher)
        + Outcome(
            (fixed("compiler-missing", problem, f"{remedy}, for Triton's builds only"),),
            {"CC": str(dispatcher)},
            machine=replace(context.machine, c_compiler=usable),
        )
    )


def _zig(context: Context) -> tuple[str, str, Outcome]:
    """Its path, its name for a message, and what later probes need in order to use it."""
    tool, supplier = context.manifest.find("cc", context.machine.kind), context.supplier
    if context.is_blocked and not supplier.find(RECIPE, tool):
        raise SupplyError("it is not downloaded while Triton cannot work anyway")
    path, name = supplier.install(RECIPE, tool), RECIPE.name_of(tool)
    if not path.exists():
        return str(path), f"{name} (a download of {megabytes(tool.download_size)})", Outcome()
    # Probes have empty caches, but the stubs that zig builds now should serve the program too.
    kernels = program_folders.folder_of(
        program_folders.TRITON, {**context.env, **context.probe_env}
    )
    stubs = {"TCPROV_ZIG_CACHE": f"{supplier.lasting_or(kernels, context.runner.scratch)}/zig"}
    announce(f"Testing {name}; its first build takes some seconds.")
    fault = compilers.build_fault(context.runner, str(path), env={**context.probe_env, **stubs})
    if fault:
        raise SupplyError(f"it does not work here ({fault})")
    return str(path), name, watching(path.parent.parent / "zig") + Outcome(probe_env=stubs)


def _dispatcher(context: Context, compiler: str) -> Path:
    former = context.env.get("CC", "").split()
    theirs = f'exec {shlex.join(former)} "$@"' if former else _DEFAULT_CC
    script = _DISPATCH.format(ours=shlex.quote(compiler), theirs=theirs)

    def fill(folder: Path) -> None:
        (folder / "bin").mkdir()
        (folder / "bin/cc").write_text(script, errors="surrogateescape")

    name = f"triton-cc-{short_hash(script)}"
    return context.supplier.store.build(name, fill, hashed=["bin/cc"]) / "bin/cc"
