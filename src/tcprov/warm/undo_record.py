"""TCPROV_MANAGED: the variables that tcprov set, as JSON `{name: [before, set]}`."""

from __future__ import annotations

from . import quickjson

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
    quote = quickjson.quote
    entries = [
        f"{quote(name)}:[{quote(former.get(name, environ.get(name)))},{quote(value)}]"
        for name, value in sorted(wanted.items())
    ]
    if entries or VARIABLE in environ:
        changes[VARIABLE] = "{" + ",".join(entries) + "}" if entries else None
    return changes
