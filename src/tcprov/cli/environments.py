"""Work out which environment the command of `tcprov run` will use."""

from __future__ import annotations

import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence

from tcprov import interpreters, system
from tcprov.activation.own_python import PYTHON_NAME
from tcprov.interpreters import Served
from tcprov.system import native

# This matches Python's own options, one on each line, up to the program. -W and -X take a value.
_PYTHONS_OPTIONS = re.compile(r"(-[bBdiOPqsuvxIES]*([WX]\n?.+)?\n)*(-[bBdiOPqsuvxIES]*)?")
_WRAPPERS = (
    *("env", "nice", "nohup", "time", "timeout", "stdbuf", "taskset", "numactl"),
    *("srun", "mpirun", "mpiexec"),
)
# pip writes this second line where a path is too long for the first, or holds a space.
_RELAUNCH = re.compile(r"^'''exec' (.+?) \"\$0\"", re.M)
_HAS_PACKAGES = (
    "import sys, importlib.util as u; sys.path[:] = filter(None, sys.path); "
    "sys.exit(not (u.find_spec('torch') or u.find_spec('triton')))"
)


def for_command(command: Sequence[str]) -> Served | None:
    """Return the interpreter to serve for this command, or None for tcprov's own.

    An interpreter with neither torch nor Triton only starts other programs, and is passed over.
    """
    for served in _named_by(command):
        if interpreters.is_own_interpreter(served[0]):
            if interpreters.package_folders():
                return None
        elif has_torch_or_triton(served[0]):
            return served
    return interpreters.default_interpreter()


def names_python(command: Sequence[str]) -> bool:
    """Return whether tcprov can tell which Python the command runs."""
    return any(_named_by(command))


def isolating_options(command: Sequence[str]) -> list[str]:
    """Return which of -I, -E and -S the command passes to Python."""
    for position, word in enumerate(command):
        if PYTHON_NAME.fullmatch(os.path.basename(word)):
            own = _PYTHONS_OPTIONS.match("".join(f"{w}\n" for w in command[position + 1 :]))
            letters = re.sub(r"[WX]\n?.+", "", own[0] if own else "")
            return [f"-{letter}" for letter in "IES" if letter in letters]
    return []


def is_embedded(interpreter: str) -> bool:
    """Return whether this is Windows's embedded Python, which ignores PYTHONPATH."""
    return bool(glob.glob(os.path.join(glob.escape(os.path.dirname(interpreter)), "python*._pth")))


def has_torch_or_triton(python: str) -> bool:
    from tcprov.process.children import succeeds

    return succeeds(python, "-c", _HAS_PACKAGES)


def _named_by(command: Sequence[str]) -> Iterator[Served]:
    is_wrapped = os.path.basename(command[0]) in _WRAPPERS
    for position, word in enumerate(command if is_wrapped else command[:1]):
        program = shutil.which(word)
        if not program:
            continue
        rest = command[position + 1 :]
        if os.path.basename(program).lower() == "uv" + native.EXE and "run" in rest:
            yield from _of_uv_run(rest)
        elif PYTHON_NAME.fullmatch(os.path.basename(program)):
            yield from ((path, "which the command names") for path in _behind_shims(program))
        else:
            yield from ((python, f"which runs {word}") for python in _of_script(program))


def _behind_shims(program: str) -> list[str]:
    """Return the real interpreter behind a wrapper script such as pyenv's, in a list.

    In the folder where the probes run, the script might lead to another interpreter.
    """
    from tcprov.process.children import output_of

    if not _start_of(program).startswith("#!"):
        return system.absolute([program])
    return output_of(program, "-c", "import sys; print(sys.executable)").splitlines()[-1:]


def _start_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(4096))
    except (OSError, UnicodeError):
        return ""


def _of_script(path: str) -> list[str]:
    scripts = os.path.dirname(os.path.abspath(path))
    if os.path.basename(scripts) == "Scripts":  # on Windows, pip's scripts are programs
        return list(filter(None, [system.interpreter_in(os.path.dirname(scripts))]))
    text = _start_of(path)
    if not text.startswith("#!"):
        return []
    relaunch = _RELAUNCH.search(text)
    try:
        words = shlex.split(relaunch[1]) if relaunch else text[2:].partition("\n")[0].split()
    except ValueError:
        return []
    names = [word for word in words if PYTHON_NAME.fullmatch(os.path.basename(word))]
    # The script of a relocatable environment runs the interpreter beside it.
    if relaunch and "$(" in relaunch[1]:
        names = [os.path.join(os.path.dirname(os.path.realpath(path)), "python")]
    return [
        python for found in map(shutil.which, names) if found for python in _behind_shims(found)
    ]


def _option(words: Sequence[str], name: str) -> str:
    pairs = zip(words, [*words[1:], ""], strict=True)
    values = (w.partition("=")[2] or after for w, after in pairs if w.partition("=")[0] == name)
    return next(values, "")


def _of_uv_run(words: Sequence[str]) -> Iterator[Served]:
    active = os.environ.get("VIRTUAL_ENV")
    folders = [active] if active and "--active" in words else []
    start = os.path.join(_option(words, "--directory"), _option(words, "--project"))
    if "--no-project" not in words:
        # A workspace's members share the environment at its root.
        own = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
        projects = (f for f in system.upwards(start) if os.path.isfile(f"{f}/pyproject.toml"))
        folders += [os.path.join(project, own) for project in projects]
    folders += [active] if active else []
    folders += [f"{folder}/.venv" for folder in system.upwards(start)]
    pythons = filter(None, map(system.interpreter_in, folders))
    yield from ((python, "which `uv run` uses") for python in pythons)
