"""Options that several commands share."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from tcprov import settings
from tcprov.options import choices
from tcprov.report import Report, warning
from tcprov.settings import Settings

F = TypeVar("F", bound=Callable[..., Any])


def _show_everything(context: click.Context, _: click.Parameter, is_on: bool) -> None:
    if is_on:
        import logging

        from tcprov.log import logger

        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.DEBUG)


verbose = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_show_everything,
    help="Show every candidate and command tried.",
)
python = click.option("--python", metavar="PATH", help="The interpreter to serve.")
offline = click.option("--offline", is_flag=True, help="Use no network.")
nvcc = click.option("--nvcc", is_flag=True, help="Also provide a CUDA toolkit that suits torch.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_TOOLCHAIN = (
    click.option("--arch", multiple=True, help="Provision for these GPUs, such as sm_121 or H100."),
    click.option("--driver-cuda", metavar="X.Y", help="The CUDA version of the target's driver."),
    python,
    click.option(
        "--ptxas", metavar="WHICH", help="Use exactly this: a version, path or 'bundled'."
    ),
    click.option("--no-system", is_flag=True, help="Ignore toolkits outside the environment."),
    click.option("--fallback", metavar="NAME", help="aot_eager, eager or none."),
    click.option("--strict", is_flag=True, help="Fail unless Inductor works and can be trusted."),
    click.option("--require-gpu", is_flag=True, help="Fail unless kernels run on a visible GPU."),
    offline,
    nvcc,
    click.option(
        "--compat", metavar="WHEN", help="NVIDIA's newer libcuda: auto, off or a version."
    ),
    click.option(
        "--no-workarounds", is_flag=True, help="Do not rewrite PTX to avoid a ptxas miscompile."
    ),
    click.option("--refresh", is_flag=True, help="Ignore the remembered result."),
    verbose,
)


def toolchain(command: F) -> F:
    for option in reversed(_TOOLCHAIN):
        command = option(command)
    return command


def given(options: dict[str, Any]) -> dict[str, Any]:
    """A flag that was left out must defer to its variable."""
    return {name: value for name, value in options.items() if value not in (None, False, ())}


def read(
    options: dict[str, Any], chooser: str = choices.APPLICATION, command: Sequence[str] = ()
) -> Settings:
    chosen, served = given(options), None
    if "python" not in chosen:
        served = _meant_by(command) if command else settings.default_python()
    asked = settings.read(**{"python": served and served[0], **chosen})
    return asked.replace(
        choices=choices.made_by(chooser, chosen, asked),
        why_python=served[1] if served and asked.python else None,
    )


def _meant_by(command: Sequence[str]) -> settings.Served | None:
    from . import environments

    return environments.for_command(command)


def say_which(asked: Settings) -> None:
    if asked.why_python:
        from tcprov.log import to_stderr

        to_stderr(f"Serving {asked.python}, {asked.why_python}.")


def as_seen_from(folder: str, asked: Settings) -> Settings:
    """For a program in `folder`, which Python will search first. Only a `triton` there matters."""
    if not any(os.path.exists(os.path.join(folder, name)) for name in ("triton", "triton.py")):
        return asked
    return asked.replace(program_folder=os.path.abspath(folder))


def noting_what_hides_triton(report: Report) -> Report:
    """A command cannot know where the program will be started, so this is only a warning."""
    for path in filter(os.path.isfile, ("triton/__init__.py", "triton.py")):
        name = os.path.abspath(path.removesuffix("/__init__.py"))
        message = f"A program in this folder would import {name} in place of the installed Triton."
        hint = "rename it; or, if it is meant, start the program with `tcprov run -- ...`."
        return report.replace(findings=(*report.findings, warning("triton-hidden", message, hint)))
    return report


def print_json(data: object) -> None:
    import json

    click.echo(json.dumps(data, indent=2))
