"""One check of the machine, in a scratch folder of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tcprov import log
from tcprov.checks.context import Context, broken_by
from tcprov.detect.facts import Driver
from tcprov.detect.gpus import find_driver
from tcprov.model import Plan, Request
from tcprov.process import scratch
from tcprov.process.children import Runner
from tcprov.report import OptionError
from tcprov.smoke.cuda_utils import CudaUtilsBuilds

from . import conclusion, head_start, loop, parts_list


def with_driver(request: Request, work: Callable[[Runner, Driver], Plan]) -> Plan:
    """Even a survey that cannot be made ends in a receipt."""
    try:
        with scratch.runner_for(request) as runner:
            head_start.take(request, runner)
            return work(runner, find_driver(runner))
    except OptionError:
        raise
    except scratch.NoScratch as error:
        result = broken_by(error.finding, "triton", "inductor-cpu")
    except Exception as error:
        result = loop.result_of_crash("the packages", error)
    return conclusion.plan_without_detection(result, request)


def run_parts(parts: parts_list.Parts, first: Context) -> Context:
    """A second time, if `cache clean` took a tool from under the first."""
    try:
        context = loop.run(parts, first)
        if first.downloader.store.has_lost_entries():
            context = loop.run(
                parts, replace(first, cuda_utils_builds=CudaUtilsBuilds(first.runner))
            )
        return context
    finally:
        first.downloader.close()


def toolchain(request: Request, runner: Runner, driver: Driver) -> Plan:
    log.announce("Testing the compiler toolchain; the result will be remembered.")
    first = loop.first_context(request, runner, driver)
    return conclusion.plan_of(run_parts(parts_list.TARGETS + parts_list.TOOLCHAIN, first))


def everything(request: Request, runner: Runner, driver: Driver) -> Context:
    """The extras too, for a run that is not remembered."""
    parts = parts_list.TARGETS + parts_list.TOOLCHAIN + parts_list.EXTRAS
    return run_parts(parts, loop.first_context(request, runner, driver))


def dry_run(request: Request, runner: Runner, driver: Driver) -> Plan:
    return conclusion.plan_of(everything(request, runner, driver))


def extras(request: Request, runner: Runner, driver: Driver, main_plan: Plan) -> Plan:
    context = loop.run(parts_list.TARGETS, loop.first_context(request, runner, driver))
    if context.so_far.ends_run:
        return main_plan
    context = replace(context, so_far=conclusion.as_check_result(main_plan))
    plan = conclusion.plan_of(run_parts(parts_list.EXTRAS, context))
    downloaded = main_plan.report.downloaded_bytes + plan.report.downloaded_bytes
    return replace(plan, report=plan.report.replace(downloaded_bytes=downloaded))
