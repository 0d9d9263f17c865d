"""The scratch folder and the environment in which child processes run."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tcprov.report import error
from tcprov.warm import own_cache, program_folders
from tcprov.warm.settings import Settings, package_folders

from .children import Runner

# Each would let a test pass without using the toolchain, or write outside the scratch folder.
_HIDDEN_FROM_PROBES = (
    *("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE", "TORCHDYNAMO_SUPPRESS_ERRORS"),
    *("TORCH_COMPILE_DEBUG", "TORCH_TRACE", "TRITON_INTERPRET", "TRITON_CACHE_MANAGER"),
    *("TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE", "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE"),
    *("TRITON_KERNEL_DUMP", "PYTHONINSPECT", "PYTHONSAFEPATH"),
)
_SCRATCH_BYTES = 64 << 20


class NoScratch(Exception):
    finding = error(
        "folder-unusable",
        "No temporary or cache folder here lets programs be written and run.",
        "set TMPDIR to a folder where you can write and run programs.",
    )


def _scratch_parent(settings: Settings) -> str:
    places = [*own_cache.temporary_folders(settings.environ), "/dev/shm"]
    places = [place for place in places if os.path.isdir(place)]
    places += list(own_cache.cache_roots(settings))[-1:]

    def unfitness(place: str) -> tuple[bool, bool]:
        disk = os.statvfs(own_cache.nearest_existing(place))
        return disk.f_bavail * disk.f_frsize < _SCRATCH_BYTES, not own_cache.is_plain(place)

    usable = (place for place in places if not own_cache.folder_fault(place))
    for place in sorted(usable, key=unfitness):
        if not program_folders.refuses_writes(place):
            with suppress(OSError):
                own_cache.make_folder(place)
                return place
    raise NoScratch


def _probe_environment(settings: Settings) -> dict[str, str]:
    environ = {k: v for k, v in settings.environ.items() if k not in _HIDDEN_FROM_PROBES}
    if "PYTHONPATH" in environ:
        # Children run elsewhere, and must not import from the caller's working directory.
        entries = environ["PYTHONPATH"].split(os.pathsep)
        kept = [os.path.abspath(e) for e in entries if os.path.normpath(e) != os.curdir]
        environ["PYTHONPATH"] = os.pathsep.join(kept)
    return environ


@contextmanager
def runner_for(settings: Settings) -> Iterator[Runner]:
    parent = _scratch_parent(settings)
    with tempfile.TemporaryDirectory("", "tcprov-", parent, ignore_cleanup_errors=True) as scratch:
        import_first = () if settings.python else tuple(package_folders().values())
        environ = _probe_environment(settings)
        runner = Runner(settings.interpreter, environ, scratch, settings.timeout, import_first)
        try:
            yield runner
        finally:
            for child in runner.started:
                child.cancel()
