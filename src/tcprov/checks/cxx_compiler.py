"""Provide a C++ compiler for Inductor: the one in use, another here, or conda-forge's g++.

On the CPU every graph needs one. On a GPU only a graph with a CPU tensor does, so there the
download waits until the guard meets such a graph.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tcprov.capabilities import BrokenCapability
from tcprov.detect import compilers, gpus
from tcprov.detect.facts import Torch
from tcprov.download.errors import DownloadError
from tcprov.download.store import short_hash
from tcprov.manifest import Tool
from tcprov.process.children import Runner
from tcprov.report import error, fixed, warning
from tcprov.smoke import variables
from tcprov.smoke.torch_runs import TorchRun, TorchTest
from tcprov.wording import megabytes

from . import hints
from .context import CheckResult, Context, broken_by, depending_on
from .gxx import RECIPE
from .provide import Candidate, Provision, provide

RECIPES = (RECIPE,)
PRECOMPILE_HEADERS = "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"
_SOURCE = """#include <omp.h>
#include <string>
#if __cplusplus > 201703L
#include <concepts>
#endif
std::string threads() { return std::to_string(omp_get_max_threads()); }
"""
# Every build reads CXX. This script recognises Inductor's builds by a macro, and passes all others
# on to the user's own compiler.
_DISPATCH = """#!/bin/sh
case "$#: $*" in
  1:* | *C10_USING_CUSTOM_GENERATED_MACROS*) exec {ours} "$@" ;;
