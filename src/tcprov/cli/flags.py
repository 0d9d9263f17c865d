"""The flags that several commands share, and the request that they make."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import click

from tcprov.cache import plans
from tcprov.environment.undo_record import user_environment
from tcprov.interpreters import default_interpreter, find_interpreter
from tcprov.log import announce, logger
from tcprov.model import Request
from tcprov.options.declared import FLAGS, OPTIONS
from tcprov.options.resolve import OPERATOR, Chooser, only_lasting, resolve_options
from tcprov.report import Report, warning
from tcprov.system import native

from . import environments

F = TypeVar("F", bound=Callable[..., Any])


def _show_everything(context: click.Context, _: click.Parameter, is_on: bool) -> None:
    if is_on:
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.DEBUG)


verbose = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_show_everything,
    help="Show every tool and command that was tried.",
)
python = click.option(
    "--python",
    metavar="PATH",
    help="The Python or environment to work on. Default: the command's or tcprov's own, if it has "
    "torch or Triton, or else the active one.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_refresh = click.option("--refresh", is_flag=True, help="Check again, even if a result is cached.")


def flag(name: str) -> Callable[[F], F]:
    """Return the decorator that gives a command the flag of this option."""
    option = OPTIONS[name]
    return click.option(
        spelling(name),
        is_flag=not option.metavar,
        multiple=name == "arch",
        metavar=option.metavar,
        help=option.help,
    )


def spelling(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def toolchain(command: F) -> F:
    """Give a command the flags of all the options, and those that say what and how to check."""
    for option in reversed([python, *map(flag, FLAGS), _refresh, verbose]):
        command = option(command)
    return command


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the flags that were not given, so that their variables apply."""
    return {name: value for name, value in options.items() if value not in (None, False, ())}


def read_request(
    flags: dict[str, Any],
    chooser: Chooser | None = None,
    command: Sequence[str] = (),
    inherits: bool = False,
) -> Request:
    """Return the request that a command's flags make.

    `command` is what `tcprov run` starts. With `inherits`, the choices of a parent process apply.
    """
    arguments = given(flags)
    options = resolve_options(arguments, chooser, inherits=inherits)
    python, reason = arguments.get("python"), None
    if python is None:
        served = environments.for_command(command) if command else default_interpreter()
        python, reason = served or (None, None)
    other = None if python is None else find_interpreter(python)
    dry_run = "dry_run" in arguments
    request = Request(
        options,
        user_environment(),
        refresh="refresh" in arguments,
        dry_run=dry_run,
        smoke_test="none" if dry_run else "full",
        python=other,
        python_reason=reason if other else None,
        is_for_another_program=chooser == OPERATOR,
        is_for_one_program=bool(command),
        only_reports=chooser != OPERATOR,
    )
    if dry_run:
        return replace(request, ensure_command=_ensure_command(arguments, request))
    return request.allowing_quick_test() if chooser == OPERATOR else request


def with_hooks_options(
    request: Request, flags: Mapping[str, Any], stored: Mapping[str, str]
) -> Request:
    """Return the request with the options that are stored in the hook, unless a flag differs.

    The hook's programs get those options, and the answer must be true of those programs.
    """
    return replace(
        request, options=resolve_options(given(flags), hook_options=only_lasting(stored))
    )


def _ensure_command(arguments: dict[str, Any], request: Request) -> str:
    """Return the `ensure` command that would carry out what this dry run finds."""
    words = ["tcprov", "ensure"]
    # A cached plan would be used as it is, although it may be older than the fault.
    flags = {**arguments, "dry_run": None, "refresh": plans.load(request) is not None}
    for name, value in given(flags).items():
        words.append(spelling(name))
        if value is not True:
            words.append(native.quoted(" ".join(value) if name == "arch" else value))
    return " ".join(words)


def say_which(request: Request) -> None:
    """Name the served interpreter, if tcprov chose it."""
    if request.python_reason:
        announce(f"Checking {request.python}, {request.python_reason}.")


def as_seen_from(folder: str, request: Request) -> Request:
    """Return the request for a program in `folder`, where a `triton` would hide the real one."""
    if not any(os.path.exists(os.path.join(folder, name)) for name in ("triton", "triton.py")):
        return request
    return replace(request, program_folder=os.path.abspath(folder))


def noting_what_hides_triton(report: Report) -> Report:
    """Warn if the working folder holds a `triton` that would hide the installed one.

    This is only a warning, since a command cannot know where the program will be started.
    """
    for path in filter(os.path.isfile, ("triton/__init__.py", "triton.py")):
        name = os.path.abspath(path.removesuffix("/__init__.py"))
        message = f"A program in this folder would import {name} in place of the installed Triton."
        hint = "rename it; or, if it is meant, start the program with `tcprov run -- ...`."
        return report.replace(findings=(*report.findings, warning("triton-hidden", message, hint)))
    return report


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))
