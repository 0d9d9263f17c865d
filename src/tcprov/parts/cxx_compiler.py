"""With no GPU to serve: torch.compile on the CPU, which needs a C++ compiler and Python.h."""

from __future__ import annotations

from tcprov.engine.job import Job
from tcprov.parts.ptxas.prove import inductor_fails
from tcprov.report import error
from tcprov.smoke.torch_runs import TorchProbe
from tcprov.survey import compilers, host

from . import python_headers
from .hints import install_command


def check(job: Job, torch: TorchProbe) -> None:
    name = job.settings.environ.get("CXX", "g++")
    cxx = compilers.on_path(name.split()[-1], job.settings.environ)
    fault = compilers.cxx_fault(job.runner, cxx) if cxx else None
    job.watch(cxx)
    if fault or not cxx:
        what = f"{cxx} does not work ({fault})" if fault else f"there is no {name}"
        message = f"On the CPU, Inductor needs a C++ compiler, and {what}."
        hint = install_command("c++", host.distribution_family())
        return job.findings.append(error("cxx-missing", message, hint))
    python_headers.repair_python(job, cxx)
    if job.is_blocked or not job.settings.smoke or job.store.planned:
        return
    torch.start(job, "inductor")
    result, failure = torch.finish(job)
    if failure:
        job.findings.append(failure.inconclusive() or inductor_fails(failure))
    elif result.event("compile"):
        job.proof = "ran"
