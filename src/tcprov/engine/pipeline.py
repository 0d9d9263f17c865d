"""One cold run: survey, plan, supply, prove, report."""

from __future__ import annotations

import os
import time

from tcprov import manifest
from tcprov.frozen import FrozenDict
from tcprov.parts import (
    c_compiler,
    cxx_compiler,
    driver,
    fallback,
    folders,
    libcuda,
    nvcc,
    python_headers,
)
from tcprov.parts import triton_install as package_faults
from tcprov.parts.ptxas import prove
from tcprov.parts.ptxas.explain import INCURABLE
from tcprov.parts.ptxas.obtain import PtxasRepair
from tcprov.plan import status
from tcprov.process.children import Runner
from tcprov.report import Finding, Report, warning
from tcprov.smoke.torch_runs import TorchProbe
from tcprov.supply.store import Store
from tcprov.supply.tools import Supplier
from tcprov.survey import host
from tcprov.survey.facts import FIRST_VARIABLE, Driver
from tcprov.survey.packages import SurveyFailed, find_packages
from tcprov.warm import receipts
from tcprov.warm.abilities import Loss
from tcprov.warm.receipts import Receipt
from tcprov.warm.settings import Settings, package_folders

from . import dependencies
from .job import Job, crashed


def receipt_for(settings: Settings, runner: Runner, driver: Driver) -> Receipt:
    return check(settings, runner, driver)[0]


def check(settings: Settings, runner: Runner, driver: Driver) -> tuple[Receipt, Job | None]:
    known = manifest.load(settings.manifest_path)
    torch = TorchProbe(settings, runner)
    try:
        job = _survey(settings, known, runner, driver)
    except SurveyFailed as failure:
        code = "probe-timeout" if failure.timed_out else "check-crashed"
        message = f"{settings.interpreter} could not list its packages: {failure}."
        return stopped_by(warning(code, message), settings), None
    except Exception as failure:
        return stopped_by(crashed("the packages", failure), settings), None
    try:
        with job.checking("the toolchain"):
            _serve(job, torch)
        return _conclude(job, torch), job
    finally:
        job.supplier.close()


def _survey(settings: Settings, known: manifest.Manifest, runner: Runner, driver: Driver) -> Job:
    gpus = driver.wanted_gpus(driver, settings.arch)
    variables = {FIRST_VARIABLE, *(rules.second.variable for rules in known.triton if rules.second)}
    packages = find_packages(runner, [gpu.capability for gpu in gpus], sorted(variables))
    store = Store.of(settings)
    supplier = Supplier(settings, store, packages.python.prefix)
    job = Job(settings, known, runner, store, supplier, host.machine(), driver, packages, gpus)
    dependencies.watch_installs(job)
    return job


def _serve(job: Job, torch_probe: TorchProbe) -> None:
    torch, triton, settings = job.packages.torch, job.packages.triton, job.settings
    elsewhere = package_faults.other_platform(job.packages)
    if elsewhere:
        return job.findings.append(elsewhere)
    if not job.gpus and job.driver.timed_out:
        return job.findings.append(package_faults.timed_out("Asking the NVIDIA driver"))
    if not job.gpus:
        is_container = host.is_container(settings.environ)
        visible = settings.environ.get("CUDA_VISIBLE_DEVICES")
        job.findings.append(driver.why_no_gpu(job.driver, torch, is_container, visible))
    if job.packages.torch_error or not (torch or (triton and job.gpus)):
        return job.findings.append(package_faults.no_torch(job.packages, settings.interpreter))
    if torch and not torch.has_bytecode:
        job.findings.append(package_faults.no_bytecode(torch))
    if job.gpus:
        _settle_driver(job)
    if torch and not torch.cuda and not settings.arch:
        job.gpus = ()
    with job.checking("the cache folders"):
        folders.plan_folders(job)
    if job.gpus:
        _serve_gpus(job, torch_probe)
    else:
        cxx_compiler.check(job, torch_probe)
    if settings.nvcc:
        with job.checking("nvcc"):
            nvcc.repair(job)


