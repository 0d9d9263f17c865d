"""Version numbers, held as tuples of integers."""

from __future__ import annotations

Version = tuple[int, ...]


def parse_version(text: str) -> Version | None:
    """Return (12, 9) for "12.9", or None if the text is not a dotted version."""
    parts = text.split(".")
    if all(part.isascii() and part.isdigit() and len(part) < 6 for part in parts):
        return tuple(map(int, parts))
    return None


def dotted(version: Version) -> str:
    return ".".join(map(str, version))
