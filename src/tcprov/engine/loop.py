"""Survey the machine, then run parts on it, one after another."""

from __future__ import annotations

from tcprov import manifest, wording
from tcprov.parts import hints
from tcprov.parts.context import Context, Memory, Outcome, unchecked
from tcprov.process.children import NoAnswer, Runner
from tcprov.smoke.helper import HelperBuilds
from tcprov.smoke.torch_runs import TorchBuildProbe
from tcprov.supply.store import Store
from tcprov.supply.tools import Supplier
from tcprov.survey import gpus
from tcprov.survey.facts import FIRST_VARIABLE, Driver
from tcprov.survey.packages import SurveyTimedOut, find_machine
from tcprov.warm.settings import Settings

from .parts_list import Parts


def first_context(settings: Settings, runner: Runner, driver: Driver) -> Context:
    known = manifest.load(settings.manifest_path)
    torch_build = TorchBuildProbe(runner, {})
    if not settings.quick:
        torch_build.start()
    variables = {FIRST_VARIABLE, *(rules.second.variable for rules in known.triton if rules.second)}
    machine = find_machine(runner, driver, gpus.to_serve(driver, settings.arch), sorted(variables))
    supplier = Supplier(settings, Store.of(settings), machine.python.prefix)
    return Context(settings, known, runner, supplier, machine, torch_build, HelperBuilds(runner))


def outcome_of_crash(subject: str, error: Exception) -> Outcome:
    if isinstance(error, NoAnswer):
        return unchecked(wording.no_answer(str(error)), Memory.NONE)
    if isinstance(error, SurveyTimedOut):
        return hints.timed_out("Listing the packages")
    return unchecked(wording.crashed(subject, error))


def run(parts: Parts, context: Context) -> Context:
    """A part that crashes is a result too, and the others go on."""
    for subject, part in parts:
        if context.so_far.ends_run:
            break
        try:
            outcome = part(context)
        except Exception as error:
            outcome = outcome_of_crash(subject, error)
        context = context.after(outcome)
    return context
