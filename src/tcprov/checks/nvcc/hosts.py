"""Choose nvcc's host compiler: the default, another on the machine, or conda-forge's g++."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from tcprov.checks import gxx, hints, wrappers
from tcprov.checks.context import CheckResult, Context, depending_on
from tcprov.detect import compilers
from tcprov.download.errors import DownloadError
from tcprov.report import OptionError, fixed

_SOURCE = "#include <string>\nstd::string text() { return {}; }\n"


class NoHostCompiler(Exception):
    pass


def _builds(context: Context, command: list[str]) -> bool:
    torch = context.machine.torch
    standard = f"-std={torch.cpp_standard if torch else 'c++17'}"
    return not compilers.Build(
        context.runner, command, standard, source=_SOURCE, suffix=".cpp", env=context.probe_env
    ).fault()


def candidates(context: Context) -> Iterator[str]:
    """Yield the working compilers. g++ is downloaded only once all the others have been refused."""
    on_machine = wrappers.compilers_on_machine(context, compilers.CXX_PATTERNS)
    yield from (compiler for compiler in on_machine if _builds(context, [compiler]))
    try:
        tool = context.manifest.find(gxx.RECIPE.tool, context.machine.kind)
        yield str(context.downloader.install(gxx.RECIPE, tool))
    except (DownloadError, OptionError) as failure:
        raise NoHostCompiler(f"conda-forge's g++ cannot stand in: {failure}") from None


def hint(context: Context) -> str:
    tools = context.manifest.releases(gxx.RECIPE.tool, context.machine.kind)
    return hints.air_gap(tools[-1], gxx.RECIPE.tool) if tools else hints.install_from_system("c++")


def use(context: Context, nvcc: str, ccbin: str | None, working: str) -> CheckResult:
    """Set nvcc's host compiler, and set CXX too if `c++` fails, since libraries link with it."""
    env = {}
    if ccbin:
        flags = context.env.get("NVCC_APPEND_FLAGS", "")
        env["NVCC_APPEND_FLAGS"] = f"{flags} -ccbin {ccbin}".strip()
    if not _builds(context, shlex.split(context.env.get("CXX") or "c++") or ["c++"]):
        env["CXX"] = ccbin or working
    if not env:
        return CheckResult()
    problem = f"The default C++ compiler is missing, or does not suit {nvcc}."
    repair = fixed("nvcc-host-compiler", problem, ccbin or working)
    return CheckResult((repair,), env) + depending_on(ccbin or working)
