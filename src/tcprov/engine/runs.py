"""The kinds of run: the main checks, the extra ones, or all of them for a dry run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tcprov import check_list, log
from tcprov.checks.context import Context, broken_by
from tcprov.detect.facts import Driver
from tcprov.detect.gpus import find_driver
from tcprov.model import Plan, Request
from tcprov.process import scratch
from tcprov.process.children import Runner
from tcprov.report import OptionError
from tcprov.smoke.cuda_utils import CudaUtilsBuilds

from . import conclusion, loop


def with_driver(request: Request, work: Callable[[Runner, Driver], Plan]) -> Plan:
    """Detect the driver in a new scratch folder, and pass both to `work`.

    If that or the detection of the packages fails, the result is still a plan.
    """
    try:
        with scratch.runner_for(request) as runner:
            return work(runner, find_driver(runner))
    except OptionError:
        raise
    except scratch.NoScratch as error:
        result = broken_by(error.finding, "triton", "inductor-cpu")
    except Exception as error:
        result = loop.result_of_crash("the packages", error)
    return conclusion.plan_without_detection(result, request)


def toolchain(request: Request, runner: Runner, driver: Driver) -> Plan:
    """Run the main checks."""
    log.announce("Testing the compiler toolchain. Later runs will use the cached result.")
    first = loop.first_context(request, runner, driver)
    return conclusion.plan_of(_with_retry(loop.run_main_checks, first))


def extras(request: Request, runner: Runner, driver: Driver, main_plan: Plan) -> Plan:
    """Run the extra checks, and add their results to the plan of the main checks."""
    context = loop.run(check_list.TARGETS, loop.first_context(request, runner, driver))
    if context.so_far.ends_run:
        return main_plan
    context = replace(context, so_far=conclusion.as_check_result(main_plan))
    plan = conclusion.plan_of(_with_retry(partial(loop.run, check_list.EXTRAS), context))
    downloaded = main_plan.report.downloaded_bytes + plan.report.downloaded_bytes
    report = plan.report.replace(downloaded_bytes=downloaded)
    return replace(plan, report=report, rejects_workarounds=main_plan.rejects_workarounds)


def everything(request: Request, runner: Runner, driver: Driver) -> Context:
    """Run the main checks and the extra ones in one go, for a result that is not cached."""

    def run_all(context: Context) -> Context:
        return loop.run(check_list.EXTRAS, loop.run_main_checks(context))

    return _with_retry(run_all, loop.first_context(request, runner, driver))


def dry_run(request: Request, runner: Runner, driver: Driver) -> Plan:
    return conclusion.plan_of(everything(request, runner, driver))


def _with_retry(run_checks: Callable[[Context], Context], first: Context) -> Context:
    """Run the checks, and once more if `tcprov cache clean` removed a tool in the meantime."""
    try:
        context = run_checks(first)
        if first.downloader.store.has_lost_entries():
            context = run_checks(replace(first, cuda_utils_builds=CudaUtilsBuilds(first.runner)))
        return context
    finally:
        first.downloader.close()
