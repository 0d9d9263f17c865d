"""Add up the size of a folder, within a time limit."""

from __future__ import annotations

import os
import time
from contextlib import suppress


def folder_size(folder: str, seconds: float) -> tuple[int, bool]:
    """Return the bytes in the folder's files, and whether there was time to count them all."""
    total, deadline = 0, time.monotonic() + seconds
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
            if time.monotonic() > deadline:
                return total, False
    return total, True
