"""A C compiler for Triton's launchers: its own choice, another on the machine, or zig."""

from __future__ import annotations

import shlex
from pathlib import Path

from tcprov.engine.job import Job
from tcprov.log import announce
from tcprov.parts.ptxas.explain import air_gap_hint
from tcprov.report import error
from tcprov.supply.errors import SupplyError
from tcprov.supply.store import short_hash
from tcprov.supply.tools import entry_name
from tcprov.survey import compilers, host
from tcprov.wording import megabytes

from .hints import install_command

# CC is the only way in, and every build reads it. So this passes the others on to their compiler.
_DISPATCH = """#!/bin/sh
case "$2: $* " in
  -O3:*" -shared "* | *" -I"*/triton/*) exec {ours} "$@" ;;
esac
{theirs}
exec {ours} "$@"
"""
_DEFAULT_CC = 'command -v cc >/dev/null && exec cc "$@"'


def repair(job: Job) -> str | None:
    """The compiler that Triton will use, if one is there to try other things with."""
    environ = job.settings.environ
    choice = compilers.tritons_choice(environ)
    fault = compilers.build_fault(job.runner, choice) if choice else None
    job.watch(choice and compilers.on_path(choice, environ))
    if choice and not fault:
        return choice
    if choice:
        named = f"CC names {choice!r}, which" if "CC" in environ else choice
        problem = f"Triton needs a C compiler, and {named} does not work ({fault})."
    else:
        cause = "CC is empty" if "CC" in environ else "there is no gcc or clang on PATH"
        problem = f"Triton needs a C compiler, and {cause}."
    folders = compilers.search_folders(job.packages.python, environ, job.settings.no_system)
    working = (c for c in compilers.candidates(folders) if not compilers.build_fault(job.runner, c))
    hint = install_command("c", host.distribution_family())
    try:
        compiler, remedy = (found, found) if (found := next(working, None)) else _zig(job)
        dispatcher = _dispatcher(job, compiler)
    except (SupplyError, ValueError) as failure:
        job.may_pass = True
        if job.manifest.releases("cc", job.machine):
            hint += f"; or {air_gap_hint(job.manifest.find('cc', job.machine))}"
        message = f"{problem} zig cc cannot stand in: {failure}."
        job.findings.append(error("compiler-missing", message, hint))
        return None
    job.watch(compiler, dispatcher)
    job.env["CC"] = str(dispatcher)
    job.fix("compiler-missing", problem, f"{remedy}, for Triton's builds only")
    return compiler if Path(compiler).exists() else None


def _zig(job: Job) -> tuple[str, str]:
    tool = job.manifest.find("cc", job.machine)
    if job.is_blocked and not job.store.find(entry_name(tool)):
        raise SupplyError("it is not downloaded while Triton cannot work anyway")
    path = job.supplier.install(tool)
    if not path.exists():
        return str(path), f"{tool} (a download of {megabytes(tool.download_size)})"
    job.watch(path.parent.parent / "zig")
    announce(f"Testing {tool}; its first build takes some seconds.")
    fault = compilers.build_fault(job.runner, str(path), env=job.repaired_env())
    if fault:
        raise SupplyError(f"it does not work here ({fault})")
    return str(path), str(tool)


def _dispatcher(job: Job, compiler: str) -> Path:
    former = job.settings.environ.get("CC", "").split()
    theirs = f'exec {shlex.join(former)} "$@"' if former else _DEFAULT_CC
    script = _DISPATCH.format(ours=shlex.quote(compiler), theirs=theirs)

    def fill(folder: Path) -> None:
        (folder / "bin").mkdir()
        (folder / "bin/cc").write_text(script, errors="surrogateescape")

    return job.store.build(f"triton-cc-{short_hash(script)}", fill) / "bin/cc"
