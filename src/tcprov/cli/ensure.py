"""The `ensure` command, and the two commands that pass its result on: `run` and `env`."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import replace
from typing import Any

import click

from tcprov import log, wording
from tcprov.activation.driver import COMPAT_PREFIX
from tcprov.engine import get_plan
from tcprov.environment import undo_record
from tcprov.interpreters import package_folders
from tcprov.options.resolve import OPERATOR, declines_hook, is_disabled
from tcprov.planner import disabled_report, tell_of_python_path
from tcprov.report import OptionError
from tcprov.system import native

from . import flags, shells, starting

_THIS_NODE_ALONE = (
    "These variables are for this node alone. They name a forward-compatibility driver, "
    "which breaks CUDA on a node with a newer one. In a job, use `tcprov run -- ...` there."
)


@click.command()
@flags.toolchain
@click.option("--dry-run", is_flag=True, help="Show what would be repaired, and change nothing.")
@click.option("--persist", is_flag=True, help="Install the hook with the options of this call.")
@click.option("--no-persist", is_flag=True, help="Do not install the hook.")
@flags.as_json
def ensure(as_json: bool, persist: bool, no_persist: bool, **chosen: Any) -> None:
    """Check that torch.compile works here, and repair it if not.

    This downloads what is missing, tests the result with a real compile, and caches it. It then
    installs the hook, which gives the repairs to every program in this environment. Use it in a
    setup script or an image build.

    \b
    Examples:
      tcprov ensure
      tcprov ensure --arch H100 --driver-cuda 12.4
    """
    if persist and no_persist:
        raise OptionError("--persist and --no-persist contradict each other: give one of them")
    if is_disabled():
        report = disabled_report()
        return (
            flags.print_json(report.to_dict())
            if as_json
            else click.echo(report.findings[0].message)
        )
    from . import persist as persisting  # `run` and `env` start sooner without it

    is_declined = no_persist or (not persist and declines_hook())
    request = flags.read_request(chosen, inherits=True)
    flags.say_which(request)
    installed = None if persist else persisting.installed_hook(request)
    if installed:
        # A hook that is offline relies on this command to download for it.
        stored = {name: text for name, text in installed.options.items() if name != "offline"}
        request = flags.with_hooks_options(request, chosen, stored)
    plan = get_plan(request)
    report = flags.noting_what_hides_triton(plan.report)
    plan = replace(plan, report=report)
    if as_json:
        flags.print_json(report.to_dict())
    else:
        click.echo(wording.summary(plan, request.options.fallback, request.dry_run))
    if starting.fails(plan, request):
        sys.exit(1)
    if request.dry_run:
        return
    if persist:
        from .hook import install_with_options

        news = install_with_options(request, chosen)
    elif is_declined or plan.is_for_other_platform:
        news = persisting.left_alone(installed, report.status in ("repaired", "fallback"))
    else:
        options = persisting.options_to_store(request, chosen)
        news = persisting.by_default(request, installed, options)
    if news:
        click.echo(news, err=as_json)


@click.command(context_settings={"allow_interspersed_args": False})
@flags.toolchain
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], **chosen: Any) -> None:
    """Run COMMAND with the repairs that this machine needs.

    The first run checks the machine, and later runs use the cached result.

    \b
    Example:
      tcprov run -- python train.py
    """
    environ, _ = starting.prepare(command, chosen)
    with starting.exiting_if_not_runnable(command):
        native.become(command, environ)


class _FailsInEval(click.Command):
    """Prints a failing line when the command fails, since `eval "$(...)"` drops its status."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = [
            word for word in re.split("[ =]", " ".join(args).lower()) if word in shells.FAILURES
        ]
        ctx.meta["failure"] = shells.FAILURES[(named or [native.default_shell(os.environ)])[0]]
        try:
            return super().parse_args(ctx, args)
        except click.UsageError:
            click.echo(ctx.meta["failure"], nl=False)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BaseException:
            click.echo(ctx.meta["failure"], nl=False)
            raise


@click.command(cls=_FailsInEval)
@flags.toolchain
@click.option(
    "--shell",
    type=click.Choice(list(shells.FAILURES), case_sensitive=False),
    help="The shell to write for. Default: fish if SHELL names it, or else sh. On Windows, the "
    "current one.",
)
@click.option("--undo", is_flag=True, help="Print what puts the former values back.")
@click.option(
    "--if-needed",
    is_flag=True,
    help="Check nothing where torch and Triton are absent. For activation scripts.",
)
def env(shell: str | None, undo: bool, if_needed: bool, **chosen: Any) -> None:
    """Print the repairs as variables for your shell.

    Every program that the shell then starts gets the repairs.

    \b
    Example:
      eval "$(tcprov env)"
    """
    if if_needed and not package_folders():
        undo = True
    if undo:
        changes = undo_record.changes_for(os.environ, {})
    elif is_disabled():
        return
    else:
        request = flags.read_request(chosen, OPERATOR)
        if if_needed:
            # conda's activation script passes this flag. A login shell's variables go on to jobs on
            # any node, where a compatibility driver could break CUDA. The full test spares a sound
            # machine's shell the guard's variables.
            options = replace(request.options, compat="off")
            request = replace(request, options=options, smoke_test="full")
        plan = starting.plan_and_tell(request)
        if f"/{COMPAT_PREFIX}" in (plan.report.env.get("LD_LIBRARY_PATH") or ""):
            log.warn(_THIS_NODE_ALONE, "compat-driver")
        if starting.fails(plan, request):
            sys.exit(1)
        tell_of_python_path(plan, request)
        changes = dict(plan.report.env)
    shell = shell or native.default_shell(os.environ)
    for name, value in changes.items():
        export_problem = shells.export_problem(shell, name, value)
        if export_problem and value is not None and not undo:
            log.to_stderr(f"{export_problem}; start the program with `tcprov run -- ...` instead.")
            sys.exit(1)
        if export_problem and shell == "dotenv":
            log.to_stderr(f"{export_problem}, so it is left out.")
    click.echo(shells.script(shell, changes), nl=False)
