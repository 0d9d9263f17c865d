"""Install a tool from the manifest into the store, or fetch its files for another machine."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from tcprov import system
from tcprov.cache import location
from tcprov.log import announce
from tcprov.manifest import Artifact, Tool
from tcprov.model import Request
from tcprov.system import native
from tcprov.versions import dotted
from tcprov.wording import megabytes

from .errors import DownloadError, combined
from .recipe import Recipe
from .store import Store, file_hash, short_hash

if TYPE_CHECKING:
    from .sources import Location, Sources


def entry_name(tool: Tool) -> str:
    pinned = short_hash(*(part.sha256 for part in tool.options[0]))
    return f"{tool.name}-{dotted(tool.version)}-{tool.machine}-{pinned}"


class Downloader:
    def __init__(self, request: Request, store: Store, prefix: str) -> None:
        self.request, self.store, self.prefix = request, store, prefix

    @cached_property
    def sources(self) -> Sources:
        from .sources import Sources  # this imports requests, which a healthy machine never needs

        return Sources(self.request, self.prefix)

    @property
    def downloaded_bytes(self) -> int:
        has_begun = "sources" in vars(self)
        return self.sources.received_bytes if has_begun else 0

    def close(self) -> None:
        if "sources" in vars(self):
            self.sources.close()

    @property
    def has_planned(self) -> bool:
        """Whether a dry run has handed out the path of a file that does not exist."""
        return bool(self.store.planned)

    def is_planned(self, path: Path) -> bool:
        return any(entry in path.parents for entry in self.store.planned)

    def lasting_or(self, folder: str | None, scratch: str) -> str:
        """Return the folder for a tool's own files, or `scratch` in a dry run."""
        return folder if folder and not self.store.only_planned else scratch

    @cached_property
    def plain_store(self) -> Store:
        """A store whose paths are safe for a program that pastes them, unquoted, into a command."""
        if all(map(native.is_plain, self.store.roots)):
            return self.store
        spare = filter(native.is_plain, location.spare_folders(self.request.environ))
        roots = (os.path.join(folder, location.LAYOUT) for folder in spare)
        root = next(filter(location.is_writable, roots), None)
        if root and not self.store.only_planned:
            system.make_private(os.path.dirname(root))
        return self.store.at([root] if root else [])

    def _store_for(self, recipe: Recipe) -> Store:
        return self.plain_store if recipe.needs_plain_path else self.store

    def path_of(self, recipe: Recipe, tool: Tool) -> list[Path]:
        """Return each path at which the tool's program is, or would be put."""
        roots = self._store_for(recipe).roots
        return [Path(root, "tools", entry_name(tool), recipe.program) for root in roots]

    def find(self, recipe: Recipe, tool: Tool) -> Path | None:
        entry = self._store_for(recipe).find(entry_name(tool))
        return entry and entry / recipe.program

    def install(self, recipe: Recipe, tool: Tool) -> Path:
        """Put the tool in the store unless it is there, and return the path of its program."""
        is_local = "://" not in (self.request.options.conda_channel or "://")
        has_no_source = (
            self.request.options.offline and not self.request.options.find_links and not is_local
        )
        if self.store.only_planned and has_no_source and not self.find(recipe, tool):
            raise DownloadError("tcprov is offline")
        fill, task = partial(self._fill, recipe, tool), f"downloading {recipe.name_of(tool)}"
        entry = self._store_for(recipe).build(entry_name(tool), fill, task, [recipe.program])
        return entry / recipe.program

    def _fill(self, recipe: Recipe, tool: Tool, folder: Path) -> None:
        from .transfer import fetch_into

        def start_afresh() -> None:
            shutil.rmtree(folder)
            folder.mkdir()

        def fetch(source: Location, artifact: Artifact) -> None:
            fetch_into(self.sources.client_for(artifact, source), source, artifact, recipe, folder)

        self._from_any_option(recipe, tool, tool.download_size, fetch, start_afresh)
        if recipe.finish:
            recipe.finish(tool, folder)
        if not (folder / recipe.program).is_file():
            raise DownloadError(f"the download of {recipe.name_of(tool)} holds no {recipe.program}")

    def download(self, recipe: Recipe, tool: Tool, destination: Path) -> list[Path]:
        """Save the tool's packages whole under their own names, for TCPROV_FIND_LINKS or pip."""
        from .transfer import fetch_file

        def fetch(source: Location, artifact: Artifact) -> None:
            path = destination / artifact.filename
            if not path.exists():
                with tempfile.TemporaryDirectory(prefix=".part-", dir=destination) as staging:
                    fetch_file(
                        self.sources.client_for(artifact, source),
                        source,
                        artifact,
                        Path(staging, "file"),
                    )
                    os.replace(Path(staging, "file"), path)

        for artifact in (part for option in tool.options_to_try for part in option):
            path = destination / artifact.filename
            is_pinned_file = path.is_file() and file_hash(path) == artifact.sha256
            if os.path.lexists(path) and not is_pinned_file:
                raise DownloadError(
                    f"{path} is not the file that tcprov would download, so it is left as it is; "
                    "remove it, or name another folder"
                )
        size = sum(part.size for part in tool.options_to_try[0])
        option = self._from_any_option(recipe, tool, size, fetch, lambda: None)
        return [destination / artifact.filename for artifact in option]

    def _from_any_option(
        self,
        recipe: Recipe,
        tool: Tool,
        size: int,
        fetch: Callable[[Location, Artifact], None],
        undo: Callable[[], None],
    ) -> tuple[Artifact, ...]:
        errors: list[DownloadError] = []
        news = [f"Downloading {recipe.name_of(tool)} ({megabytes(size)})."]

        def obtain(artifact: Artifact) -> bool:
            for source in self.sources.locate(artifact, errors):
                if news and isinstance(source, str):
                    announce(news.pop())
                try:
                    fetch(source, artifact)
                    return True
                except DownloadError as error:
                    errors.append(error)
            return False

        for option in tool.options_to_try:
            if all(map(obtain, option)):
                return option
            undo()
        if self.sources.offline:
            errors = (
                errors
                if self.request.options.find_links
                else [e for e in errors if not e.is_absent]
            )
            failure = combined([DownloadError("tcprov is offline"), *errors])
            failure.is_absent = True  # a local folder may still hold another release
            raise failure
        unlisted = (
            "no source that your settings allow has this kind of package; name one in "
            "TCPROV_INDEX_URL, TCPROV_CONDA_CHANNEL or TCPROV_REDIST_URL"
        )
        raise combined(errors or [DownloadError(unlisted)])
