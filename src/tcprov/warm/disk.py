"""Questions about any folder: where it is, and whether it can hold programs."""

from __future__ import annotations

import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

MIN_FREE_BYTES = 16 << 20
FULL = "is full"
NOEXEC = "is mounted noexec"


def home(environ: Mapping[str, str]) -> str | None:
    folder = environ.get("HOME") or os.path.expanduser("~")
    return folder if os.path.isabs(folder) and os.path.isdir(folder) else None


def absolute(paths: Iterable[str]) -> list[str]:
    """Relative paths are left out where the working folder has been deleted."""
    try:
        here = os.getcwd()
    except OSError:
        here = ""
    return [os.path.normpath(os.path.join(here, p)) for p in paths if here or os.path.isabs(p)]


def upwards(folder: str) -> list[str]:
    """That folder, and each above it."""
    folders = absolute([folder])
    while folders and os.path.dirname(folders[-1]) != folders[-1]:
        folders.append(os.path.dirname(folders[-1]))
    return folders


def nearest_existing(path: str) -> str:
    path = os.path.abspath(path)
    while not os.path.lexists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path


def is_readable_folder(path: str) -> bool:
    return os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK)


def folder_fault(path: str) -> str | None:
    """Why programs cannot be written to and run from `path`, which need not exist yet."""
    existing = nearest_existing(path)
    if not os.path.isdir(existing):
        return "is not a folder"
    if sys.platform != "linux":
        return None if os.access(existing, os.W_OK) else "is read-only"
    disk = os.statvfs(existing)
    if not os.access(existing, os.W_OK | os.X_OK):
        is_foreign = os.stat(existing).st_uid != os.getuid() and not disk.f_flag & os.ST_RDONLY
        return "belongs to another user" if is_foreign else "is read-only"
    if disk.f_flag & os.ST_NOEXEC:
        return NOEXEC
    if disk.f_blocks and disk.f_bavail * disk.f_frsize < MIN_FREE_BYTES:
        return FULL
    return FULL if disk.f_files and not disk.f_favail else None


def temporary_folders(environ: Mapping[str, str]) -> list[str]:
    """In the order that Python's tempfile tries them."""
    named = [environ[name] for name in ("TMPDIR", "TEMP", "TMP") if environ.get(name)]
    return [*absolute(named), "/tmp", "/var/tmp"]


def is_plain(path: str) -> bool:
    """Whether a path survives being pasted, unquoted, into a shell command."""
    return all(letter.isalnum() or letter in "/._-+,@=" for letter in path)


def make_folder(path: str, mode: int = 0o755) -> None:
    """Like `mkdir -p`, whatever the umask: an image built by root must serve any user."""
    if not os.path.isdir(path):
        make_folder(os.path.dirname(path))
        try:
            os.mkdir(path, mode)
            os.chmod(path, mode | os.stat(path).st_mode & stat.S_ISGID)
        except FileExistsError:
            pass


def make_private(path: str) -> None:
    """For a cache that the user did not name. A failure shows when the cache is written."""
    try:
        make_folder(path, 0o700)
    except OSError:
        pass
