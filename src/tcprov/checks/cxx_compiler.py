"""Provide a C++ compiler for Inductor: the one in use, another here, or conda-forge's g++.

On the CPU every graph needs one. On a GPU only a graph with a CPU tensor does, so there the
download waits until the guard meets such a graph.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from dataclasses import replace

from tcprov.detect import compilers, gpus
from tcprov.detect.facts import Torch
from tcprov.download.errors import DownloadError
from tcprov.download.store import short_hash
from tcprov.environment.default_folders import PRECOMPILE_HEADERS
from tcprov.faults import Fault
from tcprov.manifest import Tool
from tcprov.report import error, fixed, warning
from tcprov.smoke import variables
from tcprov.smoke.failure import Failure
from tcprov.smoke.torch_runs import TorchRun, TorchTest
from tcprov.wording import megabytes

from . import failed_tests, hints, wrappers
from .context import CheckResult, Context, broken_by, depending_on, noting
from .gxx import RECIPE
from .notes import Withdrawn
from .provide import Candidate, Provision, provide

RECIPES = (RECIPE,)
_SOURCE = """#include <omp.h>
#include <string>
#if __cplusplus > 201703L
#include <concepts>
#endif
std::string threads() { return std::to_string(omp_get_max_threads()); }
"""
_INDUCTORS_MACRO = "C10_USING_CUSTOM_GENERATED_MACROS"
# Every build reads CXX. This script recognises Inductor's builds by a macro, and passes all others
# on to the user's own compiler. A question such as --version must be answered by the compiler that
# will build, so it goes to Inductor's only if the process that asks has loaded torch.
_DISPATCH = """#!/bin/sh
case "$#: $*" in
  *{macro}*) exec {ours} "$@" ;;
  1:*) command -p grep -qs libtorch "/proc/$PPID/maps" && exec {ours} "$@" ;;