def _settle_driver(job: Job) -> None:
    torch, triton = job.packages.torch, job.packages.triton
    rules = job.manifest.rules_for(triton.release) if triton else job.manifest.triton[-1]
    releases = job.manifest.releases("ptxas", job.machine)
    given = job.settings.driver_cuda
    job.target_driver, notes = driver.target_driver(
        given, job.driver, job.gpus, torch, rules, releases
    )
    job.findings += notes
    if torch:
        job.findings += package_faults.torch_faults(torch, job.gpus, job.target_driver)


def _serve_gpus(job: Job, torch_probe: TorchProbe) -> None:
    triton = job.packages.triton
    usable, too_old = driver.split_too_old(job.gpus)
    faults = [*too_old, *package_faults.triton_faults(job.packages, job.manifest)]
    job.findings += faults
    job.gpus = usable or job.gpus
    if not triton or status.blocks_inductor(faults) or status.is_inconclusive(faults):
        return
    ptxas = PtxasRepair(job, triton, torch_probe)
    with job.checking("ptxas"):
        ptxas.propose()
    with job.checking("the C compiler, the headers and libcuda"):
        cc = c_compiler.repair(job)
        python_headers.repair_python(job, cc)
        python_headers.check_cuda(job, triton, cc)
        libcuda.repair(job, triton, cc)
    with job.checking("the test kernels"):
        prove.prove(job, ptxas, torch_probe)
    ptxas.conclude()
    folders.separate_by_ptxas(job, ptxas.rules)


def _conclude(job: Job, torch_probe: TorchProbe) -> Receipt:
    torch = job.packages.torch
    has_eager = torch is not None and (torch.cuda is not None or not job.gpus)
    backend = "inductor" if torch else None
    with job.checking("torch"):
        if torch and not torch.other_platform:
            torch_probe.check_build(job)
        if status.status(job.findings, has_eager, False) == "fallback":
            backend = fallback.choose(job, torch_probe)
    findings = status.with_suspects_blamed(job.findings)
    outcome = status.status(findings, has_eager, bool(job.env))
    if backend == "inductor" and outcome in ("fallback", "unusable"):
        backend = "aot_eager"
    if outcome not in ("ready", "repaired"):
        dependencies.watch_cures(job)
    is_passing = job.may_pass or status.may_pass(findings)
    proof, moved = job.proof, job.supplier.downloaded_bytes
    report = Report(outcome, backend, proof, FrozenDict(job.env), job.ptxas, moved, findings)
    stamps = [(kind, path, state) for (kind, path), state in job.stamps.items()]
    lost = "triton" if job.gpus else "inductor-cpu"
    losses = [
        Loss(status.ABILITIES.get(f.code, lost), f) for f in findings if f.severity == "error"
    ]
    losses += [Loss("right-results", f) for f in findings if report.risks_wrong_results][:1]
    found = {"torch": torch, "triton": job.packages.triton}
    is_foreign = torch and torch.other_platform
    return Receipt(
        report,
        job.folders,
        stamps,
        _soon() if is_passing else None,
        job.runner.python,
        reach="everywhere" if report.works and not is_passing else "circumstances",
        losses=tuple(loss.replace(is_fatal=loss.finding.code in INCURABLE) for loss in losses),
        serves_gpu=bool(job.gpus),
        packages={n: os.path.dirname(p.folder) for n, p in found.items() if p and not is_foreign},
    )


def stopped_by(finding: Finding, settings: Settings) -> Receipt:
    """The result when not even the survey could be made."""
    has_torch = settings.python is not None or "torch" in package_folders()
    outcome = status.status([finding], has_torch, False)
    backend = ("eager" if outcome == "fallback" else "inductor") if has_torch else None
    report = Report(outcome, backend, findings=(finding,))
    return Receipt(report, expires=_soon(), python=settings.interpreter, reach="node")


def _soon() -> float:
    return time.time() + receipts.FAILURE_SECONDS
