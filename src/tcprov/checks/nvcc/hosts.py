"""Choose nvcc's host compiler: the default, another on the machine, or conda-forge's g++."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress

from tcprov.checks import gxx, hints, wrappers
from tcprov.checks.context import CheckResult, Context, depending_on, with_findings
from tcprov.detect import compilers
from tcprov.detect.facts import Toolkit
from tcprov.download.errors import DownloadError
from tcprov.report import OptionError, fixed, warning
from tcprov.versions import dotted

_SOURCE = "#include <string>\nstd::string text() { return {}; }\n"


class NoHostCompiler(Exception):
    pass


def _builds(context: Context, command: list[str], *flags: str) -> bool:
    torch = context.machine.torch
    standard = f"-std={torch.cpp_standard if torch else 'c++17'}"
    return not compilers.Build(
        context.runner,
        command,
        standard,
        *flags,
        source=_SOURCE,
        suffix=".cpp",
        env=context.probe_env,
    ).fault()


def candidates(context: Context) -> Iterator[str]:
    """Yield the working compilers. g++ is downloaded only once all the others have been refused."""
    on_machine = wrappers.compilers_on_machine(context, compilers.CXX_PATTERNS)
    yield from (compiler for compiler in on_machine if _builds(context, [compiler]))
    try:
        tool = context.manifest.find(gxx.RECIPE.tool, context.machine.kind)
        yield str(context.downloader.install(gxx.RECIPE, tool))
    except (DownloadError, OptionError) as failure:
        raise NoHostCompiler(f"conda-forge's g++ cannot be used instead: {failure}") from None


def hint(context: Context) -> str:
    tools = context.manifest.releases(gxx.RECIPE.tool, context.machine.kind)
    return hints.air_gap(tools[-1], gxx.RECIPE.tool) if tools else hints.install_from_system("c++")


def use(context: Context, nvcc: Toolkit, ccbin: str | None, working: str) -> CheckResult:
    """Set nvcc's host compiler, and set CXX too if it fails or torch would refuse it.

    Libraries link with CXX, and torch builds an extension's C++ files with it.
    """
    env, name = {}, f"nvcc {dotted(nvcc.version)}"
    if ccbin:
        flags = context.env.get("NVCC_APPEND_FLAGS", "")
        env["NVCC_APPEND_FLAGS"] = f"{flags} -ccbin {ccbin}".strip()
    in_use = compilers.command_in(context.env.get("CXX") or "c++")
    works = _builds(context, in_use)
    refusal = _torchs_refusal(context, nvcc, in_use[0]) if works else None
    result = CheckResult()
    if refusal or not works:
        accepted = _accepted_by_torch(context, nvcc, ccbin or working)
        if accepted or not works:
            env["CXX"] = accepted or ccbin or working
        else:
            message = f"torch will refuse to build an extension from setup.py: {refusal}"
            result = with_findings(warning("nvcc-host-compiler", message, hint(context)))
            result += hints.RETRY_SOON
    if not env:
        return result
    problem = f"The default C++ compiler is missing, or does not suit {name}."
    chosen = dict.fromkeys(filter(None, (ccbin, env.get("CXX"))))
    repair = fixed("nvcc-host-compiler", problem, " and ".join(chosen))
    return result + CheckResult((repair,), env) + depending_on(*chosen)


def _torchs_refusal(context: Context, nvcc: Toolkit, compiler: str) -> str | None:
    """Return why torch's own check refuses this compiler, or None, also if torch cannot say."""
    torch = context.machine.torch
    if not torch or not torch.cuda or not context.tools_exist:
        return None
    env = {**context.probe_env, "CUDA_HOME": nvcc.home}
    probe = context.runner.probe("try_extension_compiler", {"compiler": compiler}, env)
    refusal = (probe.result().event("compiler") or {}).get("refusal")
    return str(refusal) if refusal else None


def _accepted_by_torch(context: Context, nvcc: Toolkit, preferred: str) -> str | None:
    """Return a compiler for CXX. Inductor reads that variable too, and needs OpenMP."""
    with suppress(NoHostCompiler):
        for compiler in itertools.chain([preferred], candidates(context)):
            has_openmp = not context.machine.torch or _builds(context, [compiler], "-fopenmp")
            if (has_openmp or not context.tools_exist) and not _torchs_refusal(
                context, nvcc, compiler
            ):
                return compiler
    return None
