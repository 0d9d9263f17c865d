"""What `doctor` shows beside the report: the CUDA versions in play, and every ptxas."""

from __future__ import annotations

from dataclasses import dataclass, field

from tcprov import api
from tcprov.parts.ptxas import fit
from tcprov.parts.ptxas.obtain import everywhere
from tcprov.process import scratch
from tcprov.report import Report, info
from tcprov.survey import toolkits
from tcprov.survey.facts import Ptxas, Toolkit
from tcprov.survey.gpus import find_driver
from tcprov.warm import fingerprint
from tcprov.warm.parsing import dotted
from tcprov.warm.result import fit_to_process
from tcprov.warm.settings import Settings

from . import pipeline, preflight
from .job import Job


@dataclass
class Diagnosis:
    report: Report
    packages: dict[str, str | None] = field(default_factory=dict)
    versions: list[dict[str, str | None]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    candidates: list[dict[str, object]] = field(default_factory=list)

    @property
    def has_something_to_repair(self) -> bool:
        has_errors = any(finding.severity == "error" for finding in self.report.findings)
        return has_errors or self.report.status == "repaired" or self.report.risks_wrong_results


def diagnose(settings: Settings) -> Diagnosis:
    unserved = api.unserved(settings)
    if unserved:
        return Diagnosis(unserved)
    preflight.check(settings)
    try:
        with scratch.runner_for(settings) as runner:
            receipt, job = pipeline.check(settings, runner, find_driver(runner))
            diagnosis = Diagnosis(fit_to_process(receipt, settings, is_new=True).report)
            if job:
                _describe(job, diagnosis)
            return diagnosis
    except scratch.NoScratch as error:
        return Diagnosis(pipeline.stopped_by(error.finding, settings).report)


def _describe(job: Job, diagnosis: Diagnosis) -> None:
    packages, known = job.packages, len(job.findings)
    diagnosis.packages = {
        "python": dotted(packages.python.version),
        "torch": packages.torch.version if packages.torch else None,
        "triton": packages.triton.version if packages.triton else None,
    }
    with job.checking("the CUDA versions"):
        found = toolkits.find_toolkits(job.runner, packages.python, job.settings.no_system)
        diagnosis.versions = _versions(job, found)
        diagnosis.notes = _harmless_differences(job, found)
    with job.checking("the other copies of ptxas"):
        in_use = [ptxas for demand in job.demands for ptxas in demand.slot.in_use]
        distinct = {ptxas.path: ptxas for ptxas in [*everywhere(job), *in_use]}
        diagnosis.candidates = [_candidate(job, ptxas) for ptxas in distinct.values()]
        _add_advisories(job)
    report = diagnosis.report
    diagnosis.report = report.replace(findings=(*report.findings, *job.findings[known:]))


def _in_use(job: Job) -> list[Ptxas]:
    return [ptxas for demand in job.demands for ptxas in demand.slot.in_use if ptxas.version]


def _versions(job: Job, found: list[Toolkit]) -> list[dict[str, str | None]]:
    torch, driver = job.packages.torch, job.target_driver or job.driver.cuda
    own = fingerprint.kernel_driver() if driver == job.driver.cuda else None
    rows = (
        (
            "GPU",
            "; ".join(map(str, job.gpus or job.driver.gpus)),
            "the target that ptxas must know",
        ),
        (
            "driver",
            driver and f"CUDA {dotted(driver)}" + f" ({own})" * bool(own),
            "what nvidia-smi prints: the newest CUDA major that can load",
        ),
        (
            "torch",
            torch and torch.cuda and f"CUDA {dotted(torch.cuda)}",
            "the runtime that torch brings for its own kernels",
        ),
        (
            "nvcc",
            ", ".join(dict.fromkeys(dotted(toolkit.version) for toolkit in found)),
            "builds C++ extensions; torch.compile never uses it",
        ),
        (
            "ptxas",
            ", ".join(dict.fromkeys(dotted(ptxas.version) for ptxas in _in_use(job))),
            "what Triton now uses to assemble its kernels",
        ),
    )
    return [{"name": name, "version": text or None, "decides": role} for name, text, role in rows]


def _harmless_differences(job: Job, found: list[Toolkit]) -> list[str]:
    torch, driver = job.packages.torch, job.target_driver
    runtime = torch.cuda if torch else None
    notes = []
    loaded = [("torch's CUDA", runtime), *(("ptxas", p.version[:2]) for p in _in_use(job))]
    differing = [
        f"{name} {dotted(version)}"
        for name, version in dict.fromkeys(loaded)
        if version and driver and version != driver and version[0] <= driver[0]
    ]
    if differing:
        notes.append(
            f"The driver's CUDA {dotted(driver)} differs from {' and '.join(differing)}. "
            "That is harmless: only a newer major than the driver's fails."
        )
    if runtime and found and all(toolkit.version[:2] != runtime for toolkit in found):
        notes.append(
            "nvcc differs from torch's CUDA. That is harmless unless you build extensions."
        )
    return notes


def _candidate(job: Job, ptxas: Ptxas) -> dict[str, object]:
    reasons = [
        fit.misfit(demand, ptxas) or fit.flaw(demand, ptxas) or fit.unusable_in_place(demand, ptxas)
        for demand in job.demands
    ]
    against = "; ".join(dict.fromkeys(why.reason for why in reasons if why)) or ptxas.fault
    return {
        "path": ptxas.path,
        "origin": ptxas.origin,
        "version": dotted(ptxas.version) or None,
        "fits": not against if job.demands else None,
        "reason": against or ("fits" if job.demands else "is not needed here"),
    }


def _add_advisories(job: Job) -> None:
    for demand in job.demands:
        for use in job.ptxas:
            version = tuple(map(int, use.version.split(".")))
            if use.arch in (gpu.arch for gpu in demand.slot.gpus):
                for advisory in fit.advisories(demand, Ptxas(use.path, use.origin, version), False):
                    message = (
                        f"Reported for ptxas {use.version}, and not reproduced: "
                        f"{advisory.summary} ({advisory.source})."
                    )
                    if info("advisory", message) not in job.findings:
                        job.findings.append(info("advisory", message))
