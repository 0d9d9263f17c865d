"""File signatures, by which a cached plan notices that a file which it depends on has changed."""

from __future__ import annotations

import os
from typing import Any

from tcprov.model import SignatureKind

from . import search_paths


def current(kind: SignatureKind, path: str) -> Any:
    """Return the state of a path now, or None if it does not exist.

    For the kind "file" that is its size, mode and time. For "packages" it is the relevant packages
    in that folder, and for "exists" it is True.
    """
    if kind == "packages":
        return search_paths.packages_in(path)
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if kind == "exists":
        return True
    return [status.st_size, status.st_mode, status.st_mtime_ns]


def is_current(kind: SignatureKind, path: str, recorded: Any) -> bool:
    now = current(kind, path)
    if kind == "file" and now and recorded and now[2] % 10**9 == 0:
        # Image layers and archives keep only whole seconds.
        recorded = [*recorded[:2], recorded[2] // 10**9 * 10**9]
    return bool(now == recorded)