esac
exec {theirs} "$@"
"""


def check(context: Context) -> CheckResult:
    """Provide a compiler that builds a small file with the flags that this torch gives it."""
    torch = context.machine.torch
    if not torch or context.is_broken("eager"):
        return CheckResult()
    result = CheckResult(depends_on=hints.program_signatures(context, _in_use(context)[0]))
    return result + _provide(context, torch, may_download=not context.machine.gpus)


def test_with_inductor(context: Context) -> CheckResult:
    """On a machine with no GPU, run Inductor, and replace the compiler if it is at fault."""
    torch = context.machine.torch
    is_due = context.can_test and context.so_far.is_checked and not context.is_blocked
    if not torch or context.machine.gpus or not is_due:
        return CheckResult()
    return _tested_with_inductor(context, torch)


def for_a_graph(context: Context) -> CheckResult:
    """With a GPU, provide the compiler only once the guard has met a graph that needs it."""
    torch = context.machine.torch
    if not torch or not context.machine.gpus or not context.request.needs_cpp:
        return CheckResult()
    put_off = tuple(fault for fault in context.so_far.broken if fault.can_be_fetched)
    if put_off:
        return CheckResult(cured=put_off) + _provide(context, torch, may_download=True)
    if context.is_broken("inductor-cpu"):
        return CheckResult()
    return replace(_tested_with_inductor(context, torch), inductor_run=None)


def _named_in(environ: Mapping[str, str]) -> list[str]:
    """Return the command that CXX names. It may have several words, as in `ccache g++`."""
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


def _problem(context: Context, torch: Torch, fault: str | None) -> str:
    """Say why the compiler in use will not do. `fault` is None if there is no such program."""
    command = _in_use(context)
    if not fault and "CXX" in context.env:
        return f"{_need(context)}, and CXX names {command[0]!r}, which is not there."
    if not fault:
        return f"{_need(context)}, and there is no g++."
    problem = f"{_need(context)}, and {shlex.join(command)} does not work ({fault})."
    culprit = variables.culprit(
        context.request.environ, lambda changes: not _fault(context, torch, command, changes)
    )
    return f"{problem} It works without {culprit}." if culprit else problem


def _need(context: Context) -> str:
    if context.machine.gpus:
        return "For a graph that holds a CPU tensor, Inductor needs a C++ compiler"
    return "On the CPU, Inductor needs a C++ compiler"


def _on_machine(context: Context) -> Iterator[str]:
    folders = compilers.search_folders(
        context.machine.python, context.env, context.options.no_system
    )
    return compilers.candidates(folders, compilers.CXX_PATTERNS)


def _provide(context: Context, torch: Torch, may_download: bool) -> CheckResult:
    command = _in_use(context)
    in_use = shlex.join(command) if compilers.on_path(command[0], context.env) else None

    def test(compiler: Candidate) -> str | None:
        return _fault(context, torch, command if compiler.is_in_use else [compiler.path])

    provision = provide(
        context,
        RECIPE,
        test,
        in_use=in_use,
        on_machine=_on_machine(context),
        may_download=may_download,
    )
    if in_use and provision.is_in_use:
        return _with_compiler(context, torch, in_use)
    problem = _problem(context, torch, provision.fault_in_use)
    if provision.put_off:
        return _awaiting_a_graph(context, provision.put_off, problem)
    # On a GPU the rest of the toolchain has passed, and its plan must not expire with this fault.
    return _use_or_give_up(context, torch, provision, problem, is_certain=not may_download)


def _run_inductor(context: Context) -> TorchRun:
    on_cpu = replace(context.machine, gpus=())
    return TorchTest(context.runner, on_cpu, "inductor", context.probe_env).result()


def _tested_with_inductor(context: Context, torch: Torch) -> CheckResult:
    """Run Inductor on the CPU. If the compiler fails there, find one that passes both tests."""
    runs = [_run_inductor(context)]
    failure = runs[0].failure
    if not failure or not failure.is_cpp_compilers:
        return CheckResult(inductor_run=runs[0])
    problem = f"{_need(context)}, and the one in use fails on torch's code ({failure.cause})."

    def test(compiler: Candidate) -> str | None:
        fault = _fault(context, torch, [compiler.path])
        if fault:
            return fault
        runs.append(_run_inductor(context.after(_use(context, torch, compiler, problem))))
        failure = runs[-1].failure
        return "Inductor fails with it too" if failure and failure.is_cpp_compilers else None

    failed = compilers.on_path(_in_use(context)[-1], context.env)
    others = (c for c in _on_machine(context) if not failed or not os.path.samefile(c, failed))
    provision = provide(context, RECIPE, test, on_machine=others)
    result = _use_or_give_up(context, torch, provision, problem)
    has_run = provision.tool and not provision.tool.is_planned and not result.broken
    return result + CheckResult(inductor_run=runs[-1]) if has_run else result


def _use_or_give_up(
    context: Context, torch: Torch, provision: Provision, problem: str, is_certain: bool = False
) -> CheckResult:
    failure = provision.failure
    if provision.tool:
        try:
            return _use(context, torch, provision.tool, problem)
        except DownloadError as cannot_write:
            failure = str(cannot_write)
    severity = warning if context.machine.gpus else error
    message = f"{problem} conda-forge's g++ cannot stand in: {failure}."
    hint = hints.either(hints.install_from_system("c++"), provision.hint)
    return broken_by(severity("cxx-missing", message, hint), "inductor-cpu", is_certain=is_certain)


def _awaiting_a_graph(context: Context, release: Tool, problem: str) -> CheckResult:
    name, size = RECIPE.name_of(release), megabytes(release.download_size)
    message = f"{problem} {name} ({size}) will be downloaded if one comes."
    finding = warning("cxx-missing", message, "`tcprov install c++` downloads it now.")
    fault = BrokenCapability("inductor-cpu", finding, is_certain=True, can_be_fetched=True)
    places = depending_on(*context.downloader.path_of(RECIPE, release), kind="exists")
    return CheckResult((finding,), broken=(fault,)) + places


def _use(context: Context, torch: Torch, compiler: Candidate, problem: str) -> CheckResult:
    """Point CXX at this compiler. If the user has one too, their other builds keep it."""
    former, value = _in_use(context), compiler.path
    if compilers.on_path(former[0], context.env):
        script = _DISPATCH.format(ours=shlex.quote(compiler.path), theirs=shlex.join(former))
        # Inductor chooses its flags by the compiler's name.
        program = "bin/clang++" if "clang" in os.path.basename(compiler.path) else "bin/g++"
        value = str(context.downloader.plain_store.script("inductor-cxx", program, script))
    result = CheckResult((fixed("cxx-missing", problem, compiler.name),), {"CXX": value})
    result += depending_on(compiler.path, value) + _with_compiler(context, torch, compiler.path)
    return result if compiler.is_planned else result + _linking_libcuda(context, compiler.path)


def _linking_libcuda(context: Context, compiler: str) -> CheckResult:
    """Let this compiler find libcuda, which AOTInductor links with.

    A compiler that has its own sysroot does not look in the system's library folders.
    """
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
        return CheckResult()  # only AOTInductor needs it, and torch.compile works without
    env = context.prepending("LIBRARY_PATH", str(folder))
    return CheckResult(env=env) + depending_on(folder / "libcuda.so", kind="exists")


def _with_compiler(context: Context, torch: Torch, compiler: str) -> CheckResult:
    """Record the compiler for later checks, and work around a missing openssl."""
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
