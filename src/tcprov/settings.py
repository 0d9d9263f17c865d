"""Options and TCPROV_* variables, read and checked in one place."""

from __future__ import annotations

import os
import sys

from tcprov import system, undo_record
from tcprov.activation import SHIM_FOLDER
from tcprov.frozen import Frozen
from tcprov.report import OptionError
from tcprov.system import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from tcprov.report import Fallback

Served = tuple[str, str]  # an interpreter, and why it is the one

_PREFIX = "TCPROV_"
_WRITTEN_BY_TCPROV = (
    *("MANAGED", "GUARD", "CHOICES", "TARGETS", "TARGETS_IN_USE"),
    *("SPLIT_PACKED_ADDS", "PTXAS_TAG"),
)


class Settings(Frozen):
    environ: Mapping[str, str]  # the user's own, with tcprov's changes undone
    python: str | None = None  # None: the running interpreter
    refresh: bool = False
    dry_run: bool = False
    why_python: str | None = None  # where tcprov chose it
    smoke: bool = True
    quick: bool = False  # where nothing is unusual, a proof that does not import torch will do
    arch: tuple[int, ...] = ()
    driver_cuda: tuple[int, ...] | None = None
    ptxas: str | None = None
    no_system: bool = False
    fallback: Fallback = "aot_eager"
    asked_for_cudagraphs: bool = False  # that fallback is retired, and the user must be told
    strict: bool = False
    offline: bool = False
    nvcc: bool = False
    require_gpu: bool = False
    no_workarounds: bool = False
    compat: str = "auto"  # or "off", or a CUDA version
    timeout: float = 300
    cache_dir: str | None = None
    manifest: str | None = None
    index_url: str | None = None
    redist_url: str | None = None
    find_links: str | None = None
    conda_channel: str | None = None
    path: Sequence[str] | None = None  # the served program's sys.path, where there is a program
    loaded_libcuda: str | None = None  # by that program
    program_folder: str | None = None  # searched before the interpreter's own path
    choices: Mapping[str, Sequence[str]] | None = None  # to hand on to children: see choices.py
    # From the guard, after a compile has failed:
    needs_cpp: bool = False  # a graph needs the C++ compiler, though a GPU is served
    suspects: Sequence[str] | None = None  # the files that the error names
    failed_ptxas: tuple[str, ...] = ()  # these fail on the program's kernels, so another is wanted

    def __repr__(self) -> str:
        return "Settings(...)"  # its URLs and variables may hold passwords

    @property
    def interpreter(self) -> str:
        return self.python or own_interpreter()

    @property
    def extras(self) -> tuple[bool, ...]:
        """The optional parts that are wanted. Their result is remembered apart from the rest."""
        return self.nvcc, self.needs_cpp

    @property
    def manifest_path(self) -> str:
        package = os.path.dirname(__file__)
        shipped = os.path.join(package, "manifest.json")
        if self.manifest or os.path.exists(shipped):
            return self.manifest or shipped
        return os.path.normpath(os.path.join(package, "../../manifests/manifest.json"))  # checkout


def own_interpreter() -> str:
    """An application that embeds Python may not set sys.executable."""
    return sys.executable or "{}/bin/python{}.{}".format(sys.prefix, *sys.version_info)


def is_own_interpreter(python: str) -> bool:
    same_folder = os.path.dirname(python) == os.path.dirname(own_interpreter())
    return same_folder and os.path.samefile(python, own_interpreter())


def is_disabled() -> bool:
    return "TCPROV_DISABLE" in os.environ and bool(
        _parsed({}, os.environ, ["disable"]).get("disable")
    )


def read(
    python: str | os.PathLike[str] | None = None,
    refresh: bool = False,
    dry_run: bool = False,
    **options: object,
) -> Settings:
    """An option beats its variable; one that is None defers to it."""
    environ = _user_environment()
    named = {name[len(_PREFIX) :] for name in environ if name.startswith(_PREFIX)}
    has_options = options or named.difference(_WRITTEN_BY_TCPROV)
    values = _parsed(options, environ) if has_options else {}
    values.pop("disable", None)
    if values.get("fallback") == "cudagraphs":
        values.update(fallback="aot_eager", asked_for_cudagraphs=True)
    served = None if python is None else _other_interpreter(str(python), environ)
    return Settings(environ, served, refresh, dry_run, smoke=not dry_run, **values)


