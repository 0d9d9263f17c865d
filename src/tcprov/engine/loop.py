"""Detect the machine, and run the checks of `check_list` on it one after another."""

from __future__ import annotations

import importlib
from dataclasses import replace
from types import ModuleType

from tcprov import check_list, manifest, wording
from tcprov.check_list import Check
from tcprov.checks import failed_tests
from tcprov.checks.context import CheckResult, Context, Lifetime, unchecked
from tcprov.detect import gpus
from tcprov.detect.facts import FIRST_VARIABLE, Driver
from tcprov.detect.packages import DetectionTimedOut, find_machine
from tcprov.download.downloader import Downloader
from tcprov.download.recipe import Recipe
from tcprov.download.store import Store
from tcprov.model import Request
from tcprov.process.children import ProcessAborted, Runner
from tcprov.smoke.cuda_utils import CudaUtilsBuilds
from tcprov.smoke.torch_runs import TorchBuildProbe

from .quick_test import QuickTest


def first_context(request: Request, runner: Runner, driver: Driver) -> Context:
    known = manifest.load(request.options.manifest_path)
    torch_build = TorchBuildProbe(runner, {})
    if request.smoke_test != "quick":
        torch_build.start()
    variables = {FIRST_VARIABLE, *(rules.second.variable for rules in known.triton if rules.second)}
    machine = find_machine(
        runner, driver, gpus.to_serve(driver, request.options.arch), sorted(variables)
    )
    downloader = Downloader(request, Store.of(request), machine.python.prefix)
    probes = torch_build, CudaUtilsBuilds(runner)
    return Context(request, known, runner, downloader, machine, *probes)


def result_of_crash(subject: str, error: Exception) -> CheckResult:
    if isinstance(error, ProcessAborted):
        return unchecked(wording.aborted(str(error)), Lifetime.NONE)
    if isinstance(error, DetectionTimedOut):
        return failed_tests.timed_out("Listing the packages")
    return unchecked(wording.crashed(subject, error))


def run(checks: tuple[Check, ...], context: Context) -> Context:
    """Run each check on what the earlier ones found. One that crashes stops no other."""
    for check in check_list.for_this_system(checks):
        if context.so_far.ends_run:
            break
        try:
            result = getattr(_module_of(check), check.function.rpartition(".")[2])(context)
        except Exception as error:
            result = result_of_crash(f"{check.topic} ({check.function})", error)
        context = context.after(result + CheckResult(by_topic=((check.topic, result.findings),)))
    return context


def run_main_checks(context: Context) -> Context:
    """Run every check but the extras, with the quick smoke test if that is allowed and passes."""
    context = run(check_list.TARGETS + check_list.TRITON, context)
    quick_test = QuickTest(context) if context.request.smoke_test == "quick" else None
    context = run(check_list.BUILD_TOOLS, context)
    passed = quick_test and quick_test.result(context)
    if passed:
        context = replace(context.after(passed), took_quick_test=True)
    else:
        context = run(check_list.FULL_TEST, context)
    return run(check_list.AFTER_TEST, context)


def recipes() -> dict[str, Recipe]:
    """Return the tools that `install` and `download` offer: those in each check's RECIPES."""
    modules = map(_module_of, check_list.ALL)
    return {recipe.tool: recipe for module in modules for recipe in vars(module).get("RECIPES", ())}


def _module_of(check: Check) -> ModuleType:
    return importlib.import_module(f"tcprov.checks.{check.function.rpartition('.')[0]}")
