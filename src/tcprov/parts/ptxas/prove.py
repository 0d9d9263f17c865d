"""The smoke test for GPUs. A ptxas that it rejects gives way to the next."""

from __future__ import annotations

import os
from pathlib import Path

from tcprov.engine.job import Job
from tcprov.manifest import within
from tcprov.report import WRONG_RESULTS, Finding, error, info
from tcprov.smoke import error_text
from tcprov.smoke.failure import Failure
from tcprov.smoke.kernels import REQUIRED, KernelResults, KernelTest
from tcprov.smoke.torch_runs import TorchProbe
from tcprov.survey.facts import FIRST_VARIABLE, Gpu, Ptxas, these_gpus

from . import explain, fit
from .fit import Misfit, Verdict
from .obtain import Pick, PtxasRepair

_EMPTY_KERNEL = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry empty() { ret; }\n"
_SEE_OUTPUT = "`tcprov ensure --refresh -v` shows its whole output."


def inductor_fails(failure: Failure) -> Finding:
    return error("inductor-fails", f"torch.compile failed its test: {failure.cause}.", _SEE_OUTPUT)


def prove(job: Job, repair: PtxasRepair, torch: TorchProbe) -> None:
    if job.settings.smoke and job.store.planned:
        message = "No kernel was tried, since that needs repairs which only `tcprov ensure` makes."
        job.findings.append(info("smoke-skipped", message))
    while repair.is_complete and job.settings.smoke and not job.store.planned:
        if not _Round(job, repair, torch).run() or not repair.propose():
            return
    if repair.is_complete and not job.store.planned:
        assembles = all(_assembles(job, pick) for pick in repair.picks)
        job.proof = "assembled" if assembles else "none"


def _assembles(job: Job, pick: Pick) -> bool:
    source = Path(job.runner.scratch, "empty.ptx")
    source.write_text(_EMPTY_KERNEL)
    arguments = [(p.path, f"-arch={t}") for p in pick.binaries for t in pick.demand.slot.targets]
    return all(job.runner.run(*start, str(source), "-o", "empty.cubin").ok for start in arguments)


class _Round:
    """Tests every binary that is picked now, for every GPU behind it, side by side."""

    def __init__(self, job: Job, repair: PtxasRepair, torch: TorchProbe) -> None:
        self.job, self.repair, self.torch = job, repair, torch
        self.launches = job.can_launch
        self.is_over = False
        self.canaries = {
            advisory.canary: advisory
            for advisory in job.manifest.advisories
            if advisory.canary and within(repair.triton.release, *advisory.triton)
        }

    def run(self) -> bool:
        """Whether it is worth planning again with what this round has shown."""
        job = self.job
        job.proof = "none"
        takes_turns = any(gpu.is_exclusive for gpu in job.gpus)
        if job.packages.torch and not self.launches:
            self.torch.begin_build_check(job)
        compiling = self.torch.start(job, "inductor") if self.launches else None
        tests = []
        for pick in self.repair.picks:
            for ptxas in pick.binaries:
                for gpu in pick.demand.slot.gpus:
                    if takes_turns and job.runner.started:
                        job.runner.started[-1].result()
                    tests.append((pick, ptxas, gpu, self._start(pick, ptxas, gpu)))
        for pick, ptxas, gpu, test in tests:
            self._judge(pick, ptxas, gpu, test.results())
        if compiling and (self.is_over or self.repair.would_change()):
            self.torch.cancel()
        elif compiling:
            self._judge_inductor()
        if self.is_over or self.repair.would_change():
            return not self.is_over
        job.proof = "ran" if self.launches and job.gpus == job.visible_gpus else "compiled"
        return False

    def _start(self, pick: Pick, ptxas: Ptxas, gpu: Gpu) -> KernelTest:
        launches = self.launches and gpu.index is not None
        kernels = [*REQUIRED, *(self.canaries if launches else ()), "dot"]
        is_inductors = ptxas == pick.demand.slot.torch_copy
        env = {FIRST_VARIABLE: ptxas.path} if is_inductors else {}
        return KernelTest(self.job, gpu, kernels, env, launches)

    def _end(self, finding: Finding) -> None:
        if not self.is_over:
            self.job.findings.append(finding)
        self.is_over = True

    def _judge(self, pick: Pick, ptxas: Ptxas, gpu: Gpu, results: KernelResults) -> None:
        triton, demand, fatal = self.repair.triton, pick.demand, results.fatal
        for failure in results.failures.values():
            inconclusive = failure.inconclusive()
            if inconclusive:
                return self._end(inconclusive)
        if fatal:
            is_refused = fit.refused_by_triton(demand, ptxas)
            lacks_gpu = not demand.rules.knows_gpu(gpu.capability)
            if is_refused or (
                fatal.ptxas_could_cure and not self.repair.is_hopeless(demand, ptxas)
            ):
                return self._reject(pick, ptxas, fatal)
            if lacks_gpu or error_text.llvm_lacks_gpu(fatal.text):
                return self._end(self.repair.triton_too_old(demand))
            what = f"{triton} failed the {fatal.step} kernel for {these_gpus((gpu,))}"
            return self._end(error("smoke-failed", f"{what}: {fatal.cause}.", _SEE_OUTPUT))
        if results.used and os.path.realpath(results.used) != os.path.realpath(ptxas.path):
            rejection = Misfit("ptxas-ignored", f"{triton} passes over in favour of {results.used}")
            return pick.learn(ptxas, Verdict(rejection))
        pick.learn(ptxas, self._verdict(gpu, results))

    def _verdict(self, gpu: Gpu, results: KernelResults) -> Verdict:
        for name, advisory in self.canaries.items():
            wrong = results.failures[name].wrong_values if name in results.failures else 0
            if wrong:
                reason = (
                    f"gave {wrong} wrong values in a test on {these_gpus((gpu,))}: "
                    f"{advisory.summary} ({advisory.source})"
                )
                return Verdict(flaw=Misfit(WRONG_RESULTS, reason), canaries_ran=True)
        canaries_ran = all(name in results.passed for name in self.canaries)
        dot = results.failures.get("dot")
        if dot and dot.wrong_values:
            reason = f"gave {dot.cause} in tl.dot on {these_gpus((gpu,))}"
            return Verdict(None, Misfit(WRONG_RESULTS, reason), canaries_ran)
        if dot and dot.ptxas_could_cure:
            return Verdict(
                None, Misfit("dot-fails", f"fails on tl.dot ({dot.cause})"), canaries_ran
            )
        if dot:
            self.job.findings.append(
                explain.dot_fails(self.repair.triton.version, (gpu,), dot.cause)
            )
        return Verdict(canaries_ran=canaries_ran)

    def _reject(self, pick: Pick, ptxas: Ptxas, failure: Failure) -> None:
        rejection = Misfit("ptxas-rejected", f"failed the smoke test ({failure.cause})")
        pick.learn(ptxas, Verdict(rejection))

    def _judge_inductor(self) -> None:
        result, failure = self.torch.finish(self.job)
        if not failure:
            self.is_over = result.event("compile") is None  # the probe has said why
            return
        done = [event.get("gpu") for event in result.events if event["event"] == "compile"]
        gpu = next(gpu for gpu in self.job.visible_gpus if gpu.capability not in done)
        pick = next(pick for pick in self.repair.picks if gpu in pick.demand.slot.gpus)
        if failure.ptxas_could_cure and not failure.inconclusive():
            return self._reject(pick, pick.binaries[0], failure)
        self._end(failure.inconclusive() or inductor_fails(failure))
