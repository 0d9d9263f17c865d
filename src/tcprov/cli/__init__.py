"""The `tcprov` command. Each subcommand's module is imported only when it is run."""

from __future__ import annotations

import importlib
import io
import sys
from typing import Any

import click

from tcprov.report import OptionError, __version__

_MODULES = {
    "doctor": "cli.doctor",
    **dict.fromkeys(("ensure", "run", "env"), "cli.ensure"),
    "hook": "cli.hook",
    "verify": "verify.command",
    "explain": "cli.explain",
    "bench": "cli.bench",
    **dict.fromkeys(("install", "download"), "cli.tools"),
    "cache": "cli.cache",
}


def _keep_summaries_whole(command: click.Command) -> None:
    """Have click wrap each command's summary on a narrow terminal, where it would cut it off."""
    command.short_help = (command.help or "").partition("\n")[0]
    for subcommand in getattr(command, "commands", {}).values():
        _keep_summaries_whole(subcommand)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"tcprov.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        _keep_summaries_whole(command)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OptionError as error:
            click.echo(f"tcprov: {error}", err=True)
            sys.exit(2)
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            click.echo(f"tcprov: {where}{error.strerror or error}", err=True)
            sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tcprov")
def main() -> None:
    """Make torch.compile and Triton work on this machine, without root.

    tcprov finds out why compiling fails or gives wrong numbers. It repairs that with environment
    variables and with tools that it downloads to its own cache. It never changes your packages.

    \b
    Start here:
      tcprov ensure                    repairs this environment for every program
      tcprov doctor                    shows what works and what does not
      tcprov run -- python train.py    gives the repairs to one program
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A path may hold bytes that are not valid text, or letters that a Windows code page lacks.
        is_unicode = sys.stdout.encoding.lower() == "utf-8"
        sys.stdout.reconfigure(errors="surrogateescape" if is_unicode else "backslashreplace")
