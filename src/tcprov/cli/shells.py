"""Changes of variables as shell code."""

from __future__ import annotations

import shlex
from collections.abc import Mapping


def objection(shell: str, name: str, value: str | None) -> str | None:
    """Why this change cannot be written for that shell."""
    if shell != "dotenv":
        return None if name.isascii() and name.isidentifier() else f"no shell can export {name}"
    if value is None:
        return f"a dotenv file cannot unset {name}"
    return f"a dotenv file cannot hold the line break in {name}" if {*"\r\n"} & {*value} else None


def _line(shell: str, name: str, value: str | None) -> str:
    if shell == "dotenv":
        return f"{name}={value}"  # GitHub and Docker take quotes as part of the value
    if shell != "fish":
        return f"unset {name};" if value is None else f"export {name}={shlex.quote(value)};"
    if value is None:
        return f"set -e -g {name}; or true;"
    # Inside fish's single quotes, unlike sh's, a backslash escapes.
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"set -gx {name} '{escaped}';"


def script(shell: str, changes: Mapping[str, str | None]) -> str:
    writable = (change for change in changes.items() if not objection(shell, *change))
    return "".join(_line(shell, *change) + "\n" for change in writable)
