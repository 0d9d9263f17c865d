"""Read which release of tcprov a folder holds, without importing it."""

from __future__ import annotations

import os
import re

OWN_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def release_in(package: str) -> str | None:
    """Return the version of the tcprov in this folder, or None if it is gone."""
    try:
        with open(os.path.join(package, "report.py"), encoding="utf-8", errors="replace") as file:
            stated = re.search(r'^__version__ = "(.+)"', file.read(), re.M)
    except OSError:
        return None
    return stated[1] if stated else None
