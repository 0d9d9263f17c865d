"""Set up the scratch folder and the environment in which child processes run."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from tcprov import system
from tcprov.activation import BYTECODE_VARIABLE, host_name
from tcprov.activation.startup import SHIM_VARIABLES
from tcprov.cache import bytecode_folders, location
from tcprov.model import Request
from tcprov.report import error
from tcprov.system import native

from . import signals
from .children import PROBES, Runner

# Each of these variables would let a test pass without using the toolchain, or write outside the
# scratch folder.
_HIDDEN_FROM_PROBES = (
    *("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE", "TORCHDYNAMO_SUPPRESS_ERRORS"),
    *("TORCH_COMPILE_DEBUG", "TORCH_TRACE", "TRITON_INTERPRET", "TRITON_CACHE_MANAGER"),
    *("TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE", "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE"),
    *("TRITON_KERNEL_DUMP", "PYTHONINSPECT", "PYTHONSAFEPATH", "TCPROV_RECORD_DIR"),
)
_SCRATCH_BYTES = 64 << 20
_LONGEST_PARENT = 50  # this applies only where the system limits the length of a path
_PREFIX = "tcprov-scratch-"
_ABANDONED_SECONDS = 2 * 86400


class NoScratch(Exception):
    finding = error(
        "folder-unusable",
        "No temporary or cache folder here lets programs be written and run.",
        "set TMPDIR to a folder where you can write and run programs.",
    )


def _parents(request: Request) -> list[str]:
    return [*system.spare_places(request.environ), *list(location.cache_roots(request))[-1:]]


def _prefix() -> str:
    """Return how this node's scratch folders start.

    A container, with its own pids, gets another.
    """
    identity = (host_name(), native.process_space())
    return f"{_PREFIX}{zlib.crc32(ascii(identity).encode()):08x}-"


def remove_abandoned(request: Request) -> None:
    """Remove the scratch folders of runs that were killed."""
    for parent in _parents(request):
        for path in glob.glob(f"{glob.escape(parent)}/{_PREFIX}*"):
            owner = re.match(rf"{_prefix()}(\d+)-", os.path.basename(path))
            with suppress(OSError):
                is_old = time.time() - os.lstat(path).st_mtime > _ABANDONED_SECONDS
                is_orphan = owner and native.has_ended(int(owner[1]))
                if os.lstat(path).st_uid == native.user_id() and (is_old or is_orphan):
                    shutil.rmtree(path)


def _scratch_parent(request: Request) -> str:
    places = _parents(request)

    def unfitness(place: str) -> tuple[bool, bool]:
        is_cramped = native.free_bytes(system.nearest_existing(place)) < _SCRATCH_BYTES
        is_long = native.path_limit() is not None and len(place) > _LONGEST_PARENT
        return is_cramped, is_long or not native.is_plain(place)

    usable = (place for place in places if not system.folder_fault(place))
    for place in sorted(usable, key=unfitness):
        if not system.refuses_writes(place):
            with suppress(OSError):
                system.make_folder(place)
                return place
    raise NoScratch


def _probe_environment(request: Request) -> dict[str, str]:
    # A probe that had inherited the guard would ask for the very check that it is part of.
    hidden = (*_HIDDEN_FROM_PROBES, *SHIM_VARIABLES)
    environ = {k: v for k, v in request.environ.items() if k not in hidden}
    if "PYTHONPATH" in environ:
        # Children run elsewhere, and must not import from the caller's working directory.
        entries = environ["PYTHONPATH"].split(os.pathsep)
        kept = system.absolute(entry for entry in entries if os.path.normpath(entry) != os.curdir)
        environ["PYTHONPATH"] = os.pathsep.join(kept)
    # Each probe decides for itself whether its torch lacks bytecode.
    folders = bytecode_folders.variable_for(request)
    return {**environ, BYTECODE_VARIABLE: folders} if folders else environ


@contextmanager
def _scratch_folder(request: Request) -> Iterator[str]:
    """Make a folder, and remove it at the end, whenever a signal may arrive."""
    parent = _scratch_parent(request)
    prefix = f"{_prefix()}{os.getpid()}-"
    cleanup = ExitStack()
    try:
        with signals.postponed():
            folder = tempfile.TemporaryDirectory("", prefix, parent, ignore_cleanup_errors=True)
            cleanup.enter_context(folder)
        yield folder.name
    finally:
        with signals.postponed():
            cleanup.close()


@contextmanager
def runner_for(request: Request) -> Iterator[Runner]:
    """Make a runner in a new scratch folder. Its children and the folder end with the block."""
    with signals.cleaning_up_before_exit(), _scratch_folder(request) as scratch:
        path = tuple(system.absolute(request.path)) if request.path else None
        environ = _probe_environment(request)
        runner = Runner(
            request.interpreter,
            environ,
            scratch,
            request.options.timeout,
            path,
            request.program_folder,
        )
        try:
            yield runner
        finally:
            for child in runner.started:
                child.cancel()
            if request.python:
                _remove_foreign_bytecode()


def _remove_foreign_bytecode() -> None:
    """Remove what another version of Python has compiled in tcprov's folder while it ran probes.

    pip would not remove it, and the folder that it then leaves behind could still be imported.
    """
    for path in PROBES.parent.glob("**/__pycache__/*.pyc"):
        if not path.name.endswith(f".{sys.implementation.cache_tag}.pyc"):
            with suppress(OSError):
                path.unlink()