esac
exec {theirs} "$@"
"""


def check(context: Context) -> CheckResult:
    """Provide a compiler that builds a small file with the flags that this torch gives it."""
    torch = context.machine.torch
    if not torch or context.is_broken("eager"):
        return CheckResult()
    result = CheckResult(depends_on=hints.program_signatures(context, _in_use(context)[0]))
    if not context.machine.gpus:
        result += _building_cpp(context)
    return result + _provide(context, torch, may_download=not context.machine.gpus)


def test_with_inductor(context: Context) -> CheckResult:
    """On a machine with no GPU, run Inductor, and replace the compiler if it is at fault."""
    torch = context.machine.torch
    is_due = context.can_test and context.so_far.is_checked and not context.is_blocked
    if not torch or context.machine.gpus or not is_due:
        return CheckResult()
    return _tested_with_inductor(context, torch)


def for_a_graph(context: Context) -> CheckResult:
    """With a GPU, provide the compiler once a graph needs it, or once nvcc is wanted."""
    torch = context.machine.torch
    if not torch or not context.machine.gpus:
        return CheckResult()
    result = _building_cpp(context) if context.request.needs_cpp else CheckResult()
    put_off = tuple(fault for fault in context.so_far.faults if fault.can_be_fetched)
    if put_off and any(context.request.extras):
        return (
            result + noting(*map(Withdrawn, put_off)) + _provide(context, torch, may_download=True)
        )
    if not context.request.needs_cpp or context.is_broken("inductor-cpu"):
        return result
    return result + _tested_with_inductor(context.after(result), torch).without(TorchRun)


def _building_cpp(context: Context) -> CheckResult:
    """Have every call check that Inductor's folders can be named on a compiler's command line."""
    return noting(replace(context.folders, builds_cpp=True))


def _in_use(context: Context) -> list[str]:
    return compilers.command_in(context.env.get("CXX", "g++"))


def _fault(
    context: Context, torch: Torch, command: list[str], changes: variables.Changes | None = None
) -> str | None:
    env = {**context.probe_env, **(changes or {})}
    flags = [f"-std={torch.cpp_standard}", "-fopenmp"]
    return compilers.Build(
        context.runner, command, *flags, source=_SOURCE, suffix=".cpp", env=env
    ).fault()


def _problem(context: Context, torch: Torch, fault: str | None) -> str:
    """Say why the compiler in use will not do. `fault` is None if there is no such program."""
    command = _in_use(context)
    if not fault and "CXX" in context.env:
        return f"{_need(context)}, and CXX names {command[0]!r}, which is not there."
    if not fault:
        return f"{_need(context)}, and there is no g++."
    problem = f"{_need(context)}, and {shlex.join(command)} does not work ({fault})."
    culprit = variables.culprit_for_tool(
        context.request.environ, lambda changes: not _fault(context, torch, command, changes)
    )
    return f"{problem} It works without {culprit}." if culprit else problem


def _need(context: Context) -> str:
    if context.machine.gpus:
        return "For a graph that holds a CPU tensor, Inductor needs a C++ compiler"
    return "On the CPU, Inductor needs a C++ compiler"


def _provide(context: Context, torch: Torch, may_download: bool) -> CheckResult:
    command = _in_use(context)
    in_use = shlex.join(command) if compilers.on_path(command[0], context.env) else None

    def test(compiler: Candidate) -> str | None:
        return _fault(context, torch, command if compiler.is_in_use else [compiler.path])

    def on_machine() -> Iterator[str]:
        if in_use:
            yield from wrappers.without_loader_variables(
                context, command, lambda changes: not _fault(context, torch, command, changes)
            )
        yield from wrappers.compilers_on_machine(context, compilers.CXX_PATTERNS)

    provision = provide(
        context,
        RECIPE,
        test,
        in_use=in_use,
        on_machine=on_machine(),
        may_download=may_download,
    )
    if in_use and provision.is_in_use:
        return _with_compiler(context, torch, in_use)
    problem = _problem(context, torch, provision.fault_in_use)
    if provision.put_off:
        return _awaiting_a_graph(context, provision.put_off, problem)
    # On a GPU the rest of the toolchain has passed, and its plan must not expire with this fault.
    return _use_or_give_up(context, torch, provision, problem, is_certain=not may_download)


def _run_inductor(context: Context, changes: variables.Changes | None = None) -> TorchRun:
    on_cpu, env = replace(context.machine, gpus=()), {**context.probe_env, **(changes or {})}
    return TorchTest(context.runner, on_cpu, "inductor", env).result()


def _fails_in_build(run: TorchRun) -> bool:
    return bool(run.failure and run.failure.is_from_cpp_build)


def _tested_with_inductor(context: Context, torch: Torch) -> CheckResult:
    """Run Inductor on the CPU, and look for the cause if its C++ build fails.

    The compiler has built a plain file by now, so what Inductor gave it is suspected first.
    """
    run = _run_inductor(context)
    if not run.failure or not _fails_in_build(run):
        return noting(run)
    cure = _cure_for_command_line(context, torch)
    if cure:
        second_run = _run_inductor(context.after(cure))
        if not _fails_in_build(second_run):
            return cure + noting(second_run)
    culprit = variables.culprit(
        context.request.environ, lambda changes: not _run_inductor(context, changes).failure
    )
    known = run.failure.known_cause
    if not culprit and not (known and known.code == "path-unquoted"):
        cure = _another_for_inductor(context, torch, run.failure)
        if cure:
            return cure
    start = f"{shlex.join(_in_use(context))} builds a plain file, but Inductor's C++ build fails"
    return failed_tests.inductor_fails(context, run.failure, start, culprit)


def _cure_for_command_line(context: Context, torch: Torch) -> CheckResult | None:
    """Return a script for CXX if its words, or a library folder, could have been misread."""
    python, command = context.machine.python, _in_use(context)
    libraries = (f"{torch.folder}/lib", f"{python.base or python.prefix}/lib")
    with_spaces = [folder for folder in libraries if len(folder.split()) > 1]
    if with_spaces:
        problem = f"{with_spaces[0]} has a space, which Inductor passes unquoted to the compiler."
        repair = fixed("path-unquoted", problem, "a script for CXX that quotes the path")
    elif len(shlex.join(command).split()) > 1:
        problem = f"CXX has several words ({shlex.join(command)}), which this torch misreads."
        repair = fixed("cxx-command", problem, "a script that runs that command")
    else:
        return None
    script = wrappers.for_inductor(context, command, with_spaces)
    return CheckResult((repair,), {"CXX": script}) + depending_on(script)


def _another_for_inductor(context: Context, torch: Torch, failure: Failure) -> CheckResult | None:
    """Switch to a compiler with which Inductor's build succeeds, if one can be had."""
    problem = f"{_need(context)}, and the one in use fails on torch's code ({failure.cause})."
    runs = []

    def test(compiler: Candidate) -> str | None:
        fault = _fault(context, torch, [compiler.path])
        if fault:
            return fault
        runs.append(_run_inductor(context.after(_use(context, torch, compiler, problem))))
        return "Inductor fails with it too" if _fails_in_build(runs[-1]) else None

    failed = compilers.on_path(_in_use(context)[-1], context.env)
    on_machine = wrappers.compilers_on_machine(context, compilers.CXX_PATTERNS)
    others = (
        path
        for path in on_machine
        if not failed or os.path.realpath(path) != os.path.realpath(failed)
    )
    compiler = provide(context, RECIPE, test, on_machine=others).tool
    if not compiler:
        return None
    result = _use(context, torch, compiler, problem)
    return result if compiler.is_planned else result + noting(runs[-1])


