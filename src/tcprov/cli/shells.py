"""Changes of variables as shell code."""

from __future__ import annotations

import shlex
from collections.abc import Mapping


def can_name(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def _line(name: str, value: str | None, is_fish: bool) -> str:
    if not is_fish:
        return f"unset {name};" if value is None else f"export {name}={shlex.quote(value)};"
    if value is None:
        return f"set -e -g {name}; or true;"
    # Inside fish's single quotes, unlike sh's, a backslash escapes.
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"set -gx {name} '{escaped}';"


def script(changes: Mapping[str, str | None], is_fish: bool) -> str:
    return "".join(_line(n, value, is_fish) + "\n" for n, value in changes.items() if can_name(n))
