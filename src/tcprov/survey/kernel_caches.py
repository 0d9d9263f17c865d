"""Damage in the user's kernel caches. It is only ever named, never deleted."""

from __future__ import annotations

import itertools
import json
import os

MAX_ENTRIES = 300
MAX_METADATA_BYTES = 1 << 20
_NEVER_EMPTY = (".so", ".cubin", ".json")


def _is_damaged(entry: os.DirEntry[str]) -> bool:
    status = entry.stat()
    if not entry.name.endswith(_NEVER_EMPTY) or not entry.is_file():
        return False
    with open(entry, "rb") as file:
        if not entry.name.endswith(".json"):
            return file.read(4) != b"\x7fELF"
        try:
            return status.st_size < MAX_METADATA_BYTES and json.load(file) is None
        except ValueError:
            return True


def first_damaged_file(folder: str) -> str | None:
    """Looks into a bounded number of entries, since a cache on NFS may hold millions."""
    try:
        with os.scandir(folder) as entries:
            for entry in itertools.islice(entries, MAX_ENTRIES):
                files = list(os.scandir(entry)) if entry.is_dir() else []
                for file in filter(_is_damaged, files[:MAX_ENTRIES]):
                    return file.path
    except OSError:
        pass
    return None
