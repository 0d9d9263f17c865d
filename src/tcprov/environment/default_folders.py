"""Work out which folders Triton, Inductor and the driver use under a given set of variables."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tcprov import system
from tcprov.activation import inductors_default_folder
from tcprov.model import FolderNeeds
from tcprov.system import native

TEMPORARY = "TMPDIR"
TRITON = "TRITON_CACHE_DIR"
INDUCTOR = "TORCHINDUCTOR_CACHE_DIR"
DRIVER_JIT = "CUDA_CACHE_PATH"
CUTE_DSL = "CUTE_DSL_CACHE_DIR"
PRECOMPILE_HEADERS = "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"


def user_name(environ: Mapping[str, str]) -> str | None:
    for variable in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        if environ.get(variable):
            return environ[variable]
    return native.account_name()


def folder_of(variable: str, environ: Mapping[str, str], needs: FolderNeeds) -> str | None:
    """Return the folder in effect, or None if its default lies in a home that does not exist."""
    if variable == TEMPORARY:
        candidates = system.temporary_folders(environ)
        writable = (path for path in candidates if os.path.isdir(path) and os.access(path, os.W_OK))
        return next(writable, candidates[0])
    if environ.get(variable):
        return next(iter(system.absolute([environ[variable]])), None)
    if variable == INDUCTOR:
        name = user_name(environ) or f"uid_{native.user_id()}"
        return inductors_default_folder(str(folder_of(TEMPORARY, environ, needs)), name)
    if variable == CUTE_DSL:
        temporary = str(folder_of(TEMPORARY, environ, needs))
        return os.path.join(temporary, user_name(environ) or "", "cutlass_python_cache")
    home = system.home(environ)
    if variable == TRITON:
        if not needs.ignores_triton_home:
            home = environ.get("TRITON_HOME") or home
        return home and os.path.join(home, ".triton", "cache")
    return home and os.path.join(home, ".nv", "ComputeCache")
