"""The recipe for conda-forge's g++, which serves both Inductor and nvcc."""

from __future__ import annotations

import re
from pathlib import Path

from tcprov.download.recipe import Recipe
from tcprov.manifest import Artifact, Tool

# The shared libstdc++ is left out too. Builds then link the static one, and so also load beside an
# older system's.
_NOT_NEEDED = re.compile(
    r"^(share|include|info)/|sysroot/(.*/)?(locale|gconv|s?bin|share|libexec)/|/plugin/|cc1obj"
    r"|/lto1$|lto-dump|/lib[a-z]+san[._]|libstdc\+\+\.so|sysroot/.*/lib(c|m-.*)\.a$"
)


def _place(artifact: Artifact, path: str) -> str | None:
    return None if _NOT_NEEDED.search(path) else path


def _finish(tool: Tool, folder: Path) -> None:
    for name in ("g++", "gcc"):
        for program in folder.glob(f"bin/*-conda-linux-gnu-{name}"):
            (folder / "bin" / name).symlink_to(program.name)
    for library in folder.glob("lib/libgomp.so.1.*"):
        library.with_name("libgomp.so.1").symlink_to(library.name)
    # conda would write the environment's path into this file. %R stands for the sysroot, wherever
    # the cache lies.
    for specs in folder.glob("lib/gcc/*/*/specs"):
        flags = "-rpath %R/../../lib --exclude-libs libstdc++.a"
        text = re.sub(r"-rpath /[^ }]+", flags, specs.read_text())
        # Debian's Python.h includes a file from /usr/include. The sysroot's own headers still come
        # first.
        specs.write_text(text.replace("*cpp:\n", "*cpp:\n-idirafter /usr/include "))


RECIPE = Recipe("c++", "bin/g++", _place, _finish, title="g++", needs_plain_path=True)
