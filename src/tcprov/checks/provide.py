"""The one routine that provides a tool: keep the one in use, find another, or download one.

A check says what to try and how to test it. It need not know whether this is a dry run, in which
a download is only planned and cannot be tested, nor whether tcprov is offline.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tcprov.download.errors import DownloadError
from tcprov.download.recipe import Recipe
from tcprov.manifest import Tool
from tcprov.report import OptionError
from tcprov.versions import dotted
from tcprov.wording import megabytes

from . import hints
from .context import Context


@dataclass(frozen=True)
class Candidate:
    path: str
    name: str  # for messages: the path, or a download's title and version
    release: Tool | None = None  # set if the tool comes from the manifest
    is_planned: bool = False  # a dry run would put it there, so the file does not exist
    is_in_use: bool = False


@dataclass(frozen=True)
class Provision:
    """What `provide` came to."""

    tool: Candidate | None  # None if nothing works
    fault_in_use: str | None = None  # why the one in use failed its test
    failure: str = ""  # why no download serves, as the rest of a sentence
    hint: str | None = None  # how to bring the download to a machine with no network
    put_off: Tool | None = None  # the download that was not made, because `may_download` is false

    @property
    def is_in_use(self) -> bool:
        """Whether the tool in use has passed, so that nothing needs repair."""
        return bool(self.tool and self.tool.is_in_use)


# A test returns why the candidate fails, or None. It may raise DownloadError to end the search.
Test = Callable[[Candidate], str | None]


def provide(
    context: Context,
    recipe: Recipe,
    test: Test,
    *,
    in_use: str | None = None,
    on_machine: Iterable[str] = (),
    releases: Sequence[Tool] | None = None,
    may_download: bool = True,
) -> Provision:
    """Return the first that passes the test: the tool in use, one on the machine, or a download.

    `releases` are the downloads to try in order; the default is the manifest's newest. One that is
    already in the cache is used even if `may_download` is false.
    """
    fault_in_use = None
    if in_use:
        tool = Candidate(in_use, in_use, is_in_use=True)
        fault_in_use = test(tool)
        if not fault_in_use:
            return Provision(tool)

    failure, hint = "tcprov knows no release of it for this machine", None
    try:
        last_fault = ""
        for path in on_machine:
            tool = Candidate(path, path, is_planned=context.downloader.is_planned(Path(path)))
            fault = None if tool.is_planned else test(tool)
            if not fault:
                return Provision(tool, fault_in_use=fault_in_use)
            last_fault = f", and {path} does not work ({fault})"
        failure += last_fault

        is_pinned = releases is not None
        if releases is None:
            releases = [context.manifest.find(recipe.tool, context.machine.kind)]
        for release in releases:
            if not context.downloader.find(recipe, release):
                spec = f"{recipe.tool}=={dotted(release.version[:2])}" if is_pinned else recipe.tool
                hint = hints.air_gap(release, spec)
                if not may_download:
                    failure = "it is not downloaded until the other problems are fixed"
                    return Provision(None, fault_in_use, failure, hint, put_off=release)
            tool = download(context, recipe, release)
            hint = None  # the download has worked
            fault = None if tool.is_planned else test(tool)
            if not fault:
                return Provision(tool, fault_in_use=fault_in_use)
            failure = f"it does not work here ({fault})"
    except (DownloadError, OptionError) as error:
        failure = str(error)
    return Provision(None, fault_in_use, failure, hint)


def download(context: Context, recipe: Recipe, release: Tool) -> Candidate:
    """Put this release in the cache, or only plan that in a dry run. Raises DownloadError."""
    path, name = context.downloader.install(recipe, release), recipe.name_of(release)
    is_planned = context.downloader.is_planned(path)
    if is_planned:
        name += f" (a download of {megabytes(release.download_size)})"
    return Candidate(str(path), name, release, is_planned)