def _parsed(
    options: Mapping[str, object], environ: Mapping[str, str], only: Sequence[str] = ()
) -> dict[str, Any]:
    from tcprov.options.parsing import PARSERS  # most warm calls have nothing to parse

    values: dict[str, Any] = {}
    for name in only or PARSERS:
        variable = _PREFIX + name.upper()
        text = environ.get(variable, "").strip()
        if options.get(name) is not None:
            values[name] = PARSERS[name](options[name])
        elif text:
            try:
                values[name] = PARSERS[name](text)
            except OptionError as error:
                raise OptionError(f"{variable}: {error}") from None
    return values


def _user_environment() -> dict[str, str]:
    environ = undo_record.users_own(os.environ)
    # Inductor itself puts torch's ptxas there, which is no choice of the user's.
    ptxas = environ.get("TRITON_PTXAS_PATH", "")
    if "torch._inductor" in sys.modules and ptxas.endswith("/torch/bin/ptxas"):
        del environ["TRITON_PTXAS_PATH"]
    # The carrier is left behind in a search path that the user has added to since.
    for name in ("PYTHONPATH", "TORCH_CUSTOM_PYTHONPATH"):
        entries = environ.get(name, "").split(os.pathsep)
        if SHIM_FOLDER in entries:
            environ[name] = os.pathsep.join(entry for entry in entries if entry != SHIM_FOLDER)
    # Probes run in another folder, and a receipt must not depend on this one.
    for name, value in environ.items():
        names_ptxas = name.startswith("TRITON_PTXAS") and name.endswith("_PATH")
        if (names_ptxas or name in ("CC", "CXX")) and value.strip():
            is_relative = "/" in value or names_ptxas
            if is_relative and not os.path.isabs(value) and os.path.exists(value):
                environ[name] = os.path.abspath(value)
    return environ


def _other_interpreter(name: str, environ: Mapping[str, str]) -> str | None:
    """The absolute path of an interpreter, a command or an environment; None for the running one.

    Links stay unresolved, since a venv's interpreter is a link to another.
    """
    from tcprov.options.parsing import absolute_path

    path = absolute_path(name)
    folders = [] if os.sep in name else environ.get("PATH", "").split(os.pathsep)
    on_path = [
        os.path.join(folder, name.strip().removesuffix(native.EXE) + native.EXE)
        for folder in folders
    ]
    for candidate in (*native.interpreters_in(path), *on_path, path):
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            candidate = os.path.abspath(candidate)
            return None if is_own_interpreter(candidate) else candidate
    raise OptionError(f"python {name!r} is not an interpreter: give one such as .venv/bin/python")


def package_folders(path: Sequence[str] | None = None) -> dict[str, str]:
    """Which folder of a program's search path holds torch, and which triton.

    With no program, this interpreter's own path is searched, the working folder aside.
    """
    here = [] if path else system.absolute(["."])
    found: dict[str, str] = {}
    for folder in system.absolute(path or sys.path):
        for name in ("torch", "triton"):
            files = (f"{folder}/{name}/__init__.py", f"{folder}/{name}.py")
            if name not in found and folder not in here and any(map(os.path.isfile, files)):
                found[name] = folder
    # Even a folder with no __init__.py hides a Triton that is off the path, as an editable one is.
    first = system.absolute(path[:1] if path else [])
    if "triton" not in found and first and os.path.isdir(f"{first[0]}/triton"):
        found["triton"] = first[0]
    return found


def own_path() -> tuple[str, ...]:
    return tuple(entry for entry in sys.path if isinstance(entry, str))


def default_python() -> Served | None:
    """Where tcprov's own has neither torch nor Triton: the active environment, else a .venv."""
    if package_folders():
        return None
    environ = os.environ
    conda = [(environ.get("CONDA_PREFIX"), "the active conda environment")]
    nearby = [
        (os.path.join(folder, ".venv"), "the nearest .venv") for folder in system.upwards(".")
    ]
    # As uv has it: conda's base environment is active in every shell, and so says little.
    is_base = environ.get("CONDA_DEFAULT_ENV") == "base"
    others = nearby + conda if is_base else conda + nearby
    for prefix, reason in [(environ.get("VIRTUAL_ENV"), "the active environment"), *others]:
        python = prefix and system.interpreter_in(prefix)
        # One that another user has left in /tmp is not to be run.
        if python and ("active" in reason or os.stat(str(prefix)).st_uid in (0, native.user_id())):
            return python, reason
    return None
