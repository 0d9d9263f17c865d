"""Install a tool from the manifest into the store, or fetch its files for another machine."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from tcprov.log import announce
from tcprov.manifest import Artifact, Tool
from tcprov.warm.parsing import dotted
from tcprov.warm.settings import Settings
from tcprov.wording import megabytes

from .errors import SupplyError, combined
from .store import Store, file_hash, short_hash

if TYPE_CHECKING:
    from .sources import Location, Sources

# zig builds libc stubs on first use, and must be able to keep them somewhere.
_ZIG_CC = """#!/bin/sh
ZIG_GLOBAL_CACHE_DIR=${TRITON_CACHE_DIR:-${TRITON_HOME:-$HOME}/.triton/cache}/zig
ZIG_GLOBAL_CACHE_DIR=${TCPROV_ZIG_CACHE:-$ZIG_GLOBAL_CACHE_DIR}
export ZIG_GLOBAL_CACHE_DIR ZIG_LOCAL_CACHE_DIR="$ZIG_GLOBAL_CACHE_DIR"
exec "${0%/*}/../zig" cc "$@"
"""


def entry_name(tool: Tool) -> str:
    pinned = short_hash(*(part.sha256 for part in tool.options[0]))
    return f"{tool.name}-{dotted(tool.version)}-{tool.machine}-{pinned}"


def _complete(tool: Tool, folder: Path) -> None:
    """Add what the packages leave out."""
    if tool.name == "cc":
        (folder / "bin").mkdir()
        (folder / "bin/cc").write_text(_ZIG_CC)
    if tool.name == "nvcc" and (folder / "lib").is_dir():
        (folder / "lib64").symlink_to("lib")
        for library in list(folder.glob("**/lib*.so.*")):
            stem, _, version = library.name.partition(".so.")
            for name in (f"{stem}.so", f"{stem}.so.{version.split('.')[0]}"):
                if not os.path.lexists(library.with_name(name)):
                    library.with_name(name).symlink_to(library.name)
    if not (folder / "bin" / tool.name).is_file():
        raise SupplyError(f"the download of {tool} holds no bin/{tool.name}")


class Supplier:
    def __init__(self, settings: Settings, store: Store, prefix: str) -> None:
        self.settings, self.store, self.prefix = settings, store, prefix
        self._other_bytes = 0

    @cached_property
    def sources(self) -> Sources:
        from .sources import Sources  # with requests, which a healthy machine never needs

        return Sources(self.settings, self.prefix)

    @property
    def downloaded_bytes(self) -> int:
        has_begun = "sources" in vars(self)
        return self._other_bytes + (self.sources.client.received_bytes if has_begun else 0)

    def count(self, size: int) -> None:
        self._other_bytes += size

    def close(self) -> None:
        if "sources" in vars(self):
            self.sources.client.close()

    def install(self, tool: Tool) -> Path:
        """The tool's executable."""
        name = entry_name(tool)
        has_no_source = self.settings.offline and not self.settings.find_links
        if self.store.only_planned and has_no_source and not self.store.find(name):
            raise SupplyError("tcprov is offline")
        entry = self.store.build(name, partial(self._fill, tool), f"downloading {tool}")
        return entry / "bin" / tool.name

    def _fill(self, tool: Tool, folder: Path) -> None:
        from .download import fetch_into

        def start_afresh() -> None:
            shutil.rmtree(folder)
            folder.mkdir()

        def fetch(source: Location, artifact: Artifact) -> None:
            fetch_into(self.sources.client, source, artifact, tool.name, folder)

        self._from_any_option(tool, tool.download_size, fetch, start_afresh)
        _complete(tool, folder)

    def download(self, tool: Tool, destination: Path) -> list[Path]:
        """Whole files under their own names, as TCPROV_FIND_LINKS and pip both take them."""
        from .download import fetch_file

        def fetch(source: Location, artifact: Artifact) -> None:
            path = destination / artifact.filename
            if not (path.is_file() and file_hash(path) == artifact.sha256):
                with tempfile.TemporaryDirectory(prefix=".part-", dir=destination) as staging:
                    fetch_file(self.sources.client, source, artifact, Path(staging, "file"))
                    os.replace(Path(staging, "file"), path)

        size = sum(part.size for part in tool.options[0])
        option = self._from_any_option(tool, size, fetch, lambda: None)
        return [destination / artifact.filename for artifact in option]

    def _from_any_option(
        self,
        tool: Tool,
        size: int,
        fetch: Callable[[Location, Artifact], None],
        undo: Callable[[], None],
    ) -> tuple[Artifact, ...]:
        errors: list[SupplyError] = []
        news = [f"Downloading {tool} ({megabytes(size)})."]

        def obtain(artifact: Artifact) -> bool:
            for source in self.sources.locate(artifact, errors):
                if news and isinstance(source, str):
                    announce(news.pop())
                try:
                    fetch(source, artifact)
                    return True
                except SupplyError as error:
                    errors.append(error)
            return False

        for option in tool.options:
            if all(map(obtain, option)):
                return option
            undo()
        if self.settings.offline:
            errors = errors if self.settings.find_links else [e for e in errors if not e.is_absent]
            failure = combined([SupplyError("tcprov is offline"), *errors])
            failure.is_absent = True  # a local folder may still hold another release
            raise failure
        raise combined(errors or [SupplyError("no source that you have named offers it")])
