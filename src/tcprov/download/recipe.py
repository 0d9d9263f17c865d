"""How a tool's packages become a folder in the store. Each part brings its own."""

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
    place: Callable[[Artifact, str], str | None]  # where a member belongs; None leaves it out
    finish: Callable[[Tool, Path], None] | None = None  # adds what the packages leave out
    title: str | None = None  # for messages, where it is not the tool's name
    needs_plain_path: bool = False  # with no space or shell character

    def name_of(self, tool: Tool) -> str:
        return f"{self.title or self.tool} {dotted(tool.version)}"
