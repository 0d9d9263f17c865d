"""Find Python interpreters, and the torch and Triton that they would import."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from . import system
from .activation.own_python import own_interpreter
from .options.parsing import absolute_path
from .report import OptionError
from .system import native

Served = tuple[str, str]  # an interpreter's path, and a phrase that says why it was chosen


def own_path() -> tuple[str, ...]:
    return tuple(entry for entry in sys.path if isinstance(entry, str))


def is_own_interpreter(python: str) -> bool:
    own = own_interpreter()
    same_folder = os.path.dirname(python) == os.path.dirname(own)
    return same_folder and os.path.exists(own) and os.path.samefile(python, own)


def find_interpreter(name: str) -> str | None:
    """Return the interpreter that a command, file or environment names; None for the running one.

    Links are not resolved, since a venv's interpreter is a link to another.
    """
    path = absolute_path(name)
    folders = [] if os.sep in name else os.environ.get("PATH", "").split(os.pathsep)
    program = name.strip().removesuffix(native.EXE) + native.EXE
    on_path = [os.path.join(folder, program) for folder in folders]
    for candidate in (*native.interpreters_in(path), *on_path, path):
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            candidate = os.path.abspath(candidate)
            return None if is_own_interpreter(candidate) else candidate
    raise OptionError(f"python {name!r} is not an interpreter: give one such as .venv/bin/python")


def lasting_interpreter(python: str) -> str:
    """Return the interpreter behind an environment that `uv run --with` made for a single run."""
    prefix = Path(python).parent.parent
    if not prefix.name.startswith(".tmp"):
        return python
    lines = system.read_text(prefix / "pyvenv.cfg").splitlines()
    config = {name: value for name, _, value in (line.partition(" = ") for line in lines)}
    if "extends-environment" in config:
        return system.interpreter_in(config["extends-environment"]) or python
    return os.path.realpath(python) if "uv" in config else python


def package_folders(path: Sequence[str] | None = None) -> dict[str, str]:
    """Return the folders of a program's sys.path from which it would import torch and Triton.

    With no `path`, this interpreter's own is searched, except for the working folder.
    """
    here = [] if path else system.absolute(["."])
    found: dict[str, str] = {}
    for folder in system.absolute(path or sys.path):
        for name in ("torch", "triton"):
            files = (f"{folder}/{name}/__init__.py", f"{folder}/{name}.py")
            if name not in found and folder not in here and any(map(os.path.isfile, files)):
                found[name] = folder
    # An editable Triton is not on the path, so even a folder with no __init__.py hides it.
    first = system.absolute(path[:1] if path else [])
    if "triton" not in found and first and os.path.isdir(f"{first[0]}/triton"):
        found["triton"] = first[0]
    return found


def default_interpreter() -> Served | None:
    """Return the active environment or the nearest .venv, unless tcprov's own will serve."""
    if package_folders():
        return None
    environ = os.environ
    venv = [(environ.get("VIRTUAL_ENV"), "the active environment")]
    conda = [(environ.get("CONDA_PREFIX"), "the active conda environment")]
    nearby: list[tuple[str | None, str]] = [
        (prefix, "the nearest .venv")
        for prefix in (os.path.join(folder, ".venv") for folder in system.upwards("."))
        # Another user may have left a .venv in /tmp, and it must not be run.
        if os.path.isdir(prefix) and os.stat(prefix).st_uid in (0, native.user_id())
    ]
    # conda's base environment is active in every shell, so it comes last, as it does for uv.
    is_base = environ.get("CONDA_DEFAULT_ENV") == "base"
    for prefix, reason in venv + (nearby + conda if is_base else conda + nearby):
        python = prefix and system.interpreter_in(prefix)
        if python:
            return python, reason
    return None
