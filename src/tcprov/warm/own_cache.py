"""Where tcprov keeps things, and whether a folder can hold programs."""

from __future__ import annotations

import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from .settings import Settings

# The cache's format version is in the name of the one folder that tcprov makes there.
LAYOUT = "tcprov-v1"
MIN_FREE_BYTES = 16 << 20


def home(environ: Mapping[str, str]) -> str | None:
    folder = environ.get("HOME") or os.path.expanduser("~")
    return folder if os.path.isabs(folder) and os.path.isdir(folder) else None


def nearest_existing(path: str) -> str:
    path = os.path.abspath(path)
    while not os.path.lexists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path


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
        return "is mounted noexec"
    if disk.f_blocks and disk.f_bavail * disk.f_frsize < MIN_FREE_BYTES:
        return "is full"
    return "is full" if disk.f_files and not disk.f_favail else None


def temporary_folders(environ: Mapping[str, str]) -> list[str]:
    """In the order that Python's tempfile tries them."""
    named = [environ[name] for name in ("TMPDIR", "TEMP", "TMP") if environ.get(name)]
    return [*map(os.path.abspath, named), "/tmp", "/var/tmp"]


def spare_folders(environ: Mapping[str, str]) -> Iterator[str]:
    """Private folders on this node, for when the home cannot serve."""
    if sys.platform != "linux":
        return
    for base in dict.fromkeys([*temporary_folders(environ), "/dev/shm"]):
        folder = os.path.join(base, f"tcprov-{os.getuid()}")
        is_foreign = os.path.lexists(folder) and os.lstat(folder).st_uid != os.getuid()
        if os.path.isdir(base) and not is_foreign and not _is_open_to_all(folder):
            yield folder


def user_cache(environ: Mapping[str, str]) -> str | None:
    if sys.platform != "linux":
        import platformdirs

        return platformdirs.user_cache_dir("tcprov", appauthor=False)
    # platformdirs' answer on Linux, without the import that a warm call cannot afford.
    base = environ.get("XDG_CACHE_HOME", "").strip()
    if os.path.isabs(base):
        return os.path.join(base, "tcprov")
    folder = home(environ)
    return folder and os.path.join(folder, ".cache", "tcprov")


def _is_open_to_all(path: str) -> bool:
    try:
        return os.name == "posix" and bool(os.stat(path).st_mode & stat.S_IWOTH)
    except OSError:
        return False


def _candidates(settings: Settings) -> Iterator[str]:
    if settings.cache_dir:
        if os.path.isfile(settings.cache_dir):
            raise ValueError(f"TCPROV_CACHE_DIR: {settings.cache_dir} is a file: name a folder")
        yield settings.cache_dir
    default = user_cache(settings.environ)
    if default:
        yield default
    yield from spare_folders(settings.environ)


def cache_roots(settings: Settings) -> Iterator[str]:
    """The caches to read, in order. The last is the one to write, if any can be written."""
    for folder in _candidates(settings):
        root = os.path.join(folder, LAYOUT)
        parts = (folder, root, f"{root}/receipts", f"{root}/tools")
        exposed = next(filter(_is_open_to_all, parts), None)
        if exposed and folder == settings.cache_dir:
            raise ValueError(
                f"TCPROV_CACHE_DIR: every user can write to {exposed}, and so could choose the "
                "programs that you run: `chmod o-w` it, or name a folder of your own"
            )
        if not exposed:
            yield root
            if not folder_fault(root):
                return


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
