"""Deal with the operating system. `native` holds what differs, and the rest holds everywhere."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress

from .interface import FULL as FULL
from .interface import NOEXEC as NOEXEC
from .interface import System

if sys.platform == "win32":
    from . import windows as _module
else:
    from . import linux as _module


native: System = _module

MIN_FREE_BYTES = 16 << 20


def home(environ: Mapping[str, str]) -> str | None:
    folder = native.home(environ)
    return folder if os.path.isabs(folder) and os.path.isdir(folder) else None


def interpreter_in(prefix: str) -> str | None:
    return next(filter(os.path.isfile, native.interpreters_in(prefix)), None)


def absolute(paths: Iterable[str]) -> list[str]:
    """Make the paths absolute.

    Relative ones are left out if the working folder has been deleted.
    """
    try:
        here = os.getcwd()
    except OSError:
        here = ""
    return [os.path.normpath(os.path.join(here, p)) for p in paths if here or os.path.isabs(p)]


def upwards(folder: str) -> list[str]:
    """Return the folder, and each folder above it."""
    folders = absolute([folder])
    while folders and os.path.dirname(folders[-1]) != folders[-1]:
        folders.append(os.path.dirname(folders[-1]))
    return folders


def nearest_existing(path: str) -> str:
    path = os.path.abspath(path)
    while not os.path.lexists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path


def read_text(path: str | os.PathLike[str]) -> str:
    """Return the file's text, or "" if it cannot be read."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def write_atomically(path: str | os.PathLike[str], text: str, mode: int = 0o644) -> None:
    """Write the file by one rename, since another process may be reading it at this moment."""
    import tempfile  # a cached call writes nothing, and is quicker without it

    folder, name = os.path.split(path)
    handle, draft = tempfile.mkstemp(".part", f"{name}.", folder)
    try:
        with open(handle, "w", encoding="utf-8") as file:
            file.write(text)
        os.chmod(draft, mode)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def is_readable_folder(path: str) -> bool:
    return os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK)


def folder_fault(path: str) -> str | None:
    """Return why programs cannot be written to `path` and run there. It need not exist yet."""
    existing = nearest_existing(path)
    if not os.path.isdir(existing):
        return "is not a folder"
    return native.folder_fault(existing) or (
        FULL if native.free_bytes(existing) < MIN_FREE_BYTES else None
    )


def refuses_writes(path: str) -> bool:
    return native.refuses_writes(nearest_existing(path))


def temporary_folders(environ: Mapping[str, str]) -> list[str]:
    """Return the temporary folders in the order in which Python's tempfile tries them."""
    named = [environ[name] for name in ("TMPDIR", "TEMP", "TMP") if environ.get(name)]
    return [*absolute(named), *native.TEMPORARY_FOLDERS] or [os.path.abspath(os.curdir)]


def spare_places(environ: Mapping[str, str]) -> list[str]:
    """Return the folders on this node in which tcprov may make one of its own."""
    places = [*temporary_folders(environ), *native.SPARE_FOLDERS]
    return list(filter(os.path.isdir, dict.fromkeys(places)))


def make_folder(path: str, mode: int = 0o755) -> None:
    """Make the folder and its parents whatever the umask, since an image must serve any user."""
    if not os.path.isdir(path) and path != os.path.dirname(path):
        make_folder(os.path.dirname(path))
        try:
            os.mkdir(path, mode)
            os.chmod(path, mode | os.stat(path).st_mode & stat.S_ISGID)
        except FileExistsError:
            pass


def make_private(path: str) -> None:
    """Make a folder that only this user can enter. A failure shows later, when it is written to."""
    with contextlib.suppress(OSError):
        make_folder(path, 0o700)


def overlay(environ: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """Return the variables with these changes made. A change to None removes its variable."""
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}
