"""The part itself: choose, test, and choose again where the smoke test rejects a ptxas."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from tcprov.parts import hints
from tcprov.parts.context import Context, Memory, Outcome, lost, noted, unchecked, watching
from tcprov.process.children import NoAnswer
from tcprov.report import WRONG_RESULTS, PtxasUse, error, fixed, info
from tcprov.smoke import variables
from tcprov.smoke.failure import Failure
from tcprov.smoke.kernels import REQUIRED, KernelResults, KernelTest
from tcprov.smoke.torch_runs import TorchRun, TorchTest
from tcprov.survey.facts import FIRST_VARIABLE, Gpu, Objection, Ptxas, PtxasTest, these_gpus
from tcprov.warm.parsing import dotted
from tcprov.wording import no_answer

from . import adapt, explain, fit, kernel_tests
from .obtain import Search

_EMPTY_KERNEL = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry empty() { ret; }\n"


def rule_out(context: Context) -> Outcome:
    """Before the compilers, so that none is downloaded for a Triton that no ptxas can serve."""
    triton = context.machine.serves_triton
    if not triton or not context.settings.smoke:
        return Outcome()
    search = Search(context, triton)
    if search.propose() or adapt.might_serve(search):
        return Outcome()
    outcome = _conclude(search)
    return outcome + Outcome(machine=replace(outcome.machine or context.machine, has_ptxas=False))


def check(context: Context) -> Outcome:
    triton = context.machine.serves_triton
    if not triton or not context.machine.has_ptxas:
        return Outcome()
    search = Search(context, triton)
    try:
        outcome = _prove(search)
    except NoAnswer as silence:
        outcome = unchecked(no_answer(str(silence)), Memory.NONE)  # the choice so far still holds
    outcome += _conclude(search)
    return _adapted(search, outcome) or outcome


def _adapted(search: Search, real: Outcome) -> Outcome | None:
    """Where every real ptxas has left something broken."""
    # An error that no ptxas has to do with, such as a bad variable, would only recur.
    problems = [loss.finding for loss in real.losses if loss.is_fatal or not loss.evidence]
    if not real.is_checked or not (problems or search.failing_dots):
        return None
    problem = (problems or search.failing_dots)[0]
    cure = adapt.adapted(search, problem, must_do_dot=not problems)
    if not cure:
        return None
    in_use = (ptxas.path for demand in search.demands.values() for ptxas in demand.slot.in_use)
    # A download that failed is soon tried again, unless this cure lacks nothing.
    memory = (
        search.outcome.memory if cure.losses else min(search.outcome.memory, Memory.CIRCUMSTANCES)
    )
    return cure + watching(*in_use) + Outcome(memory=memory, machine=real.machine)


def _prove(search: Search) -> Outcome:
    context, outcome = search.context, Outcome()
    while search.propose() and context.can_test:
        outcome = _quick_test(search) or _test(search)
        if not outcome.is_checked or outcome.losses or search.is_incurable:
            return replace(outcome, proof=None)
        if not search.would_change:
            return outcome
    if context.settings.smoke and context.supplier.has_promised:
        message = "No kernel was tried, since that needs repairs which only `tcprov ensure` makes."
        return noted(info("smoke-skipped", message))
    if search.is_complete and not context.supplier.has_promised and _assembles(search):
        return Outcome(proof="assembled")
    return Outcome()


def _assembles(search: Search) -> bool:
    runner = search.context.runner
    source = Path(runner.scratch, "empty.ptx")
    source.write_text(_EMPTY_KERNEL)
    return all(
        runner.run(ptxas.path, f"-arch={target}", str(source), "-o", "empty.cubin").ok
        for variable, binaries in search.chosen.items()
        for ptxas in binaries
        for target in search.demands[variable].slot.targets
    )


def _variables(search: Search, ptxas: Ptxas) -> dict[str, str]:
    env = {**search.context.probe_env, **search.env}
    if ptxas.origin == "torch" and FIRST_VARIABLE not in search.env:
        env[FIRST_VARIABLE] = ptxas.path  # as Inductor does
    return env


def _start(search: Search, ptxas: Ptxas, gpu: Gpu, changes: variables.Changes) -> KernelTest:
    return kernel_tests.start(search, gpu, {**_variables(search, ptxas), **changes})


def _pairs(search: Search) -> list[tuple[str, Ptxas, Gpu]]:
    """Every binary that is chosen now, with every GPU behind it."""
    return [
        (variable, ptxas, gpu)
        for variable, binaries in search.chosen.items()
        for ptxas in binaries
        for gpu in search.demands[variable].slot.gpus
    ]


def _quick_test(search: Search) -> Outcome | None:
    """It can only pass. Anything short of that is left to the full test."""
    context, pairs = search.context, _pairs(search)
    if not context.is_quick or search.env or any(d.tests for d in search.demands.values()):
        return None
    tests = [
        kernel_tests.start_quick(context.runner, context.settings, gpu, _variables(search, ptxas))
        for _, ptxas, gpu in pairs
    ]
    results = [test.results() for test in tests]
    if any(r.failures or not {*REQUIRED, "dot"} <= set(r.launched) for r in results):
        return None
    for (variable, ptxas, gpu), result in zip(pairs, results, strict=True):
        _judge(search, variable, ptxas, gpu, result)
    return None if search.would_change else Outcome(proof="ran", is_quick=True)


def _test(search: Search) -> Outcome:
    """The kernels and Inductor, side by side."""
    context, machine = search.context, search.context.machine
    context.runner.cancel_unclaimed()  # they may hold the GPU
    takes_turns = any(gpu.is_exclusive for gpu in machine.gpus)
    inductor = None
    if kernel_tests.wants_inductor(context):
        inductor = TorchTest(
            context.runner, machine, "inductor", {**context.probe_env, **search.env}
        )
        if takes_turns:
            inductor.result()
    tests = []
    for variable, ptxas, gpu in _pairs(search):
        tests.append((variable, ptxas, gpu, _start(search, ptxas, gpu, {})))
        if takes_turns:
            tests[-1][-1].results()
    has_run = all(test.results().launched for *_, test in tests)
    outcome = Outcome(proof="ran" if has_run else "compiled")
    for variable, ptxas, gpu, test in tests:
        if outcome.is_checked and not outcome.losses:
            outcome += _judge(search, variable, ptxas, gpu, test.results())
    is_over = not outcome.is_checked or bool(outcome.losses) or search.is_incurable
    if inductor and (is_over or search.would_change):
        inductor.cancel()
    elif inductor and not _rejects_ptxas(search, inductor.result()):
        outcome += Outcome(inductor_run=inductor.result())
    return outcome


def _judge(
    search: Search, variable: str, ptxas: Ptxas, gpu: Gpu, results: KernelResults
) -> Outcome:
    for failure in results.failures.values():
        inconclusive = hints.inconclusive(failure)
        if inconclusive:
            return inconclusive
    if results.fatal:
        return _judge_failure(search, variable, ptxas, gpu, results.fatal)
    if results.used and os.path.realpath(results.used) != os.path.realpath(ptxas.path):
        reason = f"{search.triton} passes over in favour of {results.used}"
        search.learn(variable, ptxas, PtxasTest(Objection("ptxas-ignored", reason)))
        return Outcome()
    search.learn(variable, ptxas, PtxasTest(None, _flaw(gpu, results)))
    outcome = kernel_tests.split_failure(gpu, results)
    dot = results.failures.get("dot")
    if dot and not dot.ptxas_could_cure:
        search.failing_dots.append(explain.dot_fails(search.triton.version, (gpu,), dot.cause))
        return outcome + noted(search.failing_dots[-1])
    return outcome


def _judge_failure(
    search: Search, variable: str, ptxas: Ptxas, gpu: Gpu, fatal: Failure
) -> Outcome:
    demand = search.demands[variable]
    is_curable = fatal.ptxas_could_cure and not search.triton_lacks_gpu(demand, ptxas)
    if fit.refused_by_triton(demand, ptxas) or is_curable:
        search.learn(variable, ptxas, _rejected_for(fatal))
        return Outcome()
    culprit = variables.culprit(
        search.context.settings.environ,
        lambda changes: not _start(search, ptxas, gpu, changes).results().fatal,
    )
    if not culprit and (not demand.rules.knows_gpu(gpu.capability) or fatal.llvm_lacks_gpu):
        search.give_up_on_triton(demand)
        return Outcome()
    what = f"{search.triton} failed the {fatal.step} kernel for {these_gpus((gpu,))}"
    failed = error(
        "smoke-failed", f"{what}: {fatal.cause}.", hints.unset(culprit) or hints.SEE_OUTPUT
    )
    return lost(failed, "triton", is_fatal=fatal.is_fatal, evidence=fatal.evidence)


def _flaw(gpu: Gpu, results: KernelResults) -> Objection | None:
    dot = results.failures.get("dot")
    if dot and dot.wrong_values:
        reason = f"gave {dot.cause} in tl.dot on {these_gpus((gpu,))}"
        return Objection(WRONG_RESULTS, reason, gives_wrong_results=True)
    if dot and dot.ptxas_could_cure:
        return Objection("dot-fails", f"fails on tl.dot ({dot.cause})")
    return None


def _rejected_for(failure: Failure) -> PtxasTest:
    reason = f"failed the smoke test ({failure.cause})"
    return PtxasTest(
        Objection("ptxas-rejected", reason, failure.wrong_values > 0, failure.is_fatal)
    )


def _rejects_ptxas(search: Search, run: TorchRun) -> bool:
    failure = run.failure
    if not failure or failure.step != "compile" or failure.is_inconclusive:
        return False
    if not failure.ptxas_could_cure:
        return False
    gpu = next(g for g in search.context.machine.visible_gpus if g.capability not in run.gpus_done)
    variable = next(name for name, demand in search.demands.items() if gpu in demand.slot.gpus)
    search.learn(variable, search.chosen[variable][0], _rejected_for(failure))
    return True


def _conclude(search: Search) -> Outcome:
    """What was chosen, and why."""
    tests = {variable: demand.tests for variable, demand in search.demands.items()}
    outcome = search.outcome + Outcome(machine=replace(search.context.machine, ptxas_tests=tests))
    uses = []
    for variable, demand in search.demands.items():
        binaries = search.chosen.get(variable, ())
        outcome += watching(*(ptxas.path for ptxas in (*demand.slot.in_use, *binaries)))
        if search.is_incurable:
            continue
        if variable in search.env:
            repair = fixed(*explain.problem(demand), explain.described(binaries[0]))
            outcome += Outcome((repair,), {variable: search.env[variable]})
        for ptxas in binaries:
            flaw = explain.remaining_flaw(demand, ptxas, search.all_releases)
            if not flaw.losses:
                search.failing_dots += flaw.findings
            outcome += flaw
            version = dotted(ptxas.version)
            uses += [PtxasUse(g.arch, version, ptxas.path, ptxas.origin) for g in demand.slot.gpus]
    outcome += Outcome(ptxas=tuple(uses))
    tag = "tcprov-ptxas-" + "-".join(sorted({use.version for use in uses}))
    return outcome + kernel_tests.separate_caches(search, tag) if outcome.env else outcome
