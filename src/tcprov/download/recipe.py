"""A recipe says how a tool's packages become a folder in the store. Checks define them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tcprov.manifest import Artifact, Tool
from tcprov.versions import dotted


@dataclass(frozen=True)
class Recipe:
    tool: str  # its name in the manifest, and for `tcprov install`
    program: str  # the file to run, within the folder
    # Returns the path of a package's member within the folder, or None to leave that member out.
    place: Callable[[Artifact, str], str | None]
    finish: Callable[[Tool, Path], None] | None = None  # adds what the packages leave out
    title: str | None = None  # the name for messages, if it differs from `tool`
    needs_plain_path: bool = False  # its path may hold no space or shell character

    def name_of(self, tool: Tool) -> str:
        return f"{self.title or self.tool} {dotted(tool.version)}"
