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

from tcprov.manifest import Tool
from tcprov.process.children import Runner
from tcprov.report import OptionError, error, fixed, warning
from tcprov.smoke import variables
from tcprov.smoke.torch_runs import TorchTest
from tcprov.supply.errors import SupplyError
from tcprov.supply.store import short_hash
from tcprov.survey import compilers, gpus
from tcprov.survey.facts import Torch
from tcprov.warm.abilities import Loss
from tcprov.wording import megabytes

from . import hints
from .context import Context, Outcome, lost, watching
from .gxx import RECIPE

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


def check(context: Context) -> Outcome:
    """A quick test, with the flags that this torch gives the compiler."""
    torch = context.machine.torch
    if not torch or context.has_lost("eager"):
        return Outcome()
    outcome = Outcome(depends_on=hints.lookup_stamps(context, _in_use(context)[0]))
    problem = _problem(context, torch)
    if problem:
        return outcome + _replace(context, torch, problem, may_download=not context.machine.gpus)
    return outcome + _with_compiler(context, torch, shlex.join(_in_use(context)))


def prove_on_cpu(context: Context) -> Outcome:
    """Inductor's own test, once the headers are there. A compiler that fails it gives way."""
    torch = context.machine.torch
    is_due = context.can_test and context.so_far.is_checked and not context.is_blocked
    if not torch or context.machine.gpus or not is_due:
        return Outcome()
    return Outcome(proof="compiled", is_quick=True) if context.is_quick else _proved(context, torch)


def for_a_graph(context: Context) -> Outcome:
    """The guard has met a graph that needs the compiler, on a machine with a GPU."""
    torch = context.machine.torch
    if not torch or not context.machine.gpus or not context.settings.needs_cpp:
        return Outcome()
    awaited = tuple(loss for loss in context.so_far.losses if loss.can_be_fetched)
    problem = _problem(context, torch) if awaited else None
    if problem:
        return Outcome(cured=awaited) + _replace(context, torch, problem, may_download=True)
    if context.has_lost("inductor-cpu") and not awaited:
        return Outcome()
    return Outcome(cured=awaited) + replace(_proved(context, torch), inductor_run=None)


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
        context.settings.environ, lambda changes: not _fault(context, torch, command, changes)
    )
    return f"{problem} It works without {culprit}." if culprit else problem


def _need(context: Context) -> str:
    if context.machine.gpus:
        return "For a graph that holds a CPU tensor, Inductor needs a C++ compiler"
    return "On the CPU, Inductor needs a C++ compiler"


def _proved(context: Context, torch: Torch) -> Outcome:
    on_cpu = replace(context.machine, gpus=())
    run = TorchTest(context.runner, on_cpu, "inductor", context.probe_env).result()
    if not run.failure or not run.failure.is_cpp_compilers:
        return Outcome(inductor_run=run)
    problem = f"{_need(context)}, and the one in use fails on torch's code ({run.failure.cause})."
    passed_over = compilers.on_path(_in_use(context)[-1], context.env)
    return _replace(context, torch, problem, may_download=True, failed_inductor=passed_over or "")


def _on_machine(context: Context) -> Iterator[str]:
    python, no_system = context.machine.python, context.settings.no_system
    folders = compilers.search_folders(python, context.env, no_system)
    return compilers.candidates(folders, compilers.CXX_PATTERNS)


