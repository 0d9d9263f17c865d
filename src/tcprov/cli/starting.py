"""Prepare the toolchain for another program. `run`, `env` and `verify` share these steps."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tcprov import log, planner, system, wording
from tcprov.activation import (
    SHIM_FOLDER,
    TARGETS_VARIABLE,
    UNAFFECTED_VARIABLE,
    WORKAROUNDS_VARIABLE,
)
from tcprov.activation.startup import SHIM_VARIABLES
from tcprov.cache import notices
from tcprov.engine import get_plan
from tcprov.environment import way_in
from tcprov.model import Plan, Request
from tcprov.options.resolve import OPERATOR, is_disabled

from . import environments, flags

_LOADS_NO_START_UP = (
    "{} runs no start-up file of tcprov's and ignores PYTHONPATH. The program will lack "
    "tcprov's {}.\nhint: call tcprov.activate() in the program{}."
)
_COVERS_ONE_ENVIRONMENT = (
    "The fallback and the workarounds reach the programs that {} runs. If {} switches to another "
    "environment, run `tcprov ensure` there too."
)


def fails(plan: Plan, request: Request) -> bool:
    """Return whether a command must exit with a failure for this plan."""
    return plan.report.status == "unusable" or plan.is_refused_by(request.options)


def plan_and_tell(request: Request) -> Plan:
    """Return the plan, and print its summary unless it is a cached one that needs no warning."""
    plan = get_plan(request)
    if not plan.is_cached or plan.needs_warning or fails(plan, request):
        flags.say_which(request)
        tell = log.report_problem if plan.needs_warning or fails(plan, request) else log.announce
        fallback = "none" if plan.is_refused_by(request.options) else request.options.fallback
        tell(wording.summary(plan, fallback))
    return plan


def _tell_what_is_covered(command: Sequence[str], plan: Plan, request: Request) -> None:
    """Say so if the guard and the patches may not reach the command's program."""
    options = environments.isolating_options(command)
    is_embedded = environments.is_embedded(request.interpreter)
    if options or is_embedded:
        lost = _needs_start_up_for(plan, request)
        if lost and not way_in.runs_in(request.interpreter, *options):
            python = " ".join([request.interpreter, *options])
            by_hook = "" if "-S" in options else ", or run `tcprov hook install`"
            log.warn(_LOADS_NO_START_UP.format(python, lost, by_hook), "start-up-missing")
    elif plan.relies_on_python_path:
        planner.tell_of_python_path(plan, request)
    elif not plan.report.env.get("PYTHONPATH") and not environments.names_python(command):
        launcher = os.path.basename(command[0])
        if any(map(plan.report.env.get, SHIM_VARIABLES)):
            message = _COVERS_ONE_ENVIRONMENT.format(request.interpreter, launcher)
            notices.announce_once(message, request)


def _needs_start_up_for(plan: Plan, request: Request) -> str | None:
    """Name what this machine needs that variables alone cannot bring."""
    env = plan.report.env
    if plan.report.status == "fallback" and request.options.fallback != "none":
        return "fallback"
    needs_workarounds = env.get(WORKAROUNDS_VARIABLE) and not env.get(UNAFFECTED_VARIABLE)
    return "changes to Triton" if needs_workarounds or env.get(TARGETS_VARIABLE) else None


def prepare(command: Sequence[str], chosen: dict[str, Any]) -> tuple[dict[str, str], Plan | None]:
    """Return the command's variables, and the plan, which is None if tcprov is disabled.

    This exits if `--strict` or `--require-gpu` refuses the plan.
    """
    if is_disabled():
        return dict(os.environ), None
    request = flags.read_request(chosen, OPERATOR, command)
    plan = plan_and_tell(flags.as_seen_from(_program_folder(command), request))
    if plan.is_refused_by(request.options):
        option = "--require-gpu" if plan.lacks_required_gpu else "--strict"
        log.to_stderr(f"The command was not started, because {option} is not met.")
        sys.exit(1)
    _tell_what_is_covered(command, plan, request)
    return system.overlay(os.environ, plan.report.env), plan


def with_way_in(
    environ: dict[str, str], command: Sequence[str], chosen: dict[str, Any]
) -> dict[str, str]:
    """Return variables under which the command loads tcprov, even if no repair has asked for it."""
    if SHIM_FOLDER in environ.get("PYTHONPATH", ""):
        return environ
    python = flags.read_request(chosen, OPERATOR, command).python
    return {**environ, **way_in.python_path(environ, way_in.runs_in(python))}


def _program_folder(command: Sequence[str]) -> str:
    """Return the folder that Python will search first: the script's, or else the working folder."""
    script = next((word for word in command if word.endswith(".py") and os.path.isfile(word)), "")
    return os.path.dirname(os.path.realpath(script)) if script else os.curdir


@contextmanager
def exiting_if_not_runnable(command: Sequence[str]) -> Iterator[None]:
    """Exit as a shell does if the block cannot start the command."""
    try:
        yield
    except OSError as error:
        log.to_stderr(f"cannot run {command[0]!r}: {error.strerror}")
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
