"""List and free the cache. Only files that tcprov made are ever deleted."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tcprov.warm import receipts

from . import store

_RECEIPT = re.compile(r"[0-9a-f]{16}\.(json|\w+\.part)")
_ENTRY = re.compile(r"[a-z-]+-.*[0-9a-f]{12}")
_LOCK = re.compile(rf"([0-9a-f]{{16}}|{_ENTRY.pattern})\.(lock|held)")


@dataclass(frozen=True)
class Item:
    kind: str  # tool, receipt, work (kernel caches that were moved here), partial, lock
    path: Path
    is_needed: bool

    @property
    def size(self) -> int:
        files = [self.path, *(Path(at, n) for at, _, names in os.walk(self.path) for n in names)]
        return sum(file.lstat().st_size for file in files if os.path.isfile(file))


def _children(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    found = [] if folder.is_symlink() else sorted(folder.glob("*"))
    return [path for path in found if pattern.fullmatch(path.name) and not path.is_symlink()]


def items(root: Path) -> Iterator[Item]:
    in_use: set[str] = set()
    for path in _children(root / "receipts", _RECEIPT):
        _, receipt = receipts.load(str(path)) or (None, None)
        # Other stamps may be of another node's files, so they cannot be judged from here.
        stamped = [Path(s[1]) for s in receipt.stamps if s[2]] if receipt else []
        tools = [file for file in stamped if root / "tools" in file.parents]
        is_live = receipt is not None and not receipt.is_expired and os.path.exists(receipt.python)
        is_needed = is_live and all(file.exists() for file in tools)
        if is_needed:
            in_use.update(file.relative_to(root / "tools").parts[0] for file in tools)
        yield Item("receipt", path, is_needed)
    for path in _children(root / "tools", _ENTRY):
        if (path / store.INDEX).exists():
            is_wanted = path.name in in_use or (path / store.KEPT).exists()
            yield Item("tool", path, is_wanted and store.is_whole(path))
    abandoned = set(store.abandoned_staging(root / "tools"))
    for path in _children(root / "tools", re.compile(re.escape(store.STAGING_PREFIX) + r"\w+")):
        yield Item("partial", path, path not in abandoned)
    for path in _children(root / "work", re.compile(r"\d+")):
        yield Item("work", path, True)
    for path in _children(root / "locks", _LOCK):
        yield Item("lock", path, True)


def _remove_empty_folders(top: Path) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)


def _remove(item: Item) -> None:
    listed = store.listed_files(item.path) if item.kind == "tool" else None
    if listed is not None:
        # The index goes last, so that an interrupted removal can be finished.
        for path in (item.path / name for name in (*listed, store.KEPT, store.INDEX)):
            if path.parent.resolve().is_relative_to(item.path.resolve()):
                path.unlink(missing_ok=True)
        _remove_empty_folders(item.path)
    elif item.path.is_dir():
        shutil.rmtree(item.path)
    else:
        item.path.unlink(missing_ok=True)


def free(root: Path, everything: bool) -> tuple[int, int]:
    """Remove what is not needed, or everything; returns the count and the bytes."""
    doomed = [item for item in items(root) if everything or not item.is_needed]
    size = sum(item.size for item in doomed)
    for item in doomed:
        _remove(item)
    if everything:
        for name in ("receipts", "tools", "work", "locks", ""):
            with suppress(OSError):
                (root / name).rmdir()
    return sum(item.kind != "lock" for item in doomed), size
