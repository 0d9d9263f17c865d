"""Prepare the toolchain for another program. `run`, `env` and `verify` share these steps."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tcprov import log, undo_record, wording
from tcprov.activation import TARGETS_VARIABLE, WORKAROUNDS_VARIABLE
from tcprov.engine.planning import get_plan
from tcprov.model import Plan, Request
from tcprov.options import OPERATOR, is_disabled

from . import environments, flags

_IGNORES_PYTHONPATH = (
    "warning: this Python ignores PYTHONPATH, as `python -I`, -E, -S and embedded builds do. The "
    "program will lack tcprov's {}.\n"
    "hint: call tcprov.activate() in the program, or, except under -S, run `tcprov hook install`."
)


def fails(plan: Plan, request: Request) -> bool:
    """Return whether a command must exit with a failure for this plan."""
    return plan.report.status == "unusable" or plan.is_refused_by(request.options)


def plan_and_tell(request: Request) -> Plan:
    """Return the plan, and print its summary unless it is a cached one that needs no warning."""
    plan = get_plan(request)
    if not plan.is_cached or plan.needs_warning or fails(plan, request):
        flags.say_which(request)
        log.to_stderr(wording.summary(plan, request.options.fallback))
    return plan


def _warn_if_shim_is_ignored(command: Sequence[str], plan: Plan, request: Request) -> None:
    falls_back = plan.report.status == "fallback" and request.options.fallback != "none"
    patches_triton = any(
        plan.report.env.get(name) for name in (TARGETS_VARIABLE, WORKAROUNDS_VARIABLE)
    )
    lost = "fallback" if falls_back else "changes to Triton" if patches_triton else None
    if lost and environments.ignores_pythonpath(command, request.interpreter):
        log.to_stderr(_IGNORES_PYTHONPATH.format(lost))


def prepare(command: Sequence[str], chosen: dict[str, Any]) -> tuple[dict[str, str], Plan | None]:
    """Return the command's variables, and the plan, which is None if tcprov is disabled.

    This exits if `--strict` or `--require-gpu` refuses the plan.
    """
    if is_disabled():
        return dict(os.environ), None
    request = flags.read_request(chosen, OPERATOR, command)
    plan = plan_and_tell(flags.as_seen_from(_program_folder(command), request))
    if plan.is_refused_by(request.options):
        sys.exit(1)
    _warn_if_shim_is_ignored(command, plan, request)
    return undo_record.overlay(os.environ, plan.report.env), plan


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
