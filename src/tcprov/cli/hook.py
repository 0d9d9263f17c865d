"""`hook install|remove|status`."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, cast

import click

from tcprov import api, log
from tcprov import hook as files
from tcprov.hook import lasting_copy
from tcprov.report import OptionError, ToolchainError
from tcprov.settings import Settings, is_disabled

from . import environments, options

if TYPE_CHECKING:
    from tcprov.activation import ClientRequest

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
    "require_gpu",
    "no_workarounds",
)


def _refuse_or_warn_of_empty(settings: Settings) -> None:
    if environments.has_torch_or_triton(settings.interpreter):
        return
    problem = f"neither torch nor Triton is installed for {settings.interpreter}"
    marks = (os.path.join(sys.prefix, name) for name in ("uv-receipt.toml", "pipx_metadata.json"))
    if not settings.python and (lasting_copy.is_needed() or any(map(os.path.exists, marks))):
        raise OptionError(
            f"{problem}, which is tcprov's own: activate your environment, or name it with --python"
        )
    log.to_stderr(f"warning: {problem}. The hook acts once one is; --python names another.")


def install_and_say(settings: Settings, chosen: dict[str, Any], to_stderr: bool = False) -> None:
    chosen = {
        **chosen,
        "arch": " ".join(chosen.get("arch", ())),
        "ptxas": "ptxas" in chosen and settings.ptxas,
        "fallback": "fallback" in chosen and settings.fallback,
    }
    stored = {name: str(chosen[name]) for name in _STORED if chosen.get(name)}
    _refuse_or_warn_of_empty(settings)
    written = ", ".join(map(str, files.install(settings.interpreter, stored)))
    click.echo(f"Wrote {written}.", err=to_stderr)
    undo = "`tcprov hook remove` undoes that."
    click.echo(
        f"Programs in this environment now activate tcprov when they compile; {undo}", err=to_stderr
    )


def _read(chosen: dict[str, Any]) -> Settings:
    settings = options.read(chosen)
    options.say_which(settings)
    return settings


@click.group()
def hook() -> None:
    """Activate in every program of this environment, with no code change."""


@hook.command()
@options.python
@options.nvcc
def install(**chosen: Any) -> None:
    """Add the hook to the environment's site-packages."""
    install_and_say(_read(chosen), options.given(chosen))


@hook.command()
@options.python
def remove(**chosen: Any) -> None:
    """Take the hook out."""
    removed = ", ".join(map(str, files.remove(_read(chosen).interpreter)))
    click.echo(f"Removed {removed}." if removed else "The hook is not installed.")


@hook.command()
@options.python
def status(**chosen: Any) -> None:
    """Say whether the hook is installed, and whether it works."""
    python = _read(chosen).interpreter
    found = files.installed(python)
    if len(found) < 2:
        return click.echo("The hook is not installed.")
    click.echo(f"The hook is installed: {found[0]}")
    fault = files.fault(python)
    if fault:
        click.echo(f"It does not work: {fault}. `tcprov hook install` mends it.")
        sys.exit(1)
    click.echo("It works, but TCPROV_DISABLE turns it off here." if is_disabled() else "It works.")


@hook.command(hidden=True)
@click.argument("python")
def serve(python: str) -> None:
    """Answer the hook of an interpreter that cannot import tcprov."""
    import json

    from tcprov.activation import client

    # A program that was started before an upgrade sends no question, and reads "fallback".
    question = {
        **client.new_request({}),
        "path": [],
        "libcuda": None,
        **json.loads(sys.stdin.read() or "{}"),
    }
    try:
        answer = {**api.answer(cast("ClientRequest", question), python), "refusal": None}
    except ToolchainError as error:
        answer = {"report": error.report.to_dict(), "orders": None, "refusal": str(error)}
    options.print_json({**answer, "fallback": options.read({}).fallback})
    sys.exit(bool(answer["refusal"]))
