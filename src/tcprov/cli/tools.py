"""The `install` and `download` commands."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from tcprov import manifest
from tcprov.download.downloader import Downloader
from tcprov.download.errors import DownloadError
from tcprov.download.recipe import Recipe
from tcprov.download.store import KEPT, Store
from tcprov.engine import run_checks
from tcprov.manifest import Tool
from tcprov.model import Request
from tcprov.options import parsing
from tcprov.report import OptionError
from tcprov.system import native

from . import flags


def _tools(request: Request, specs: tuple[str, ...], machine: str) -> list[tuple[Recipe, Tool]]:
    known, tools = manifest.load(request.options.manifest_path), []
    recipes = run_checks.recipes()
    for name, version in parsing.specs(specs):
        if name not in recipes:
            raise OptionError(f"{name!r} names no tool: choose from {', '.join(recipes)}")
        tools.append((recipes[name], known.find(name, machine, version)))
    return tools


@contextmanager
def _downloader(request: Request) -> Iterator[Downloader]:
    try:
        yield Downloader(request, Store.of(request), sys.prefix)
    except DownloadError as error:
        click.echo(f"tcprov: {error}.", err=True)
        sys.exit(1)


@click.command()
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@flags.flag("offline")
@flags.verbose
def install(specs: tuple[str, ...], **chosen: Any) -> None:
    """Download a tool into tcprov's cache, and print its path.

    tcprov downloads what it needs by itself, so this is only for getting a tool ahead of time. SPEC
    is a name with an optional version, such as ptxas==12.9, nvcc==13.0, cc or c++.

    \b
    Example:
      tcprov install ptxas==12.9
    """
    request = flags.read_request(chosen)
    with _downloader(request) as downloader:
        for recipe, tool in _tools(request, specs, native.machine()):
            path = downloader.install(recipe, tool)
            with suppress(OSError):  # a read-only cache is never pruned
                (path.parent.parent / KEPT).touch()
            click.echo(path)


@click.command()
@click.option(
    "--dest",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder to download into.",
)
@click.option(
    "--platform",
    help="The other machine's kind: x86_64, aarch64, jetson or windows. Default: this one's.",
)
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@flags.verbose
def download(dest: Path, platform: str | None, specs: tuple[str, ...]) -> None:
    """Download tools to carry to a machine with no network.

    Copy the folder to that machine, and set TCPROV_FIND_LINKS to it there. SPEC is as for `tcprov
    install`.

    \b
    Example:
      tcprov download --dest tools ptxas==12.9
    """
    request = flags.read_request({})
    tools = _tools(
        request, specs, native.machine() if platform is None else parsing.machine(platform)
    )
    dest = dest.expanduser()
    dest.mkdir(parents=True, exist_ok=True)
    with _downloader(request) as downloader:
        for recipe, tool in tools:
            click.echo("\n".join(map(str, downloader.download(recipe, tool, dest))))
