"""A whole CUDA toolkit for extensions: one that is here, completed if need be, or a download."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tcprov.parts import hints
from tcprov.parts.context import Context, Outcome, lost, watching
from tcprov.report import OptionError, error, fixed
from tcprov.supply.errors import SupplyError
from tcprov.survey import compilers, toolkits
from tcprov.survey.facts import Toolkit
from tcprov.warm.parsing import dotted

from . import complete, hosts, layout, needs, prove
from .needs import Needs
from .recipes import NVCC, RECIPES
from .review import review

__all__ = ["RECIPES", "check", "review"]


class _Unfit(Exception):
    """This toolkit does not pass the proof."""


class _Proved(NamedTuple):
    home: str
    outcome: Outcome
    has_run: bool = False


def check(context: Context) -> Outcome:
    if not context.settings.nvcc:
        return Outcome()
    wanted = needs.find(context)
    outcome = _provide(context, wanted)
    if "CUDA_HOME" in outcome.env or not outcome.losses:
        outcome += complete.ninja(context.after(outcome), wanted)
    if context.settings.arch and "TORCH_CUDA_ARCH_LIST" not in context.env and not outcome.losses:
        archs = (f"{gpu // 10}.{gpu % 10}" for gpu in context.settings.arch)
        outcome += Outcome(env={"TORCH_CUDA_ARCH_LIST": ";".join(archs)})
    return outcome


def _provide(context: Context, wanted: Needs) -> Outcome:
    faults: list[str] = []
    lacks_host = False
    for toolkit in _candidates(context, wanted, faults):
        try:
            return _adopt(context, wanted, toolkit, _proved(context, wanted, toolkit))
        except hosts.NoHostCompiler as failure:
            faults, lacks_host = [str(failure)], True
        except (_Unfit, SupplyError, OptionError) as failure:
            faults.append(f"nvcc {dotted(toolkit.version)} in {toolkit.home} fails: {failure}")
    if lacks_host:
        message = f"nvcc has no C++ compiler for the host's code: {faults[0]}."
        return lost(error("nvcc-host-compiler", message, hosts.hint(context)), "extensions")
    release = f" for CUDA {dotted(wanted.cuda)}" if wanted.cuda else ""
    message = f"No working nvcc{release} is here, and none can be had: {'; '.join(faults)}."
    return lost(error("nvcc-unavailable", message, _air_gap(context, wanted)), "extensions")


def _air_gap(context: Context, wanted: Needs) -> str | None:
    try:
        tool = needs.releases(context, wanted)[0]
    except OptionError:
        return None
    return hints.air_gap(tool, f"nvcc=={dotted(tool.version[:2])}")


def _candidates(context: Context, wanted: Needs, faults: list[str]) -> Iterator[Toolkit]:
    """Those here, then a download, and last those here that some library would refuse."""
    machine, supplier = context.machine, context.supplier
    current = toolkits.chosen_home(context.env)
    here = [
        toolkit
        for toolkit in toolkits.find_toolkits(
            context.runner, machine.python, context.settings.no_system
        )
        if wanted.is_of_its_major(toolkit.version)
        and not needs.unknown_gpus(context, toolkit.version)
    ]
    here.sort(key=lambda t: (t.home != current, t.version[: len(wanted.cuda)] != wanted.cuda))
    try:
        releases = needs.releases(context, wanted)
    except OptionError as failure:
        faults.append(str(failure))
        releases = []
    fewest = len(wanted.objections(releases[0].version)) if releases else 0
    best = [toolkit for toolkit in here if len(wanted.objections(toolkit.version)) <= fewest]
    yield from best
    cached = [tool for tool in releases[1:] if supplier.find(NVCC, tool)]
    for tool in [*releases[:1], *cached]:
        try:
            home = supplier.install(NVCC, tool).parent.parent
        except SupplyError as failure:
            faults.append(str(failure))
        else:
            yield Toolkit(str(home), tool.version, "cache")
    yield from (toolkit for toolkit in here if toolkit not in best)


def _can_stay_as_it_is(context: Context, toolkit: Toolkit) -> bool:
    if toolkit.home == "/usr":
        return True  # a distribution's, whose files lie among the system's own
    would_change_ptxas = complete.takes_ptxas_from_path(context) and not _is_on_path(
        context, toolkit.home
    )
    return layout.is_whole(toolkit) and not would_change_ptxas


def _proved(context: Context, wanted: Needs, toolkit: Toolkit) -> _Proved:
    plan, outcome = None, Outcome()
    if not _can_stay_as_it_is(context, toolkit):
        plan, outcome = complete.plan(context, wanted, toolkit)
    others = hosts.candidates(context)
    working = next(others)
    default = context.env.get("CC")  # libraries pass it on to nvcc
    ccbins = itertools.chain([working], others)
    ccbin, first_fault = None, None
    while True:
        home = str(layout.build(context, plan, working)) if plan else toolkit.home
        proof = prove.Proof()
        if not context.supplier.has_promised:
            proof = prove.attempt(context, home, toolkit.version, ccbin or default)
        if not proof.fault:
            outcome += hosts.use(context, f"nvcc {dotted(toolkit.version)}", ccbin, working)
            return _Proved(home, outcome, proof.has_run)
        first_fault = first_fault or proof.fault
        if proof.clashes and toolkit.home != "/usr" and not (plan and plan.not_throwing):
            if not plan:
                plan, outcome = complete.plan(context, wanted, toolkit)
            plan = replace(plan, not_throwing=proof.clashes)
            continue
        if plan and plan.not_throwing:
            plan = replace(plan, not_throwing=())  # the next compiler may have another glibc
        try:
            ccbin = next(ccbins, None) if proof.is_hosts_fault else None
        except hosts.NoHostCompiler as failure:
            raise hosts.NoHostCompiler(f"those here fail ({first_fault}), and {failure}") from None
        if not ccbin:
            raise _Unfit(proof.fault)


def _is_on_path(context: Context, home: str) -> bool:
    found = compilers.on_path("nvcc", context.env)
    return bool(found) and os.path.realpath(os.path.dirname(str(found))) == os.path.realpath(
        f"{home}/bin"
    )


def _adopt(context: Context, wanted: Needs, toolkit: Toolkit, proved: _Proved) -> Outcome:
    nvcc, home = f"nvcc {dotted(toolkit.version)}", proved.home
    outcome = proved.outcome + watching(f"{toolkit.home}/bin/nvcc", f"{home}/bin/nvcc")
    env = {} if _is_on_path(context, home) else context.prepending("PATH", f"{home}/bin")
    if os.path.realpath(home) != os.path.realpath(toolkits.chosen_home(context.env)):
        env["CUDA_HOME"] = home
    if env:
        release = f" for CUDA {dotted(wanted.cuda)}" if wanted.cuda else ""
        problem = f"Extensions would find no whole, working toolkit{release}."
        if "CUDA_HOME" not in env:
            problem = "The CUDA toolkit's programs are not on PATH."
        remedy = f"{nvcc} in {home}"
        if not context.supplier.has_promised:
            remedy += f"; its test program {'ran' if proved.has_run else 'linked, and was not run'}"
        outcome += Outcome((fixed("nvcc-missing", problem, remedy),), env)
    objections = wanted.objections(toolkit.version)
    if objections:
        message = f"{'; '.join(objections)}, and only {nvcc} can be had for this torch."
        outcome += lost(error("nvcc-unsuited", message, _air_gap(context, wanted)), "extensions")
    return outcome
