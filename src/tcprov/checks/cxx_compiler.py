"""A C++ compiler for Inductor: the one in use, another on the machine, or conda-forge's g++.

On the CPU every graph needs it. On a GPU only a graph with a CPU tensor does, so there it is
downloaded when the guard meets such a graph.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from tcprov.capabilities import BrokenCapability
from tcprov.detect import compilers, gpus
from tcprov.detect.facts import Torch
from tcprov.download.errors import DownloadError
from tcprov.download.store import short_hash
from tcprov.manifest import Tool
from tcprov.process.children import Runner
from tcprov.report import OptionError, error, fixed, warning
from tcprov.smoke import variables
from tcprov.smoke.torch_runs import TorchTest
from tcprov.wording import megabytes

from . import hints
from .context import CheckResult, Context, broken_by, depending_on
from .gxx import RECIPE

RECIPES = (RECIPE,)
PRECOMPILE_HEADERS = "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"
_SOURCE = """#include <omp.h>
#include <string>
#if __cplusplus > 201703L
#include <concepts>
#endif
std::string threads() { return std::to_string(omp_get_max_threads()); }
"""
# Every build reads CXX. Inductor's are known by this macro; the others keep their compiler.
_DISPATCH = """#!/bin/sh
case "$#: $*" in
  1:* | *C10_USING_CUSTOM_GENERATED_MACROS*) exec {ours} "$@" ;;
esac
exec {theirs} "$@"
"""


def check(context: Context) -> CheckResult:
    """A quick test, with the flags that this torch gives the compiler."""
    torch = context.machine.torch
    if not torch or context.is_broken("eager"):
        return CheckResult()
    result = CheckResult(depends_on=hints.program_signatures(context, _in_use(context)[0]))
    problem = _problem(context, torch)
    if problem:
        return result + _replace(context, torch, problem, may_download=not context.machine.gpus)
    return result + _with_compiler(context, torch, shlex.join(_in_use(context)))


def test_with_inductor(context: Context) -> CheckResult:
    """Inductor's own test, once the headers are there. A compiler that fails it gives way."""
    torch = context.machine.torch
    is_due = context.can_test and context.so_far.is_checked and not context.is_blocked
    if not torch or context.machine.gpus or not is_due:
        return CheckResult()
    return _proved(context, torch)


def for_a_graph(context: Context) -> CheckResult:
    """The guard has met a graph that needs the compiler, on a machine with a GPU."""
    torch = context.machine.torch
    if not torch or not context.machine.gpus or not context.request.needs_cpp:
        return CheckResult()
    awaited = tuple(fault for fault in context.so_far.broken if fault.can_be_fetched)
    problem = _problem(context, torch) if awaited else None
    if problem:
        return CheckResult(cured=awaited) + _replace(context, torch, problem, may_download=True)
    if context.is_broken("inductor-cpu") and not awaited:
        return CheckResult()
    return CheckResult(cured=awaited) + replace(_proved(context, torch), inductor_run=None)


def _named_in(environ: Mapping[str, str]) -> list[str]:
    """CXX may hold arguments, as in `ccache g++`."""
    named = environ.get("CXX", "g++")
    try:
        return shlex.split(named) or [named]
    except ValueError:
        return [named]


def _in_use(context: Context) -> list[str]:
    return _named_in(context.env)


def start_test(
    runner: Runner,
    torch: Torch,
    command: list[str] | None = None,
    env: variables.Changes | None = None,
) -> compilers.Build:
    flags = [f"-std={torch.cpp_standard}", "-fopenmp"]
    command = command or _named_in(runner.environ)
    return compilers.Build(runner, command, *flags, source=_SOURCE, suffix=".cpp", env=env)


def _fault(
    context: Context, torch: Torch, command: list[str], changes: variables.Changes | None = None
) -> str | None:
    env = {**context.probe_env, **(changes or {})}
    return start_test(context.runner, torch, command, env).fault()


def _problem(context: Context, torch: Torch) -> str | None:
    command = _in_use(context)
    if not compilers.on_path(command[0], context.env):
        what = (
            f"CXX names {command[0]!r}, which is not there"
            if "CXX" in context.env
            else "there is no g++"
        )
        return f"{_need(context)}, and {what}."
    fault = _fault(context, torch, command)
    if not fault:
        return None
    problem = f"{_need(context)}, and {shlex.join(command)} does not work ({fault})."
    culprit = variables.culprit(
        context.request.environ, lambda changes: not _fault(context, torch, command, changes)
    )
    return f"{problem} It works without {culprit}." if culprit else problem


def _need(context: Context) -> str:
    if context.machine.gpus:
        return "For a graph that holds a CPU tensor, Inductor needs a C++ compiler"
    return "On the CPU, Inductor needs a C++ compiler"


def _proved(context: Context, torch: Torch) -> CheckResult:
    on_cpu = replace(context.machine, gpus=())
    run = TorchTest(context.runner, on_cpu, "inductor", context.probe_env).result()
    if not run.failure or not run.failure.is_cpp_compilers:
        return CheckResult(inductor_run=run)
    problem = f"{_need(context)}, and the one in use fails on torch's code ({run.failure.cause})."
    passed_over = compilers.on_path(_in_use(context)[-1], context.env)
    return _replace(context, torch, problem, may_download=True, failed_inductor=passed_over or "")


