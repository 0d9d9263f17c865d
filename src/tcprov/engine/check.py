"""One check of the machine, in a scratch folder of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tcprov import log
from tcprov.cache.plans import Receipt
from tcprov.checks.context import Context, broken_by
from tcprov.detect.facts import Driver
from tcprov.detect.gpus import find_driver
from tcprov.process import scratch
from tcprov.process.children import Runner
from tcprov.report import OptionError
from tcprov.settings import Settings
from tcprov.smoke.cuda_utils import CudaUtilsBuilds

from . import conclusion, head_start, loop, parts_list


def with_driver(settings: Settings, work: Callable[[Runner, Driver], Receipt]) -> Receipt:
    """Even a survey that cannot be made ends in a receipt."""
    try:
        with scratch.runner_for(settings) as runner:
            head_start.take(settings, runner)
            return work(runner, find_driver(runner))
    except OptionError:
        raise
    except scratch.NoScratch as error:
        result = broken_by(error.finding, "triton", "inductor-cpu")
    except Exception as error:
        result = loop.result_of_crash("the packages", error)
    return conclusion.receipt_without_survey(result, settings)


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


def toolchain(settings: Settings, runner: Runner, driver: Driver) -> Receipt:
    log.announce("Testing the compiler toolchain; the result will be remembered.")
    first = loop.first_context(settings, runner, driver)
    return conclusion.receipt_of(run_parts(parts_list.TARGETS + parts_list.TOOLCHAIN, first))


def everything(settings: Settings, runner: Runner, driver: Driver) -> Context:
    """The extras too, for a run that is not remembered."""
    parts = parts_list.TARGETS + parts_list.TOOLCHAIN + parts_list.EXTRAS
    return run_parts(parts, loop.first_context(settings, runner, driver))


def extras(settings: Settings, runner: Runner, driver: Driver, proved: Receipt) -> Receipt:
    context = loop.run(parts_list.TARGETS, loop.first_context(settings, runner, driver))
    if context.so_far.ends_run:
        return proved
    context = replace(context, so_far=conclusion.as_outcome(proved))
    receipt = conclusion.receipt_of(run_parts(parts_list.EXTRAS, context))
    downloaded = proved.report.downloaded_bytes + receipt.report.downloaded_bytes
    return receipt.replace(report=receipt.report.replace(downloaded_bytes=downloaded))
