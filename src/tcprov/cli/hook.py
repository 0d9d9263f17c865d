"""The `hook` commands: install, remove and status."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from tcprov import hook as files
from tcprov import log
from tcprov.hook import lasting_copy
from tcprov.model import Request
from tcprov.options.resolve import is_disabled
from tcprov.report import OptionError

from . import environments, flags, persist


def _refuse_or_warn_of_empty(request: Request) -> None:
    if environments.has_torch_or_triton(request.interpreter):
        return
    problem = f"neither torch nor Triton is installed for {request.interpreter}"
    marks = (os.path.join(sys.prefix, name) for name in ("uv-receipt.toml", "pipx_metadata.json"))
    if not request.python and (lasting_copy.is_needed() or any(map(os.path.exists, marks))):
        raise OptionError(
            f"{problem}, which is tcprov's own: activate your environment, or name it with --python"
        )
    log.to_stderr(f"warning: {problem}. The hook acts once one is; --python names another.")


def install_with_options(request: Request, chosen: dict[str, Any]) -> str:
    """Install the hook with a command's flags, and return the line that says so."""
    _refuse_or_warn_of_empty(request)
    return persist.install(request, persist.options_to_store(request, chosen))


def _read(chosen: dict[str, Any]) -> Request:
    request = flags.read_request(chosen)
    flags.say_which(request)
    return request


@click.group()
def hook() -> None:
    """Give the repairs to every program in this environment.

    The hook is a small start-up file in the environment's site-packages. With it, your programs
    need no change and no `tcprov run`. `tcprov ensure` installs it too.

    \b
    Example:
      tcprov hook install
    """


@hook.command()
@flags.python
@flags.flag("nvcc")
@flags.flag("kernel_cache")
def install(**chosen: Any) -> None:
    """Add the hook to this environment's site-packages.

    \b
    Example:
      tcprov hook install
    """
    click.echo(install_with_options(_read(chosen), chosen))


@hook.command()
@flags.python
def remove(**chosen: Any) -> None:
    """Remove the hook from this environment.

    \b
    Example:
      tcprov hook remove
    """
    removed = ", ".join(map(str, files.remove(persist.environment_of(_read(chosen)))))
    click.echo(f"Removed {removed}." if removed else "The hook is not installed.")


@hook.command()
@flags.python
def status(**chosen: Any) -> None:
    """Say whether the hook is installed, and whether it works.

    \b
    Example:
      tcprov hook status
    """
    installed = persist.installed_hook(_read(chosen))
    if not installed:
        return click.echo("The hook is not installed.")
    click.echo(f"The hook is installed in {installed.environment.site}.")
    fault = installed.fault()
    if fault:
        click.echo(f"It does not work: {fault}. {persist.HOW_TO_RENEW}")
        sys.exit(1)
    click.echo("It works, but TCPROV_DISABLE turns it off here." if is_disabled() else "It works.")
