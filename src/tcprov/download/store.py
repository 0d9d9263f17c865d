"""Keep tools in the cache. Each entry is a folder that appears whole, by one rename.

An entry's `entry.json` lists every file, so that damage is noticed and only tcprov's own files are
ever deleted.
"""

from __future__ import annotations

import copy
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tcprov import system
from tcprov.cache import location
from tcprov.model import Request
from tcprov.process import locks

from .errors import DownloadError

FORMAT = 1
INDEX = "entry.json"
KEPT = "kept"  # marks an entry that `tcprov install` made, which `prune` leaves
STAGING_PREFIX = ".part-"
ABANDONED_SECONDS = 1800


def file_hash(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def short_hash(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:12]


def _state(path: Path, is_hashed: bool) -> object:
    if path.is_symlink():
        return {"link": os.readlink(path)}
    if is_hashed:
        return {"sha256": file_hash(path), "runs": bool(path.stat().st_mode & 0o100)}
    return path.stat().st_size


def listed_files(entry: Path) -> dict[str, object] | None:
    try:
        index = json.loads((entry / INDEX).read_bytes())
        return dict(index["files"]) if index["format"] == FORMAT else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def is_whole(entry: Path) -> bool:
    files = listed_files(entry)
    try:
        return files is not None and all(
            _state(entry / name, is_hashed=isinstance(state, dict)) == state
            for name, state in files.items()
        )
    except OSError:
        return False


def _seal(entry: Path, hashed: Collection[str]) -> None:
    files = {}
    for folder, subfolders, names in os.walk(entry):
        os.chmod(folder, 0o755)
        for path in (Path(folder, name) for name in subfolders + names):
            name = path.relative_to(entry).as_posix()
            if path.is_symlink() or path.is_file():
                if not path.is_symlink():
                    is_program = "bin" in name.split("/")[:-1] or path.stat().st_mode & 0o100
                    path.chmod(0o755 if is_program else 0o644)
                files[name] = _state(path, name in hashed)
    (entry / INDEX).write_text(json.dumps({"format": FORMAT, "files": files}))
    (entry / INDEX).chmod(0o644)


def abandoned_staging(tools: Path) -> Iterator[Path]:
    """Yield the staging folders that are old. A recent one may be in use on another node."""
    for path in tools.glob(STAGING_PREFIX + "*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                yield path


class Store:
    """Reads from every root and writes to the last. With `only_planned`, it writes nothing."""

    def __init__(self, roots: Sequence[str], only_planned: bool, timeout: float) -> None:
        self.roots = roots
        self.only_planned = only_planned
        self.timeout = timeout
        self.planned: list[Path] = []  # the entries that a dry run would have made
        self._handed_out: list[Path] = []

    @classmethod
    def of(cls, request: Request) -> Store:
        return cls(list(location.cache_roots(request)), request.dry_run, request.options.timeout)

    def at(self, roots: Sequence[str]) -> Store:
        """Return a store in other folders, which shares this one's record of entries."""
        other = copy.copy(self)
        other.roots = roots
        return other

    def has_lost_entries(self) -> bool:
        """Return whether `cache clean` has removed an entry since this store handed it out."""
        return not all((entry / INDEX).exists() for entry in self._handed_out)

    def find(self, name: str) -> Path | None:
        entry = next(filter(is_whole, (Path(root, "tools", name) for root in self.roots)), None)
        if entry:
            self._handed_out.append(entry)
        return entry

    def entries(self, pattern: str) -> list[Path]:
        found = (
            entry for root in self.roots for entry in sorted(Path(root, "tools").glob(pattern))
        )
        whole = list(filter(is_whole, found))
        self._handed_out.extend(whole)
        return whole

    def programs(self, pattern: str, program: str) -> list[Path]:
        """Return the path of this program in each matching entry that has it."""
        names = {
            path.parts[-3]
            for r in self.roots
            for path in Path(r, "tools").glob(f"{pattern}/{program}")
        }
        return [entry / program for entry in map(self.find, sorted(names)) if entry]

    def build(
        self,
        name: str,
        fill: Callable[[Path], object],
        task: str = "",
        hashed: Collection[str] = (),
    ) -> Path:
        """Return the entry of this name, which `fill` makes unless it is there and whole.

        Only the `hashed` files are read in order to tell, since a whole toolkit would take seconds
        over NFS. The others are judged by their size.
        """
        entry = self.find(name)
        if entry:
            return entry
        if not self.roots:
            raise DownloadError("there is no folder for tcprov's cache: set TCPROV_CACHE_DIR")
        root = self.roots[-1]
        entry = Path(root, "tools", name)
        if self.only_planned:
            self.planned.append(entry)
            return entry
        try:
            system.make_folder(str(entry.parent))
            with locks.held(
                root, name, task or f"making {name}", lambda: is_whole(entry), self.timeout
            ):
                if not is_whole(entry):
                    _install(entry, fill, hashed)
        except OSError as error:
            raise DownloadError(f"{root} cannot be written ({error.strerror or error})") from None
        self._handed_out.append(entry)
        return entry

    def script(self, name: str, program: str, text: str) -> Path:
        """Make an entry that holds one script, and return the script's path."""

        def fill(folder: Path) -> None:
            (folder / program).parent.mkdir()
            (folder / program).write_text(text, errors="surrogateescape")

        return self.build(f"{name}-{short_hash(text)}", fill, hashed=[program]) / program


def _install(entry: Path, fill: Callable[[Path], object], hashed: Collection[str]) -> None:
    for path in abandoned_staging(entry.parent):
        shutil.rmtree(path, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=entry.parent) as staging:
        draft = Path(staging, "new")
        draft.mkdir()
        fill(draft)
        _seal(draft, hashed)
        if entry.exists() and not is_whole(entry):
            with suppress(FileNotFoundError):
                entry.rename(Path(staging, "damaged"))
        try:
            draft.rename(entry)
        except OSError:
            if not is_whole(entry):  # if the entry is whole, another process has made it first
                raise