def _replace(
    context: Context,
    torch: Torch,
    problem: str,
    may_download: bool,
    failed_inductor: str | None = None,
) -> Outcome:
    """Where a compiler passed the quick test and `failed_inductor`, the next must pass both."""

    def adopted(compiler: str, name: str) -> Outcome | None:
        is_promise = context.supplier.is_promise(Path(compiler))
        if not is_promise and _fault(context, torch, [compiler]):
            return None
        outcome = _use(context, compiler, problem, name) + _with_compiler(context, torch, compiler)
        if not is_promise:
            outcome += _linking_libcuda(context, compiler)
        if failed_inductor is None:
            return outcome
        env, on_cpu = context.after(outcome).probe_env, replace(context.machine, gpus=())
        run = TorchTest(context.runner, on_cpu, "inductor", env).result()
        return (
            None
            if run.failure and run.failure.is_cpp_compilers
            else outcome + Outcome(inductor_run=run)
        )

    for compiler in _on_machine(context):
        is_skipped = failed_inductor and os.path.samefile(compiler, failed_inductor)
        outcome = None if is_skipped else adopted(compiler, compiler)
        if outcome:
            return outcome
    hint = hints.install_from_system("c++")
    try:
        tool = context.manifest.find(RECIPE.tool, context.machine.kind)
        name, size = RECIPE.name_of(tool), megabytes(tool.download_size)
        if not may_download and not context.supplier.find(RECIPE, tool):
            return _awaiting_a_graph(
                context, tool, f"{problem} {name} ({size}) will be downloaded if one comes."
            )
        hint += f"; or {hints.air_gap(tool, RECIPE.tool)}"
        path = context.supplier.install(RECIPE, tool)
        if context.supplier.is_promise(path):
            name += f" (a download of {size})"
        outcome = adopted(str(path), name)
        if outcome:
            return outcome
        fault = _fault(context, torch, [str(path)]) or "Inductor fails with it too"
        raise SupplyError(f"it does not work here ({fault})")
    except (SupplyError, OptionError) as failure:
        severity = warning if context.machine.gpus else error
        message = f"{problem} conda-forge's g++ cannot stand in: {failure}."
        # On a GPU the rest is proved, and must not expire with this.
        is_certain = not may_download
        return lost(severity("cxx-missing", message, hint), "inductor-cpu", is_certain=is_certain)


def _awaiting_a_graph(context: Context, tool: Tool, message: str) -> Outcome:
    finding = warning("cxx-missing", message, "`tcprov install c++` downloads it now.")
    loss = Loss("inductor-cpu", finding, is_certain=True, can_be_fetched=True)
    places = watching(*context.supplier.path_of(RECIPE, tool), kind="exists")
    return Outcome((finding,), losses=(loss,)) + places


def _use(context: Context, compiler: str, problem: str, name: str) -> Outcome:
    former = _in_use(context)
    value = compiler
    if compilers.on_path(former[0], context.env):
        script = _DISPATCH.format(ours=shlex.quote(compiler), theirs=shlex.join(former))
        # Inductor chooses its flags by the compiler's name.
        program = "bin/clang++" if "clang" in os.path.basename(compiler) else "bin/g++"
        value = str(context.supplier.plain_store.script("inductor-cxx", program, script))
    repair = fixed("cxx-missing", problem, name)
    return Outcome((repair,), {"CXX": value}) + watching(compiler, value)


def _linking_libcuda(context: Context, compiler: str) -> Outcome:
    """AOTInductor links with -lcuda, and a compiler with its own sysroot looks only there."""
    library = context.machine.driver.library
    if (
        not library
        or not compilers.Build(context.runner, [compiler], "-lcuda", env=context.probe_env).fault()
    ):
        return Outcome()
    target = gpus.lasting_name(library)
    try:
        folder = context.supplier.store.build(
            f"link-to-libcuda-{short_hash(target)}",
            lambda folder: (folder / "libcuda.so").symlink_to(target),
        )
    except SupplyError:
        return Outcome()  # torch.compile itself does without
    env = context.prepending("LIBRARY_PATH", str(folder))
    return Outcome(env=env) + watching(folder / "libcuda.so", kind="exists")


def _with_compiler(context: Context, torch: Torch, compiler: str) -> Outcome:
    """What else follows from having a compiler."""
    outcome = Outcome()
    if not context.machine.gpus and compilers.on_path(compiler, context.env):
        outcome = Outcome(machine=replace(context.machine, c_compiler=compiler))
    if torch.runs_openssl:
        outcome += Outcome(depends_on=hints.lookup_stamps(context, "openssl", "exists"))
    if torch.runs_openssl and not compilers.on_path("openssl", context.env):
        problem = "Inductor runs openssl to precompile its headers, and it is not on PATH."
        repair = fixed("openssl-missing", problem, f"{PRECOMPILE_HEADERS}=0")
        outcome += Outcome((repair,), {PRECOMPILE_HEADERS: "0"})
    return outcome
