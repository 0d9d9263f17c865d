"""Survey the machine, then run parts on it, one after another."""

from __future__ import annotations

from tcprov import manifest, wording
from tcprov.checks import hints
from tcprov.checks.context import CheckResult, Context, Lifetime, unchecked
from tcprov.detect import gpus
from tcprov.detect.facts import FIRST_VARIABLE, Driver
from tcprov.detect.packages import DetectionTimedOut, find_machine
from tcprov.download.downloader import Downloader
from tcprov.download.store import Store
from tcprov.model import Request
from tcprov.process.children import ProcessAborted, Runner
from tcprov.smoke.cuda_utils import CudaUtilsBuilds
from tcprov.smoke.torch_runs import TorchBuildProbe

from .parts_list import Parts


def first_context(request: Request, runner: Runner, driver: Driver) -> Context:
    known = manifest.load(request.options.manifest_path)
    torch_build = TorchBuildProbe(runner, {})
    if not request.allows_quick_test:
        torch_build.start()
    variables = {FIRST_VARIABLE, *(rules.second.variable for rules in known.triton if rules.second)}
    machine = find_machine(
        runner, driver, gpus.to_serve(driver, request.options.arch), sorted(variables)
    )
    downloader = Downloader(request, Store.of(request), machine.python.prefix)
    return Context(
        request, known, runner, downloader, machine, torch_build, CudaUtilsBuilds(runner)
    )


def result_of_crash(subject: str, error: Exception) -> CheckResult:
    if isinstance(error, ProcessAborted):
        return unchecked(wording.aborted(str(error)), Lifetime.NONE)
    if isinstance(error, DetectionTimedOut):
        return hints.timed_out("Listing the packages")
    return unchecked(wording.crashed(subject, error))


def run(parts: Parts, context: Context) -> Context:
    """A part that crashes is a result too, and the others go on."""
    for subject, part in parts:
        if context.so_far.ends_run:
            break
        try:
            result = part(context)
        except Exception as error:
            result = result_of_crash(subject, error)
        context = context.after(result)
    return context
