"""Find damaged files in the user's kernel caches. tcprov never deletes them."""

from __future__ import annotations

import itertools
import json
import os
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from tcprov.environment.program_folders import SUBFOLDER_PREFIX

QUICK_SECONDS = 1  # a cache on NFS may hold millions of files
THOROUGH_SECONDS = 30  # the limit after a compile has failed on what looks like damage
_MAX_TEXT_BYTES = 1 << 20
_MAX_DEPTH = 4  # Inductor keeps Triton's cache in triton/DEVICE/KEY/
_NOT_KERNELS = (SUBFOLDER_PREFIX, "tmp.", "zig", ".")
_ELF_HEADER = struct.Struct("<4s28xQQ6xHHHH")


def _is_whole_elf(path: str, size: int) -> bool:
    """Return whether the file still has the tables of segments and sections that lie at its end."""
    with open(path, "rb") as file:
        header = file.read(_ELF_HEADER.size).ljust(_ELF_HEADER.size)
    magic, segments, sections, segment_size, segment_count, section_size, section_count = (
        _ELF_HEADER.unpack(header)
    )
    end = max(segments + segment_size * segment_count, sections + section_size * section_count)
    return bool(magic == b"\x7fELF" and end <= size)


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
            return not os.access(path, os.W_OK | os.X_OK)
        if is_suspect and path.endswith(".so"):
            return True  # it did not load, so it is badly linked or built for another environment
        if path.endswith((".so", ".cubin")):
            return not _is_whole_elf(path, size) and not _is_being_written(path)
        if path.endswith((".json", ".best_config", ".py")) and size < _MAX_TEXT_BYTES:
            return not _is_readable_text(path, is_suspect)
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


def _files(folder: str, depth: int, deadline: float) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if time.monotonic() > deadline:
                return
            if entry.name.startswith(_NOT_KERNELS):
                continue
            # Triton never writes to an entry's folder again, so that folder need not be writable.
            is_entry_of_tritons = len(entry.name) >= 32
            if not entry.is_dir() or (depth == 0 and not is_entry_of_tritons):
                yield entry.path
            if entry.is_dir() and depth < _MAX_DEPTH:
                yield from _files(entry.path, depth + 1, deadline)


def first_damaged_file(folder: str, suspects: Iterable[str] | None) -> str | None:
    """Return a damaged file in this cache, or None if none is found within the time limit.

    `suspects` are the files that a failed compile named, or None if no compile has failed.
    """
    inside = (
        path
        for path in suspects or ()
        if path.startswith(folder + os.sep)
        and not path.startswith(os.path.join(folder, SUBFOLDER_PREFIX))
    )
    deadline = time.monotonic() + (QUICK_SECONDS if suspects is None else THOROUGH_SECONDS)
    damaged = itertools.chain(
        (path for path in inside if is_damaged(path, is_suspect=True)),
        filter(is_damaged, _files(folder, 0, deadline)),
    )
    return next(damaged, None)
