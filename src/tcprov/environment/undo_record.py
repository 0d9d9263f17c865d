"""Read and write TCPROV_MANAGED, which records the variables that tcprov set so as to undo them.

It holds JSON of the form `{name: [value before, value set]}`. Linux starts no program that has a
variable over 128 KiB, so a long value is not copied: the value set is replaced by its checksum, and
the value before by its position within the value set.
"""

from __future__ import annotations

import json
import os
import sys
import zlib
from collections.abc import Mapping
from typing import Any

from tcprov import system
from tcprov.activation import SHIM_FOLDER, is_set_by_inductor

VARIABLE = "TCPROV_MANAGED"
_LONGEST_COPIED = 2048
PYTHON_PATHS = ("PYTHONPATH", "TORCH_CUSTOM_PYTHONPATH")


def compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def former_values(environ: Mapping[str, str]) -> dict[str, str | None]:
    """Return what each variable held before tcprov set it, unless the user has changed it since."""
    try:
        record = json.loads(environ.get(VARIABLE, "{}"))
        return {
            name: _expanded(before, environ.get(name))
            for name, (before, ours) in record.items()
            if ours in (environ.get(name), _checksum(environ.get(name)))
        }
    except (ValueError, TypeError, AttributeError, LookupError):
        return {}


def _entry(before: str | None, value: str | None) -> list[object]:
    if value is None or len(value) <= _LONGEST_COPIED:
        return [before, value]
    if before and before in value:
        start = value.index(before)
        return [{"start": start, "end": start + len(before)}, _checksum(value)]
    return [before, _checksum(value)]


def _checksum(value: str | None) -> dict[str, int]:
    return {"crc32": zlib.crc32(ascii(value).encode())}


def _expanded(before: Any, value: str | None) -> str | None:
    if before is None or isinstance(before, str):
        return before
    return str(value)[before["start"] : before["end"]]


def users_own(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the environment as it would be if tcprov had never run."""
    return system.overlay(environ, {**former_values(environ), VARIABLE: None})


def user_environment() -> dict[str, str]:
    """Return this process's variables as the user set them, in a form that holds in any folder."""
    environ = users_own(os.environ)
    # Inductor itself puts torch's ptxas in this variable, which is no choice of the user's.
    ptxas = environ.get("TRITON_PTXAS_PATH", "")
    if "torch._inductor" in sys.modules and is_set_by_inductor(ptxas):
        del environ["TRITON_PTXAS_PATH"]
    # The record cannot undo a search path that the user has added to, so the shim is still in it.
    for name in PYTHON_PATHS:
        entries = environ.get(name, "").split(os.pathsep)
        if SHIM_FOLDER in entries:
            environ[name] = os.pathsep.join(entry for entry in entries if entry != SHIM_FOLDER)
    # Probes run in another folder, and a cached plan must not depend on the working folder.
    for name, value in environ.items():
        names_ptxas = name.startswith("TRITON_PTXAS") and name.endswith("_PATH")
        if (names_ptxas or name in ("CC", "CXX")) and value.strip():
            is_relative = "/" in value or names_ptxas
            if is_relative and not os.path.isabs(value) and os.path.exists(value):
                environ[name] = os.path.abspath(value)
    return environ


def changes_for(
    environ: Mapping[str, str], wanted: Mapping[str, str | None]
) -> dict[str, str | None]:
    """Return the changes that set `wanted`, undo all other earlier ones, and renew the record."""
    former = former_values(environ)
    changes = {**former, **wanted}
    record = {
        name: _entry(former.get(name, environ.get(name)), wanted[name]) for name in sorted(wanted)
    }
    if record:
        changes[VARIABLE] = compact_json(record)
    elif VARIABLE in environ:
        changes[VARIABLE] = None
    return changes


def prepended(environ: Mapping[str, str], variable: str, *entries: str) -> str:
    """Return the search path with `entries` first, and with no empty entry added."""
    former = environ.get(variable)
    return os.pathsep.join([*entries, former] if former else entries)
