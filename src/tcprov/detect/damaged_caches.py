"""Find damaged files in the user's kernel caches. tcprov never deletes them."""

from __future__ import annotations

import itertools
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from tcprov.activation.damage import is_whole_elf

QUICK_SECONDS = 1  # a cache on NFS may hold millions of files
REFRESH_SECONDS = 10  # the limit when the user asks for a new check
THOROUGH_SECONDS = 30  # the limit after a compile has failed on what looks like damage
_MAX_TEXT_BYTES = 1 << 20
# Triton names an entry's folder after a hash: in hex, in base32, or in base64 (Triton 3.2).
_ENTRY = r"(?:[0-9a-f]{32,64}|[A-Z2-7]{52}|[\w-]{43})"
# What each cache holds, as paths within its folder. Anything else there is the user's own.
TRITONS_FILES = re.compile(rf"{_ENTRY}(?:/[^/]+)?")
INDUCTORS_FILES = re.compile(
    r"[a-z2-7]{2}(?:/[a-z0-9]{51,64}\.[\w.]+)?|fxgraph|aotautograd|locks"
    rf"|triton(?:/\d+(?:/{TRITONS_FILES.pattern})?)?"
)


def _is_readable_text(path: str, is_suspect: bool) -> bool:
    with open(path, "rb") as file:
        content = file.read()
    try:
        if not path.endswith(".py"):
            return json.loads(content) is not None
        if is_suspect:  # parsing every kernel would take too long
            compile(content, path, "exec", dont_inherit=True)
    except (ValueError, SyntaxError):
        return False
    return bool(content) and b"\0" not in content


def is_damaged(path: str, is_suspect: bool = False) -> bool:
    with suppress(OSError):
        size = os.stat(path).st_size
        if os.path.isdir(path):
            # For example, root made this folder in the user's cache.
            # Triton never writes to an entry's folder again, so that need not be writable.
            is_entry = re.fullmatch(_ENTRY, os.path.basename(path))
            return not is_entry and not os.access(path, os.W_OK | os.X_OK)
        if is_suspect and path.endswith(".so"):
            return True  # it did not load, so it is badly linked or built for another environment
        if path.endswith((".so", ".cubin")):
            return not is_whole_elf(path) and not _is_being_written(path)
        if path.endswith((".json", ".best_config", ".py")) and size < _MAX_TEXT_BYTES:
            return not _is_readable_text(path, is_suspect) or _lacks_its_cubin(path)
    return False


def _is_being_written(path: str) -> bool:
    """Return whether the file is growing.

    Inductor links in place, and another rank may be at it.
    """
    before = os.stat(path)
    if time.time() - before.st_mtime > 5:
        return False
    time.sleep(1)
    return os.stat(path).st_mtime_ns != before.st_mtime_ns


def _lacks_its_cubin(path: str) -> bool:
    """Return whether this is the index of a Triton kernel that has its metadata but no cubin.

    Triton compiles the kernel again if the metadata is gone, but fails if only the cubin is.
    """
    if not os.path.basename(path).startswith("__grp__"):
        return False
    with open(path, "rb") as file:
        index = json.load(file)
    files = index.get("child_paths") if isinstance(index, dict) else None
    if not isinstance(files, dict):
        return False
    exists = {os.path.splitext(name)[1]: os.path.exists(str(at)) for name, at in files.items()}
    return exists.get(".json", False) and not exists.get(".cubin", True)


def _owned(cache: str, layout: re.Pattern[str], inner: str, deadline: float) -> Iterator[str]:
    """Yield the files and folders below `inner` that belong to the cache's layout."""
    with suppress(OSError), os.scandir(os.path.join(cache, inner)) as entries:
        for entry in entries:
            if time.monotonic() > deadline:
                return
            if layout.fullmatch(inner + entry.name):
                yield os.path.normpath(entry.path)
                if entry.is_dir():
                    yield from _owned(cache, layout, f"{inner}{entry.name}/", deadline)


def first_damaged_file(
    cache: str, layout: re.Pattern[str], suspects: Iterable[str], seconds: float
) -> str | None:
    """Return a damaged file of this cache, or None if none is found in that many seconds.

    `suspects` are the files that a failed compile named. They are looked at first.
    """
    inside = (path for path in suspects if path.startswith(cache + os.sep))
    owned = (p for p in inside if layout.fullmatch(p[len(cache) + 1 :].replace(os.sep, "/")))
    damaged = itertools.chain(
        (path for path in owned if is_damaged(path, is_suspect=True)),
        filter(is_damaged, _owned(cache, layout, "", time.monotonic() + seconds)),
    )
    return next(damaged, None)
