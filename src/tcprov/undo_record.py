"""TCPROV_MANAGED: the variables that tcprov set, as JSON `{name: [before, set]}`."""

from __future__ import annotations

import os

from tcprov import quickjson

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

VARIABLE = "TCPROV_MANAGED"


def former_values(environ: Mapping[str, str]) -> dict[str, str | None]:
    """What each variable held before tcprov set it. One changed since then is the user's again."""
    try:
        record = quickjson.loads(environ.get(VARIABLE, "{}"))
        return {
            name: before
            for name, (before, ours) in record.items()
            if environ.get(name) == ours and (before is None or isinstance(before, str))
        }
    except (ValueError, TypeError, AttributeError):
        return {}


def overlay(environ: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}


def users_own(environ: Mapping[str, str]) -> dict[str, str]:
    """The environment as it would be had tcprov never run."""
    return overlay(environ, {**former_values(environ), VARIABLE: None})


def changes_for(
    environ: Mapping[str, str], wanted: Mapping[str, str | None]
) -> dict[str, str | None]:
    """`wanted`, the undoing of every earlier change that it does not renew, and the new record."""
    former = former_values(environ)
    changes = {**former, **wanted}
    record = {name: [former.get(name, environ.get(name)), wanted[name]] for name in sorted(wanted)}
    if record:
        changes[VARIABLE] = quickjson.dumps(record)
    elif VARIABLE in environ:
        changes[VARIABLE] = None
    return changes


def prepended(environ: Mapping[str, str], variable: str, *entries: str) -> str:
    """A search path with `entries` first. An empty entry would mean the working folder."""
    former = environ.get(variable)
    return os.pathsep.join([*entries, former] if former else entries)
