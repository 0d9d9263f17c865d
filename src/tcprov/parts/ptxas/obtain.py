"""Carry out the choice of ptxas for each of Triton's variables: keep, point, copy or download."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tcprov.engine.job import Job
from tcprov.manifest import Tool
from tcprov.plan import status
from tcprov.report import Finding, PtxasUse, error
from tcprov.smoke.kernels import REQUIRED, KernelTest
from tcprov.smoke.torch_runs import TorchProbe
from tcprov.supply.errors import SupplyError
from tcprov.supply.store import Store, file_hash, short_hash
from tcprov.survey import ptxas as survey
from tcprov.survey.facts import Ptxas, Triton
from tcprov.warm import disk, own_cache
from tcprov.warm.parsing import dotted

from . import choose, explain, fit
from .choose import Choice, Download, Keep, Use
from .fit import Demand, Misfit, Verdict

MAX_DOWNLOADS = 3


@dataclass
class Pick:
    """What one variable will resolve to. Two binaries: Inductor's, then plain Triton's."""

    demand: Demand
    binaries: tuple[Ptxas, ...] = ()
    is_changed: bool = False
    unavailable: tuple[Tool, SupplyError] | None = None

    def learn(self, ptxas: Ptxas, verdict: Verdict) -> None:
        """The worst verdict of all the GPUs behind this variable stands."""
        known = self.demand.verdict(ptxas)
        if known:
            ran = known.canaries_ran and verdict.canaries_ran
            verdict = Verdict(known.rejection or verdict.rejection, known.flaw or verdict.flaw, ran)
        verdicts = {**self.demand.verdicts, (ptxas.version, ptxas.size): verdict}
        self.demand = replace(self.demand, verdicts=verdicts)


def everywhere(job: Job) -> list[Ptxas]:
    cached = [str(entry / "bin/ptxas") for entry in job.store.entries("ptxas-*")]
    places = survey.places(job.runner, job.packages, cached, job.settings.no_system)
    if os.path.isabs(job.settings.ptxas or ""):
        places.insert(
            0, survey.Place(str(job.settings.ptxas), "option", _is_outside(job, job.settings.ptxas))
        )
    return survey.find_all(job.runner, places)


def _is_outside(job: Job, path: str | None) -> bool:
    python = job.packages.python
    return not any(Path(path or "").is_relative_to(at) for at in (python.prefix, *python.path))


class PtxasRepair:
    def __init__(self, job: Job, triton: Triton, torch_probe: TorchProbe) -> None:
        self.job, self.triton, self.torch_probe = job, triton, torch_probe
        self.rules = job.manifest.rules_for(triton.release)
        self.all_releases = job.manifest.releases("ptxas", job.machine)
        self.releases = list(self.all_releases)  # those still worth asking for
        self.downloads = 0
        self._rehearsals: dict[tuple[int, str], bool] = {}
        slots = survey.find_slots(job.runner, job.packages, triton, self.rules, job.gpus)
        self.picks = [
            Pick(
                Demand(
                    slot,
                    triton,
                    self.rules,
                    job.target_driver,
                    job.manifest.advisories,
                    job.settings.ptxas,
                    for_elsewhere=bool(job.settings.arch),
                    can_compile=job.settings.smoke,
                    can_run=job.settings.smoke
                    and job.can_launch
                    and all(gpu.index is not None for gpu in slot.gpus),
                )
            )
            for slot in slots
        ]

    @cached_property
    def found(self) -> list[Ptxas]:
        """Looked for only when what is in use will not do."""
        return everywhere(self.job)

    @property
    def is_complete(self) -> bool:
        return all(pick.binaries for pick in self.picks)

    def _choose(self, demand: Demand) -> Choice | None:
        if choose.choose_among(demand, [], [], allow_flaws=False) == Keep():
            return Keep()
        may_download = self.downloads < MAX_DOWNLOADS and not self._is_past_saving
        return choose.choose(demand, self.found, self.releases if may_download else [])

    @property
    def _is_past_saving(self) -> bool:
        """Once one variable cannot be served, nothing is downloaded for another."""
        return any(finding.code in explain.INCURABLE for finding in self.job.findings)

    def would_change(self) -> bool:
        """Whether what the smoke test has shown leads to another choice."""
        return any(not self._stands(pick) for pick in self.picks)

    def _stands(self, pick: Pick) -> bool:
        demand = pick.demand
        if any(fit.misfit(demand, ptxas) for ptxas in pick.binaries):
            return False
        if not any(fit.flaw(demand, ptxas) for ptxas in pick.binaries):
            return bool(pick.binaries)
        releases = self.releases if self.downloads < MAX_DOWNLOADS else []
        return choose.choose_among(demand, self.found, releases, allow_flaws=False) is None

    def propose(self) -> bool:
        """Put the best candidates in place; False where some variable has none."""
        # Those with no candidate come first, so that no download is made in vain.
        for pick in sorted(self.picks, key=lambda pick: self._choose(pick.demand) is not None):
            if not self._stands(pick):
                self.job.env.pop(pick.demand.slot.variable, None)
                pick.binaries, pick.is_changed = (), False
                failure = self._realise(pick)
                if failure and not self._is_past_saving:
                    self.job.findings.append(failure)
        return self.is_complete

    def _realise(self, pick: Pick) -> Finding | None:
        while choice := self._choose(pick.demand):
            demand, slot = pick.demand, pick.demand.slot
            candidate = choose.candidate_of(choice, demand)
            awaits_test = demand.can_compile and not isinstance(choice, Download)
            if not awaits_test and self.is_hopeless(demand, candidate):
                return self.triton_too_old(demand)
            if isinstance(choice, Download) and self._torch_cannot_run():
                code, problem = explain.problem(demand)
                return error(code, f"{problem} No other is downloaded until torch can run here.")
            if isinstance(choice, Keep):
                pick.binaries = slot.in_use
                return None
            ptxas = self._use(pick, choice) if isinstance(choice, Use) else self._get(pick, choice)
            if ptxas and not fit.misfit(pick.demand, ptxas):
                pick.binaries, pick.is_changed = (ptxas,), True
                self.job.env[slot.variable] = ptxas.path
                return None
        if pick.unavailable:
            return explain.unavailable(pick.demand, pick.unavailable[0], str(pick.unavailable[1]))
        return explain.incurable(pick.demand, self.found, self.job.manifest, self.all_releases)

    def _torch_cannot_run(self) -> bool:
        """Importing torch takes seconds, so it is asked only about GPUs newer than its CUDA."""
        torch = self.job.packages.torch
        if torch and torch.cuda:
            its_time = [tool for tool in self.all_releases if tool.version[:2] <= torch.cuda]
            known = {target for tool in its_time for target in tool.targets}
            if any(gpu.arch not in known for gpu in self.job.gpus):
                self.torch_probe.check_build(self.job)
        return status.eager_fails(self.job.findings)

    def is_hopeless(self, demand: Demand, candidate: fit.Candidate) -> bool:
        """For a GPU that the table does not vouch for: does Triton fail before it needs ptxas?"""
        version = dotted(candidate.version[:2])
        for gpu in demand.slot.gpus:
            key = (gpu.capability, version)
            if not self.rules.knows_gpu(gpu.capability) and key not in self._rehearsals:
                test = KernelTest(self.job, gpu, REQUIRED, rehearse=(demand.slot.variable, version))
                results = test.results()
                fails = results.fatal and not results.fatal.inconclusive()
                is_invalid = results.ptx and fit.is_invalid_ptx(results.ptx, self.all_releases)
                self._rehearsals[key] = bool(fails or is_invalid)
            if self._rehearsals.get(key):
                return True
        return False

    def triton_too_old(self, demand: Demand) -> Finding:
        return explain.triton_too_old(demand, self.job.manifest, self.all_releases)

    def _use(self, pick: Pick, choice: Use) -> Ptxas | None:
        ptxas = choice.ptxas
        self.job.watch(ptxas.path if not (choice.needs_copy and ptxas.is_outside) else None)
        return self._copy(pick, ptxas) if choice.needs_copy else ptxas

    def _copy(self, pick: Pick, ptxas: Ptxas) -> Ptxas | None:
        def fill(folder: Path) -> None:
            (folder / "bin").mkdir()
            shutil.copyfile(ptxas.path, folder / "bin/ptxas")

        store = self.job.store
        if "plain-paths" in self.rules.quirks and not all(map(disk.is_plain, store.roots)):
            spare = filter(disk.is_plain, own_cache.spare_folders(self.job.settings.environ))
            roots = [f"{folder}/{own_cache.LAYOUT}" for folder in spare]
            store = Store(
                [r for r in roots if not disk.folder_fault(r)][:1],
                store.only_planned,
                store.timeout,
            )
        content = file_hash(ptxas.path) if os.path.exists(ptxas.path) else ""
        name = f"ptxas-{dotted(ptxas.version)}-{self.job.machine}-copy-{short_hash(content)}"
        try:
            path = store.build(name, fill) / "bin/ptxas"
        except SupplyError as failure:
            self.job.may_pass = True
            pick.learn(ptxas, Verdict(Misfit("ptxas-broken", f"cannot be copied: {failure}")))
            return None
        return replace(ptxas, path=str(path), origin="cache", is_executable=True)

    def _get(self, pick: Pick, choice: Download) -> Ptxas | None:
        job, tool = self.job, choice.tool
        self.releases = [other for other in self.releases if other != tool]
        try:
            path = str(job.supplier.install(tool))
        except SupplyError as failure:
            job.may_pass = True
            pick.unavailable = pick.unavailable or (tool, failure)
            # A mirror or a folder that lacks this release may have another; a fault will recur.
            self.releases = self.releases if failure.is_absent else []
            return None
        self.downloads += 1
        # Its other patches would fare the same.
        self.releases = [other for other in self.releases if other.version[:2] != tool.version[:2]]
        if job.settings.dry_run:
            ptxas = Ptxas(path, "download", tool.version, tool.targets, tool.size)
        else:
            ptxas = survey.inspect(job.runner, path, "cache")
        if ptxas.fault:
            pick.unavailable = (tool, SupplyError(f"it was fetched, but {ptxas.fault}"))
            self.releases = []
            return None
        self.found.append(ptxas)
        return self._copy(pick, ptxas) if fit.unusable_in_place(pick.demand, ptxas) else ptxas

    def conclude(self) -> None:
        """Record what was chosen and why."""
        job, uses = self.job, []
        job.demands = [pick.demand for pick in self.picks]
        for pick in self.picks:
            demand, slot = pick.demand, pick.demand.slot
            job.watch(*(ptxas.path for ptxas in (*slot.in_use, *pick.binaries)))
            if self._is_past_saving:
                job.env.pop(slot.variable, None)
                continue
            if pick.is_changed:
                job.fix(*explain.problem(demand), explain.described(pick.binaries[0]))
            for ptxas in pick.binaries:
                job.findings += filter(
                    None, [explain.remaining_flaw(demand, ptxas, self.all_releases)]
                )
                version = dotted(ptxas.version)
                uses += [PtxasUse(gpu.arch, version, ptxas.path, ptxas.origin) for gpu in slot.gpus]
        job.ptxas = tuple(uses)