def _use_or_give_up(
    context: Context, torch: Torch, provision: Provision, problem: str, is_certain: bool
) -> CheckResult:
    failure = provision.failure
    if provision.tool:
        try:
            return _use(context, torch, provision.tool, problem)
        except DownloadError as cannot_write:
            failure = str(cannot_write)
    severity = warning if context.machine.gpus else error
    message = f"{problem} conda-forge's g++ cannot be used instead: {failure}."
    hint = hints.either(hints.mend_compiler("c++", provision.fault_in_use), provision.hint)
    return broken_by(severity("cxx-missing", message, hint), "inductor-cpu", is_certain=is_certain)


def _awaiting_a_graph(context: Context, release: Tool, problem: str) -> CheckResult:
    name, size = RECIPE.name_of(release), megabytes(release.download_size)
    message = f"{problem} If such a graph comes, tcprov will try to download {name} ({size})."
    hint = "`tcprov install c++` downloads it now."
    if context.options.offline and not context.options.find_links:
        message = f"{problem} tcprov is offline, so it cannot download {name} for such a graph."
        hint = hints.either(hints.install_from_system("c++"), hints.air_gap(release, RECIPE.tool))
    finding = warning("cxx-missing", message, hint)
    fault = Fault("inductor-cpu", finding, is_certain=True, can_be_fetched=True)
    places = depending_on(*context.downloader.path_of(RECIPE, release), kind="exists")
    return CheckResult((finding,), faults=(fault,)) + places


def _use(context: Context, torch: Torch, compiler: Candidate, problem: str) -> CheckResult:
    """Point CXX at this compiler. If the user has one too, their other builds keep it."""
    former, value = _in_use(context), compiler.path
    if compilers.on_path(former[0], context.env):
        script = _DISPATCH.format(
            macro=_INDUCTORS_MACRO, ours=shlex.quote(compiler.path), theirs=shlex.join(former)
        )
        program = f"bin/{wrappers.cxx_name([compiler.path])}"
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
        or not compilers.Build(
            context.runner, [compiler], "-lcuda", f"-D{_INDUCTORS_MACRO}", env=context.probe_env
        ).fault()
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
