"""Run the checks for `doctor`, and add the CUDA versions in play, every ptxas and the caches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tcprov import system, wording
from tcprov.checks import nvcc, ptxas, workarounds
from tcprov.checks.context import Context
from tcprov.detect import toolkits
from tcprov.detect.facts import Machine, Ptxas, Slot, Toolkit
from tcprov.detect.folder_size import folder_size
from tcprov.detect.gpus import find_driver
from tcprov.engine import conclusion, gpu_gate, preflight, run_checks
from tcprov.environment import kernel_cache
from tcprov.environment.changes import for_process
from tcprov.model import Request
from tcprov.process import scratch
from tcprov.report import OptionError, Report
from tcprov.versions import dotted

from .lines import Line, driver_text, lines_for

_SECONDS_FOR_A_SIZE = 0.5


@dataclass(frozen=True)
class Diagnosis:
    report: Report
    packages: dict[str, str | None] = field(default_factory=dict)
    versions: list[dict[str, str | None]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    candidates: list[dict[str, object]] = field(default_factory=list)
    caches: list[dict[str, Any]] = field(default_factory=list)
    has_problem: bool = False
    slots: list[Slot] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)

    def details(self) -> dict[str, object]:
        names = ("packages", "versions", "notes", "candidates", "caches")
        return {name: getattr(self, name) for name in names}

    @property
    def has_something_to_repair(self) -> bool:
        has_errors = any(finding.severity == "error" for finding in self.report.findings)
        is_up_to_hook = any(mark == "hook" for line in self.lines for mark, _ in line.findings)
        lacks_repairs = self.report.status == "repaired" and not is_up_to_hook
        return has_errors or lacks_repairs or self.has_problem


def without_checks(report: Report) -> Diagnosis:
    return Diagnosis(report, lines=lines_for(None, report))


def diagnose(request: Request, add_findings: Callable[[Report], Report]) -> Diagnosis:
    """Run every check. `add_findings` adds what only the command knows to the report."""
    preflight.check(request)
    try:
        with scratch.runner_for(request) as runner:
            context = run_checks.everything(request, runner, find_driver(runner))
            return _diagnosis_of(context, add_findings)
    except OptionError:
        raise
    except Exception as error:
        return without_checks(add_findings(run_checks.plan_after_crash(error, request).report))


def _diagnosis_of(context: Context, add_findings: Callable[[Report], Report]) -> Diagnosis:
    request = context.request
    plan = for_process(conclusion.plan_of(context), request)
    if request.options.require_gpu:
        plan = gpu_gate.checked(plan, request)
    try:
        diagnosis = _describe(context, plan.report)
    except Exception as error:
        crash = wording.crashed("the CUDA versions", error)
        diagnosis = Diagnosis(plan.report.replace(findings=(*plan.report.findings, crash)))
    report = add_findings(diagnosis.report)
    lines = lines_for(context, report, diagnosis.slots)
    return replace(diagnosis, report=report, lines=lines, has_problem=plan.has_problem)


def _describe(context: Context, report: Report) -> Diagnosis:
    machine = context.machine
    found = toolkits.find_toolkits(context.runner, machine.python, context.options.no_system)
    review = ptxas.review(context)
    notes = (*workarounds.review(context), *review.advisories, *nvcc.review(context))
    return Diagnosis(
        report.replace(findings=(*report.findings, *notes)),
        {
            "python": dotted(machine.python.version),
            "torch": machine.torch.version if machine.torch else None,
            "triton": machine.triton.version if machine.triton else None,
        },
        _versions(machine, found, review.in_use),
        _harmless_differences(machine, found, review.in_use),
        review.candidates,
        [_describe_cache(cache, context, report) for cache in kernel_cache.CACHES],
        slots=review.slots,
    )


def _describe_cache(cache: kernel_cache.Cache, context: Context, report: Report) -> dict[str, Any]:
    """Say where the program would keep this cache, and how large it is."""
    environ = system.overlay(context.request.environ, report.env)
    folder = kernel_cache.folder_in_use(cache, environ, context.folders)
    size, is_complete = folder_size(folder, _SECONDS_FOR_A_SIZE) if folder else (0, True)
    return {
        "name": cache.name,
        "variable": cache.variable,
        "folder": folder,
        "bytes": size,
        "is_complete": is_complete,
    }


def _versions(
    machine: Machine, found: list[Toolkit], in_use: list[Ptxas]
) -> list[dict[str, str | None]]:
    runtime = machine.torch.cuda if machine.torch else None
    rows = (
        (
            "GPU",
            "; ".join(map(str, machine.gpus or machine.driver.gpus)),
            "the target that ptxas must know",
        ),
        (
            "driver",
            driver_text(machine),
            "what nvidia-smi prints: the newest CUDA major that can load",
        ),
        (
            "torch",
            f"CUDA {dotted(runtime)}" if runtime else None,
            "the runtime that torch brings for its own kernels",
        ),
        (
            "nvcc",
            ", ".join(dict.fromkeys(dotted(toolkit.version) for toolkit in found)),
            "builds C++ extensions; torch.compile never uses it",
        ),
        (
            "ptxas",
            ", ".join(dict.fromkeys(dotted(binary.version) for binary in in_use)),
            "what Triton now uses to assemble its kernels",
        ),
    )
    return [{"name": name, "version": text or None, "decides": role} for name, text, role in rows]


def _harmless_differences(machine: Machine, found: list[Toolkit], in_use: list[Ptxas]) -> list[str]:
    driver, runtime = machine.target_driver, machine.torch.cuda if machine.torch else None
    notes = []
    loaded = [("torch's CUDA", runtime), *(("ptxas", p.version[:2]) for p in in_use)]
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
