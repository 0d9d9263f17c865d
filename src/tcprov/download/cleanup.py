"""List and free the cache. Only files that tcprov made are ever deleted."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tcprov.activation import host_name
from tcprov.cache import bytecode_folders, plans
from tcprov.cache.location import UNUSED_SECONDS
from tcprov.model import Plan
from tcprov.process import locks

from . import store

_PLAN_FILE = re.compile(r"[0-9a-f]{16}\.(json|[\w.]+\.part)")
_ENTRY = re.compile(r"[a-z+-]+-.*[0-9a-f]{12}")
_ENTRY_IN_PATH = r"[\w.+-]+"
# The .said files are those of cache/notices.py.
_LOCK = re.compile(rf"([0-9a-f]{{16}}|{_ENTRY.pattern})\.(lock|held|said)")

MAX_PLANS = 2000


@dataclass(frozen=True)
class Item:
    # A "work" item is a temporary or cache folder that was moved here. Its files belong to the
    # user's programs.
    kind: Literal["tool", "plan", "work", "partial", "lock", "bytecode"]
    path: Path
    is_needed: bool
    is_being_written: bool = False

    @property
    def size(self) -> int:
        size = 0
        for file in [
            self.path,
            *(Path(at, n) for at, _, names in os.walk(self.path) for n in names),
        ]:
            with suppress(OSError):
                size += 0 if file.is_dir() else file.lstat().st_size
        return size


def _children(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    found = [] if folder.is_symlink() else sorted(folder.glob("*"))
    return [path for path in found if pattern.fullmatch(path.name) and not path.is_symlink()]


def _age(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except OSError:
        return 0


def view_of(python: str) -> list[Any]:
    """Return this node's name, and the identity of each existing folder above the interpreter."""
    folders = []
    for folder in Path(python).parents:
        with suppress(OSError):
            folders.append([str(folder), folder.stat().st_dev, folder.stat().st_ino])
    return [host_name(), folders]


def _is_deleted(plan: Plan) -> bool:
    """Return whether the plan's interpreter is gone, and not just on another node or mount."""
    if os.path.lexists(plan.python) or not plan.seen_from:
        return False
    node, folders = view_of(plan.python)
    return node == plan.seen_from[0] and all(f in plan.seen_from[1] for f in folders)


def running_jobs(root: Path) -> dict[int, set[str]]:
    """Return the processes on this node that use this cache, each with the names of its tools."""
    pattern = re.compile(re.escape(f"{root}/tools/") + rf"({_ENTRY_IN_PATH})")
    jobs = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            # /proc does not show variables that were set after the start, which is why `activate`
            # also keeps its tools' folders open.
            texts = [os.fsdecode((process / "environ").read_bytes())]
            texts += map(os.path.realpath, (process / "fd").iterdir())
            tools = set(pattern.findall("\0".join(texts)))
            if tools and int(process.name) != os.getpid():
                jobs[int(process.name)] = tools
    return jobs


def items(root: Path) -> Iterator[Item]:
    busy = locks.in_use(root)
    in_use = {name for tools in running_jobs(root).values() for name in tools}
    for path in _children(root / "receipts", _PLAN_FILE):
        _, plan = plans.read(str(path)) or (None, None)
        # Only the plan's tools are judged here, since its other files may lie on another node.
        files = [Path(file.path) for file in plan.files if file.state] if plan else []
        tools = [file for file in files if root / "tools" in file.parents]
        # An expired failure may have repairs too, and the job that got them may still be running.
        is_live = plan is not None and not _is_deleted(plan) and _age(path) < UNUSED_SECONDS
        is_needed = is_live and all(file.exists() for file in tools)
        if is_needed:
            in_use.update(file.relative_to(root / "tools").parts[0] for file in tools)
        yield Item("plan", path, is_needed, path.suffix == ".part" and bool(busy))
    for path in _children(root / "tools", _ENTRY):
        if (path / store.INDEX).exists():
            # A check that is under way has no plan yet that names its tools.
            is_wanted = bool(busy) or path.name in in_use or (path / store.KEPT).exists()
            yield Item("tool", path, is_wanted and store.is_whole(path))
    abandoned = set(store.abandoned_staging(root / "tools"))
    for path in _children(root / "tools", re.compile(re.escape(store.STAGING_PREFIX) + r"\w+")):
        yield Item("partial", path, path not in abandoned, bool(busy) and path not in abandoned)
    for path in _children(root / "work", re.compile(r"\d+")):
        yield Item("work", path, True)
    for path in _children(root / "locks", _LOCK):
        yield Item("lock", path, _age(path) < UNUSED_SECONDS, path.stem in busy)


def bytecode_items(root: Path) -> Iterator[Item]:
    """Yield the entries of kept bytecode. One is needed while its source is there, unchanged."""
    entries = bytecode_folders.entries(root)
    surplus = set(bytecode_folders.old_or_too_many(entries))
    for entry in entries:
        is_needed = entry not in surplus and bytecode_folders.has_its_source(entry)
        yield Item("bytecode", Path(entry.path), is_needed)


def clear_old_entries(root: Path) -> None:
    """Remove plans, locks and bytecode that are old or too many. This runs after every check."""
    for entry in bytecode_folders.old_or_too_many(bytecode_folders.entries(root)):
        with suppress(OSError):
            os.unlink(entry.path)
    for folder, pattern in (("receipts", _PLAN_FILE), ("locks", _LOCK)):
        by_age = sorted((_age(path), path) for path in _children(root / folder, pattern))
        for rank, (age, path) in enumerate(by_age):
            if age > UNUSED_SECONDS or rank >= MAX_PLANS:
                with suppress(OSError):
                    path.unlink()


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
        shutil.rmtree(item.path, ignore_errors=True)
    else:
        item.path.unlink(missing_ok=True)


def free(root: Path, found: Iterable[Item], everything: bool) -> tuple[int, int]:
    """Remove the items that are not needed, or all. Return the number of items and of bytes."""
    doomed = [
        item
        for item in found
        if (everything or not item.is_needed) and item.kind != "work" and not item.is_being_written
    ]
    size = sum(item.size for item in doomed)
    for item in doomed:
        _remove(item)
    if everything and not locks.in_use(root):
        for name in ("receipts", "tools", "locks", bytecode_folders.FOLDER, ""):
            with suppress(OSError):
                (root / name).rmdir()
    return sum(item.kind != "lock" for item in doomed), size
