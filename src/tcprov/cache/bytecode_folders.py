"""Choose the folders that hold kept bytecode, and list their entries for `tcprov cache`."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tcprov.activation.bytecode import HASH_BYTES
from tcprov.model import Request
from tcprov.system import native

from . import location, volume

FOLDER = "bytecode"
MAX_BYTES = 1 << 30  # for each folder; one torch with what it imports takes about a tenth of this
_ENTRY = re.compile(r"[0-9a-f]{64}(\.\w+\.part)?")
_LONGEST_PATH = 4096


class Entry(NamedTuple):
    used: float
    size: int
    path: str


def variable_for(request: Request) -> str | None:
    """Return the value of TCPROV_BYTECODE, or None if tcprov may keep no bytecode."""
    if request.options.no_bytecode or native.NAME != "Linux":
        return None
    roots, shared = list(location.cache_roots(request)), volume.own_files(request)
    writable = [root for root in roots[-1:] if location.is_writable(root)]
    # A volume that is mounted later hides what an image build has written to that folder.
    if shared and not (request.only_reports and writable):
        writable = [shared]
    folders = {
        "read": [os.path.join(root, FOLDER) for root in filter(None, [*roots, shared])],
        "write": os.path.join(writable[0], FOLDER) if writable and not request.dry_run else None,
    }
    return json.dumps(folders, separators=(",", ":")) if folders["read"] else None


def entries(root: str | os.PathLike[str]) -> list[Entry]:
    """Return the entries in this cache, with the one that was last used first."""
    found, folder = [], os.path.join(root, FOLDER)
    for name in () if os.path.islink(folder) or not os.path.isdir(folder) else os.listdir(folder):
        with suppress(OSError):
            state = os.lstat(os.path.join(folder, name))
            if _ENTRY.fullmatch(name):
                found.append(Entry(state.st_mtime, state.st_size, os.path.join(folder, name)))
    return sorted(found, reverse=True)


def old_or_too_many(found: list[Entry]) -> Iterator[Entry]:
    total = 0
    for entry in found:
        total += entry.size
        if total > MAX_BYTES or time.time() - entry.used > location.UNUSED_SECONDS:
            yield entry


def has_its_source(entry: Entry) -> bool:
    """Return whether the file that this entry was compiled from is still there, unchanged."""
    try:
        with open(entry.path, "rb") as file:
            file.seek(HASH_BYTES)
            digest, path = file.read(HASH_BYTES), file.read(_LONGEST_PATH).partition(b"\0")[0]
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as source:
            return hashlib.sha256(source.read()).digest() == digest
    except OSError:
        return False
