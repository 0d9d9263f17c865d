"""The checks of ptxas, and their one loop: propose candidates, test them, and propose again."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

from tcprov.checks.context import (
    CheckResult,
    Context,
    Lifetime,
    depending_on,
    unchecked,
)
from tcprov.process.children import ProcessAborted
from tcprov.wording import aborted

from . import adapter
from .adapter import AdapterRoutes
from .kernel_tests import Setup, Trial
from .real import RealPtxas
from .search import Search


class Candidates(Protocol):
    """A source of candidates: the real ptxas releases, or the routes through the adapter."""

    def propose(self) -> Setup | None:
        """Put the best candidates that are left in place. Return None if some GPU has none."""

    def judge(self, trial: Trial) -> bool:
        """Learn from their test. Return True if there is no point in proposing others."""


def rule_out(context: Context) -> CheckResult:
    """Find out early if no ptxas can serve, so that no compiler is downloaded in vain."""
    triton = context.machine.serves_triton
    if not triton or context.request.smoke_test == "none":
        return CheckResult()
    search = Search(context, triton)
    if search.propose() or adapter.might_serve(search):
        return CheckResult()
    result = RealPtxas(search).conclusion()
    return result + CheckResult(machine=replace(result.machine or context.machine, has_ptxas=False))


def check(context: Context) -> CheckResult:
    """Choose and test a ptxas for each of Triton's variables, with the adapter as a last resort."""
    triton = context.machine.serves_triton
    if not triton or not context.machine.has_ptxas:
        return CheckResult()
    search = Search(context, triton)
    real = RealPtxas(search)
    try:
        result = real.tested if _choose(search, real) else real.untested()
    except ProcessAborted as reason:
        result = unchecked(aborted(str(reason)), Lifetime.NONE)  # the choice so far still holds
    result += real.conclusion()

    # An error that has nothing to do with ptxas, such as a bad variable, would recur on any route.
    faults = [fault.finding for fault in result.faults if fault.is_fatal or not fault.evidence]
    problems = faults or search.failing_dots
    if not problems or not result.is_checked or not adapter.might_serve(search):
        return result
    routes = AdapterRoutes(search, must_do_dot=not faults)
    _choose(search, routes)
    cure = routes.conclusion(problems[0])
    return _in_place_of(result, cure, search) if cure else result


def _choose(search: Search, candidates: Candidates) -> bool:
    """Test candidates until one set settles the matter. Return False if no test settled it."""
    while (setup := candidates.propose()) and search.context.can_test:
        trial = Trial(search, setup)
        try:
            if candidates.judge(trial):
                return True
        finally:
            trial.cancel()
    return False


def _in_place_of(real: CheckResult, cure: CheckResult, search: Search) -> CheckResult:
    """Return the adapter's result, cached for as long as the real ptxas would stay unfit."""
    slots = (requirement.slot for requirement in search.requirements.values())
    # A download that failed is soon tried again, unless the adapter's cure lacks nothing.
    lifetime = search.result.lifetime
    if not cure.faults:
        lifetime = min(lifetime, Lifetime.SAME_SETTINGS)
    cure += depending_on(*(ptxas.path for slot in slots for ptxas in slot.in_use))
    return cure + CheckResult(lifetime=lifetime, machine=real.machine)
