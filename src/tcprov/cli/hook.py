"""`hook install|remove|status`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, cast

import click

from tcprov import api
from tcprov import hook as files
from tcprov.report import ToolchainError
from tcprov.warm.settings import Settings

from . import options

if TYPE_CHECKING:
    from tcprov.activation import Question

_STORED = (
    "arch",
    "driver_cuda",
    "ptxas",
    "no_system",
    "fallback",
    "strict",
    "offline",
    "nvcc",
    "compat",
)


def install_and_say(settings: Settings, chosen: dict[str, Any], to_stderr: bool = False) -> None:
    chosen = {
        **chosen,
        "arch": " ".join(chosen.get("arch", ())),
        "ptxas": "ptxas" in chosen and settings.ptxas,
    }
    stored = {name: str(chosen[name]) for name in _STORED if chosen.get(name)}
    written = " and ".join(map(str, files.install(settings.interpreter, stored)))
    click.echo(f"Wrote {written}.", err=to_stderr)
    undo = "`tcprov hook remove` undoes that."
    click.echo(
        f"Programs in this environment now activate tcprov when they compile; {undo}", err=to_stderr
    )


@click.group()
def hook() -> None:
    """Activate in every program of this environment, with no code change."""


@hook.command()
@options.python
@options.nvcc
def install(**chosen: Any) -> None:
    """Add the hook to the environment's site-packages."""
    install_and_say(options.read(chosen), options.given(chosen))


@hook.command()
@options.python
def remove(**chosen: Any) -> None:
    """Take the hook out."""
    removed = " and ".join(map(str, files.remove(options.read(chosen).interpreter)))
    click.echo(f"Removed {removed}." if removed else "The hook is not installed.")


@hook.command()
@options.python
def status(**chosen: Any) -> None:
    """Say whether the hook is installed."""
    found = files.installed(options.read(chosen).interpreter)
    click.echo(
        f"The hook is installed: {found[0]}" if len(found) == 2 else "The hook is not installed."
    )


@hook.command(hidden=True)
@click.argument("python")
def serve(python: str) -> None:
    """Answer the hook of an interpreter that cannot import tcprov."""
    import json

    from tcprov.activation import service

    # A program that was started before an upgrade sends no question, and reads "fallback".
    question = {
        **service.question({}),
        "path": [],
        "libcuda": None,
        **json.loads(sys.stdin.read() or "{}"),
    }
    try:
        answer = {**api.answer(cast("Question", question), python), "refusal": None}
    except ToolchainError as error:
        answer = {"report": error.report.to_dict(), "orders": None, "refusal": str(error)}
    options.print_json({**answer, "fallback": options.read({}).fallback})
    sys.exit(bool(answer["refusal"]))