def _on_machine(context: Context) -> Iterator[str]:
    python, no_system = context.machine.python, context.options.no_system
    folders = compilers.search_folders(python, context.env, no_system)
    return compilers.candidates(folders, compilers.CXX_PATTERNS)


def _replace(
    context: Context,
    torch: Torch,
    problem: str,
    may_download: bool,
    failed_inductor: str | None = None,
) -> CheckResult:
    """Where a compiler passed the quick test and `failed_inductor`, the next must pass both."""

    def adopted(compiler: str, name: str) -> CheckResult | None:
        is_planned = context.downloader.is_planned(Path(compiler))
        if not is_planned and _fault(context, torch, [compiler]):
            return None
        result = _use(context, compiler, problem, name) + _with_compiler(context, torch, compiler)
        if not is_planned:
            result += _linking_libcuda(context, compiler)
        if failed_inductor is None:
            return result
        env, on_cpu = context.after(result).probe_env, replace(context.machine, gpus=())
        run = TorchTest(context.runner, on_cpu, "inductor", env).result()
        return (
            None
            if run.failure and run.failure.is_cpp_compilers
            else result + CheckResult(inductor_run=run)
        )

    for compiler in _on_machine(context):
        is_skipped = failed_inductor and os.path.samefile(compiler, failed_inductor)
        result = None if is_skipped else adopted(compiler, compiler)
        if result:
            return result
    hint = hints.install_from_system("c++")
    try:
        tool = context.manifest.find(RECIPE.tool, context.machine.kind)
        name, size = RECIPE.name_of(tool), megabytes(tool.download_size)
        if not may_download and not context.downloader.find(RECIPE, tool):
            return _awaiting_a_graph(
                context, tool, f"{problem} {name} ({size}) will be downloaded if one comes."
            )
        hint += f"; or {hints.air_gap(tool, RECIPE.tool)}"
        path = context.downloader.install(RECIPE, tool)
        if context.downloader.is_planned(path):
            name += f" (a download of {size})"
        result = adopted(str(path), name)
        if result:
            return result
        fault = _fault(context, torch, [str(path)]) or "Inductor fails with it too"
        raise DownloadError(f"it does not work here ({fault})")
    except (DownloadError, OptionError) as failure:
        severity = warning if context.machine.gpus else error
        message = f"{problem} conda-forge's g++ cannot stand in: {failure}."
        # On a GPU the rest is proved, and must not expire with this.
        is_certain = not may_download
        return broken_by(
            severity("cxx-missing", message, hint), "inductor-cpu", is_certain=is_certain
        )


def _awaiting_a_graph(context: Context, tool: Tool, message: str) -> CheckResult:
    finding = warning("cxx-missing", message, "`tcprov install c++` downloads it now.")
    fault = BrokenCapability("inductor-cpu", finding, is_certain=True, can_be_fetched=True)
    places = depending_on(*context.downloader.path_of(RECIPE, tool), kind="exists")
    return CheckResult((finding,), broken=(fault,)) + places


def _use(context: Context, compiler: str, problem: str, name: str) -> CheckResult:
    former = _in_use(context)
    value = compiler
    if compilers.on_path(former[0], context.env):
        script = _DISPATCH.format(ours=shlex.quote(compiler), theirs=shlex.join(former))
        # Inductor chooses its flags by the compiler's name.
        program = "bin/clang++" if "clang" in os.path.basename(compiler) else "bin/g++"
        value = str(context.downloader.plain_store.script("inductor-cxx", program, script))
    repair = fixed("cxx-missing", problem, name)
    return CheckResult((repair,), {"CXX": value}) + depending_on(compiler, value)


def _linking_libcuda(context: Context, compiler: str) -> CheckResult:
    """AOTInductor links with -lcuda, and a compiler with its own sysroot looks only there."""
    library = context.machine.driver.library
    if (
        not library
        or not compilers.Build(context.runner, [compiler], "-lcuda", env=context.probe_env).fault()
    ):
        return CheckResult()
    target = gpus.lasting_name(library)
    try:
        folder = context.downloader.store.build(
            f"link-to-libcuda-{short_hash(target)}",
            lambda folder: (folder / "libcuda.so").symlink_to(target),
        )
    except DownloadError:
        return CheckResult()  # torch.compile itself does without
    env = context.prepending("LIBRARY_PATH", str(folder))
    return CheckResult(env=env) + depending_on(folder / "libcuda.so", kind="exists")


def _with_compiler(context: Context, torch: Torch, compiler: str) -> CheckResult:
    """What else follows from having a compiler."""
    result = CheckResult()
    if not context.machine.gpus and compilers.on_path(compiler, context.env):
        result = CheckResult(machine=replace(context.machine, c_compiler=compiler))
    if torch.runs_openssl:
        result += CheckResult(depends_on=hints.program_signatures(context, "openssl", "exists"))
    if torch.runs_openssl and not compilers.on_path("openssl", context.env):
        problem = "Inductor runs openssl to precompile its headers, and it is not on PATH."
        repair = fixed("openssl-missing", problem, f"{PRECOMPILE_HEADERS}=0")
        result += CheckResult((repair,), {PRECOMPILE_HEADERS: "0"})
    return result
