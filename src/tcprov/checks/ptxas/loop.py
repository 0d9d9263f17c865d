"""The part itself: choose, test, and choose again where the smoke test rejects a ptxas."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from tcprov.checks import hints
from tcprov.checks.context import (
    NEEDS_FULL_TEST,
    CheckResult,
    Context,
    Lifetime,
    broken_by,
    depending_on,
    unchecked,
    with_findings,
)
from tcprov.detect.facts import FIRST_VARIABLE, Gpu, Ptxas, PtxasTest, RejectionReason, these_gpus
from tcprov.process.children import ProcessAborted
from tcprov.report import WRONG_RESULTS, PtxasUse, error, fixed, info
from tcprov.smoke import variables
from tcprov.smoke.failure import Failure
from tcprov.smoke.kernels import REQUIRED, KernelResults, KernelTest
from tcprov.smoke.torch_runs import TorchRun, TorchTest
from tcprov.versions import dotted
from tcprov.wording import aborted

from . import adapt, explain, fit, kernel_tests
from .search import Search

_EMPTY_KERNEL = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry empty() { ret; }\n"


def rule_out(context: Context) -> CheckResult:
    """Before the compilers, so that none is downloaded for a Triton that no ptxas can serve."""
    triton = context.machine.serves_triton
    if not triton or not context.request.runs_kernels:
        return CheckResult()
    search = Search(context, triton)
    if search.propose() or adapt.might_serve(search):
        return CheckResult()
    result = _conclude(search)
    return result + CheckResult(machine=replace(result.machine or context.machine, has_ptxas=False))


def check(context: Context) -> CheckResult:
    triton = context.machine.serves_triton
    if not triton or not context.machine.has_ptxas:
        return CheckResult()
    search = Search(context, triton)
    try:
        result = _prove(search)
    except ProcessAborted as silence:
        result = unchecked(aborted(str(silence)), Lifetime.NONE)  # the choice so far still holds
    result += _conclude(search)
    return _adapted(search, result) or result


def test_quickly(context: Context) -> CheckResult:
    """Run the test kernels without torch. Anything short of a clean pass needs the full test."""
    triton = context.machine.serves_triton
    if not triton:
        return CheckResult()
    search = Search(context, triton)
    if not all(map(search.can_keep, search.requirements)) or not search.propose():
        return NEEDS_FULL_TEST
    pairs = _pairs(search)
    tests = [
        kernel_tests.start_quick(context.runner, context.request, gpu, _variables(search, ptxas))
        for _, ptxas, gpu in pairs
    ]
    results = [test.results() for test in tests]
    if any(r.failures or not {*REQUIRED, "dot"} <= set(r.launched) for r in results):
        return NEEDS_FULL_TEST
    for (variable, ptxas, gpu), result in zip(pairs, results, strict=True):
        _judge(search, variable, ptxas, gpu, result)
    return NEEDS_FULL_TEST if search.would_change else CheckResult(proof="ran") + _conclude(search)


def _adapted(search: Search, real: CheckResult) -> CheckResult | None:
    """Where every real ptxas has left something broken."""
    # An error that no ptxas has to do with, such as a bad variable, would only recur.
    problems = [fault.finding for fault in real.broken if fault.is_fatal or not fault.evidence]
    if not real.is_checked or not (problems or search.failing_dots):
        return None
    problem = (problems or search.failing_dots)[0]
    cure = adapt.adapted(search, problem, must_do_dot=not problems)
    if not cure:
        return None
    in_use = (
        ptxas.path
        for requirement in search.requirements.values()
        for ptxas in requirement.slot.in_use
    )
    # A download that failed is soon tried again, unless this cure lacks nothing.
    lifetime = (
        search.result.lifetime
        if cure.broken
        else min(search.result.lifetime, Lifetime.SAME_SETTINGS)
    )
    return cure + depending_on(*in_use) + CheckResult(lifetime=lifetime, machine=real.machine)


def _prove(search: Search) -> CheckResult:
    context, result = search.context, CheckResult()
    while search.propose() and context.can_test:
        result = _test(search)
        if not result.is_checked or result.broken or search.is_incurable:
            return replace(result, proof=None)
        if not search.would_change:
            return result
    if context.request.runs_kernels and not context.tools_exist:
        message = "No kernel was tried, since that needs repairs which only `tcprov ensure` makes."
        return with_findings(info("smoke-skipped", message))
    if search.is_complete and context.tools_exist and _assembles(search):
        return CheckResult(proof="assembled")
    return CheckResult()


def _assembles(search: Search) -> bool:
    runner = search.context.runner
    source = Path(runner.scratch, "empty.ptx")
    source.write_text(_EMPTY_KERNEL)
    return all(
        runner.run(ptxas.path, f"-arch={target}", str(source), "-o", "empty.cubin").ok
        for variable, binaries in search.chosen.items()
        for ptxas in binaries
        for target in search.requirements[variable].slot.targets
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
        for gpu in search.requirements[variable].slot.gpus
    ]


def _test(search: Search) -> CheckResult:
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
    result = CheckResult(proof="ran" if has_run else "compiled")
    for variable, ptxas, gpu, test in tests:
        if result.is_checked and not result.broken:
            result += _judge(search, variable, ptxas, gpu, test.results())
    is_over = not result.is_checked or bool(result.broken) or search.is_incurable
    if inductor and (is_over or search.would_change):
        inductor.cancel()
    elif inductor and not _rejects_ptxas(search, inductor.result()):
        result += CheckResult(inductor_run=inductor.result())
    return result


def _judge(
    search: Search, variable: str, ptxas: Ptxas, gpu: Gpu, results: KernelResults
) -> CheckResult:
    for failure in results.failures.values():
        inconclusive = hints.inconclusive(failure)
        if inconclusive:
            return inconclusive
    if results.fatal:
        return _judge_failure(search, variable, ptxas, gpu, results.fatal)
    if results.used and os.path.realpath(results.used) != os.path.realpath(ptxas.path):
        reason = f"{search.triton} passes over in favour of {results.used}"
        search.learn(variable, ptxas, PtxasTest(RejectionReason("ptxas-ignored", reason)))
        return CheckResult()
    search.learn(variable, ptxas, PtxasTest(None, _reason_to_avoid(gpu, results)))
    result = kernel_tests.split_failure(gpu, results)
    dot = results.failures.get("dot")
    if dot and not dot.ptxas_could_cure:
        search.failing_dots.append(explain.dot_fails(search.triton.version, (gpu,), dot.cause))
        return result + with_findings(search.failing_dots[-1])
    return result


def _judge_failure(
    search: Search, variable: str, ptxas: Ptxas, gpu: Gpu, fatal: Failure
) -> CheckResult:
    requirement = search.requirements[variable]
    is_curable = fatal.ptxas_could_cure and not search.triton_lacks_gpu(requirement, ptxas)
    if fit.refused_by_triton(requirement, ptxas) or is_curable:
        search.learn(variable, ptxas, _rejected_for(fatal))
        return CheckResult()
    culprit = variables.culprit(
        search.context.request.environ,
        lambda changes: not _start(search, ptxas, gpu, changes).results().fatal,
    )
    if not culprit and (not requirement.rules.knows_gpu(gpu.capability) or fatal.llvm_lacks_gpu):
        search.give_up_on_triton(requirement)
        return CheckResult()
    what = f"{search.triton} failed the {fatal.step} kernel for {these_gpus((gpu,))}"
    failed = error(
        "smoke-failed", f"{what}: {fatal.cause}.", hints.unset(culprit) or hints.SEE_OUTPUT
    )
    return broken_by(failed, "triton", is_fatal=fatal.is_fatal, evidence=fatal.evidence)


def _reason_to_avoid(gpu: Gpu, results: KernelResults) -> RejectionReason | None:
    dot = results.failures.get("dot")
    if dot and dot.wrong_values:
        reason = f"gave {dot.cause} in tl.dot on {these_gpus((gpu,))}"
        return RejectionReason(WRONG_RESULTS, reason, gives_wrong_results=True)
    if dot and dot.ptxas_could_cure:
        return RejectionReason("dot-fails", f"fails on tl.dot ({dot.cause})")
    return None


def _rejected_for(failure: Failure) -> PtxasTest:
    reason = f"failed the smoke test ({failure.cause})"
    return PtxasTest(
        RejectionReason("ptxas-rejected", reason, failure.wrong_values > 0, failure.is_fatal)
    )


def _rejects_ptxas(search: Search, run: TorchRun) -> bool:
    failure = run.failure
    if not failure or failure.step != "compile" or failure.is_inconclusive:
        return False
    if not failure.ptxas_could_cure:
        return False
    gpu = next(g for g in search.context.machine.visible_gpus if g.capability not in run.gpus_done)
    variable = next(
        name for name, requirement in search.requirements.items() if gpu in requirement.slot.gpus
    )
    search.learn(variable, search.chosen[variable][0], _rejected_for(failure))
    return True


def _conclude(search: Search) -> CheckResult:
    """What was chosen, and why."""
    tests = {variable: requirement.tests for variable, requirement in search.requirements.items()}
    result = search.result + CheckResult(machine=replace(search.context.machine, ptxas_tests=tests))
    uses = []
    for variable, requirement in search.requirements.items():
        binaries = search.chosen.get(variable, ())
        result += depending_on(*(ptxas.path for ptxas in (*requirement.slot.in_use, *binaries)))
        if search.is_incurable:
            continue
        if variable in search.env:
            repair = fixed(*explain.problem(requirement), explain.described(binaries[0]))
            result += CheckResult((repair,), {variable: search.env[variable]})
        for ptxas in binaries:
            reason_to_avoid = explain.remaining_risk(requirement, ptxas, search.all_releases)
            if not reason_to_avoid.broken:
                search.failing_dots += reason_to_avoid.findings
            result += reason_to_avoid
            version = dotted(ptxas.version)
            uses += [
                PtxasUse(g.arch, version, ptxas.path, ptxas.origin) for g in requirement.slot.gpus
            ]
    result += CheckResult(ptxas=tuple(uses))
    tag = "tcprov-ptxas-" + "-".join(sorted({use.version for use in uses}))
    return result + kernel_tests.separate_caches(search, tag) if result.env else result
