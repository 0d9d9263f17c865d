"""Resolve PATH and its like. A plan depends on what they lead to, and not on their text."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

from tcprov import check_list, system
from tcprov.system import native

VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
_PACKAGE_PREFIXES = tuple(name for check in check_list.ALL for name in check.packages)


def listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (OSError, ValueError):
        return []


def packages_in(folder: str) -> list[str]:
    """Return the names of the packages in this folder that some check depends on."""
    return sorted(name for name in listing(folder) if name.lower().startswith(_PACKAGE_PREFIXES))


def _folders(environ: Mapping[str, str], variable: str) -> Iterable[str]:
    entries = environ.get(variable, os.defpath if variable == "PATH" else "").split(os.pathsep)
    return dict.fromkeys(entry.rstrip("/") for entry in entries if entry)


def _first(name: str, folders: Iterable[str]) -> str | None:
    for folder in folders:
        if os.access(f"{folder}/{name}{native.EXE}", os.X_OK):
            return folder
    return None


def _holds_a_library(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(".so" in entry.name for entry in entries)
    except (OSError, ValueError):
        return False


def _user_sites(environ: Mapping[str, str]) -> list[str]:
    """Return where `pip install --user` puts packages, since homes differ between containers."""
    home = system.home(environ)
    if not home:
        return []
    lib = f"{home}/.local/lib"
    return [f"{lib}/{python}/site-packages" for python in sorted(listing(lib))]


def resolved(environ: Mapping[str, str], programs: Iterable[str]) -> object:
    """Return the folder of each program, and those that hold packages or libraries."""
    folders = _folders(environ, "PATH")
    names = (
        word
        for name in programs
        for word in (environ.get(name[1:], "").split() if name.startswith("$") else [name])
    )
    return (
        [_first(name, folders) for name in dict.fromkeys(names)],
        list(filter(packages_in, [*_folders(environ, "PYTHONPATH"), *_user_sites(environ)])),
        list(filter(_holds_a_library, _folders(environ, "LD_LIBRARY_PATH"))),
    )


def rebased(value: str, former: str, current: str) -> str:
    """Return `value`, which a repair made by adding to `former`, with `current` in its place."""
    separator = os.pathsep
    padded, inner = f"{separator}{value}{separator}", f"{separator}{former}{separator}"
    before, found, after = padded.rpartition(inner) if former else (padded, inner, "")
    if not found:
        return value
    return separator.join(filter(None, [before.strip(separator), current, after.strip(separator)]))
