"""Find C and C++ compilers, and test them by building, since a gcc may lack `as` or headers.

The search order is what Triton would use (CC, gcc, clang), the environment's own (conda's), others
on PATH, and then the system's folders.
"""

from __future__ import annotations

import glob
import os
import shlex
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tcprov.activation.known_errors import error_text
from tcprov.process.children import Runner

from .facts import Python

C_PATTERNS = ("gcc", "clang", "cc", "*-conda*-linux-gnu-gcc", "gcc-[0-9]*", "clang-[0-9]*")
CXX_PATTERNS = ("g++", "g++-[0-9]*", "*-conda*-linux-gnu-g++", "clang++", "clang++-[0-9]*")
_SYSTEM_PATTERNS = ("/usr/bin", "/usr/local/bin", "/opt/rh/*/root/usr/bin")
_C_SOURCE = "#include <dlfcn.h>\n#include <stdlib.h>\nvoid *grab(void) { return malloc(1); }\n"


def on_path(name: str, environ: Mapping[str, str]) -> str | None:
    return shutil.which(name, path=environ.get("PATH", os.defpath))


def command_in(value: str) -> list[str]:
    """Return the command that a value of CXX names. It may have several words: `ccache g++`."""
    try:
        return [value] if os.path.isfile(value) else shlex.split(value) or [value]
    except ValueError:
        return [value]


def tritons_choice(environ: Mapping[str, str]) -> str | None:
    if "CC" in environ:
        return environ["CC"]
    return on_path("gcc", environ) or on_path("clang", environ)


def search_folders(python: Python, environ: Mapping[str, str], no_system: bool) -> list[str]:
    prefixes = (python.prefix, environ.get("CONDA_PREFIX"))
    folders = [f"{prefix}/bin" for prefix in prefixes if prefix]
    folders += environ.get("PATH", "").split(os.pathsep)
    if not no_system:
        folders += [folder for pattern in _SYSTEM_PATTERNS for folder in glob.glob(pattern)]
    return [folder for folder in dict.fromkeys(folders) if os.path.isabs(folder)]


def candidates(folders: list[str], patterns: Sequence[str]) -> Iterator[str]:
    seen = set()
    for folder in folders:
        for pattern in patterns:
            for path in sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"), reverse=True):
                if os.path.realpath(path) not in seen and os.access(path, os.X_OK):
                    seen.add(os.path.realpath(path))
                    yield path


class Build:
    """Builds a shared library as Triton does.

    The build starts at once, and `fault` waits for it.
    """

    def __init__(
        self,
        runner: Runner,
        compiler: str | list[str],
        *flags: str,
        source: str = _C_SOURCE,
        suffix: str = ".c",
        env: Mapping[str, str | None] | None = None,
        output: Path | None = None,
    ) -> None:
        # The folder is named after the build, so that the same build, if it was started early, is
        # recognised.
        name = f"build-{zlib.crc32(ascii((compiler, flags, source, env or {})).encode()):08x}"
        self._path = Path(runner.scratch, name, "test" + suffix)
        if not self._path.exists():
            self._path.parent.mkdir()
            self._path.write_text(source)
        self._library = output or self._path.with_suffix(".so")
        arguments = (str(self._path), "-O3", "-shared", "-fPIC", "-o", str(self._library), *flags)
        command = [compiler] if isinstance(compiler, str) else compiler
        self._child = runner.start([*command, *arguments], env, runner.timeout)

    def fault(self) -> str | None:
        result = self._child.result()
        if result.ok:
            return None if self._library.exists() else "it writes no output"
        return error_text.cause(result.output.replace(f"{self._path}:", "line "), result.last_words)
