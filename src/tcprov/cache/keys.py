"""Build the keys of cached plans, from all that can be known without starting a process.

The key covers the request and the inputs that `check_list` declares. Files are not in it: a plan
holds their signatures instead, since only a check can tell which files matter.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Mapping

from tcprov import check_list, system
from tcprov.activation import SHIM_FOLDER, host_name
from tcprov.activation.patches import workarounds
from tcprov.cache import search_paths
from tcprov.interpreters import lasting_interpreter, package_folders
from tcprov.model import Request
from tcprov.report import __version__
from tcprov.system import native

_DECLARED = {name for check in check_list.ALL for name in check.variables}
_DECLARED_PREFIXES = tuple(name[:-1] for name in _DECLARED if name.endswith("*"))
# Any variable with such a name can break a compile, so a failure is cached only while all stay.
_MAY_BREAK_COMPILES = (
    *("TORCH", "TRITON", "PYTORCH", "PYTHON", "CUDA_", "NVCC_", "GCC_", "LD_", "LLVM_", "MLIR_"),
)
# These differ between ranks, or are set by torch itself, or are replaced for the probes.
_IGNORED = (
    *("TORCHELASTIC_", "TORCH_NCCL_", "CUDA_VISIBLE_DEVICES", "CUDA_MODULE_LOADING"),
    *("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "PYTHON_EXEC", "PYTHONUNBUFFERED"),
)
_NETWORK_SETTINGS = (
    *("PIP_", "UV_", "SSL_", "REQUESTS_", "NETRC", "CONDARC", "CONDA_CHANNEL", "CONDA_CLIENT_SSL"),
    *("CONDA_DEFAULT_CHANNELS", "CONDA_DENYLIST", "CONDA_ALLOWLIST"),
)
# The key covers what the search paths resolve to, and uv counts up the last one in nested runs.
_NOT_HASHED = (*search_paths.VARIABLES, "UV_RUN_RECURSION_DEPTH")


def key(request: Request, gpus: object) -> str:
    """Return the text that identifies this request's plan. `gpus` is the hardware's fingerprint."""
    options, environ = request.options, request.environ
    variables = {name: environ[name] for name in sorted(environ) if _is_declared(name)}
    chosen = (options.that_change("result"), options.arch_brand, request.failed_ptxas)
    python = lasting_interpreter(request.interpreter)
    packages = None if request.python else package_folders(request.path)
    served = (os.path.dirname(python), os.path.realpath(python), packages, request.program_folder)
    checks = check_list.for_this_system(check_list.ALL if any(request.extras) else check_list.MAIN)
    paths = search_paths.resolved(environ, [name for check in checks for name in check.programs])
    # A new check or workaround outdates the plans of a source checkout too, whose version stays.
    tcprov = (__version__, len(checks), workarounds.TAG, native.machine())
    return ascii((tcprov, served, chosen, request.needs_cpp, variables, paths, gpus))


def _is_declared(variable: str) -> bool:
    return variable in _DECLARED or variable.startswith(_DECLARED_PREFIXES)


def compile_variables(environ: Mapping[str, str]) -> list[str]:
    """Return the names of the variables that are set and could make a compile fail."""
    names = (name for name in environ if name.startswith(_MAY_BREAK_COMPILES) or _is_declared(name))
    return sorted(name for name in names if not name.startswith(_IGNORED))


def settings_hash(request: Request) -> str:
    """Hash the settings that only a failure depends on. The hash hides the passwords in URLs."""
    options, environ = request.options, request.environ
    names = compile_variables(environ) + sorted(
        name
        for name in environ
        if name.upper().startswith(_NETWORK_SETTINGS) or name.upper().endswith("_PROXY")
    )
    variables = [(name, environ[name]) for name in names if name not in _NOT_HASHED]
    # The program's own folder is left out, so that a command and the script that it starts get the
    # same hash.
    folders = environ.get("PYTHONPATH", "").split(os.pathsep)
    if not request.python:
        folders = [*(request.path or sys.path)[1:]]
    is_for_one_run = lasting_interpreter(request.interpreter) != request.interpreter
    ignored = (SHIM_FOLDER, sys.prefix) if is_for_one_run else (SHIM_FOLDER,)
    here = system.absolute([os.curdir])  # an empty entry stands for this folder
    path = [
        folder
        for folder in dict.fromkeys(system.absolute(filter(None, folders)))
        if folder not in here
        and not folder.startswith(ignored)
        and (os.path.isfile(folder) or search_paths.listing(folder))
    ]
    text = ascii((options.that_change("failure"), variables, path))
    return hashlib.sha256(text.encode()).hexdigest()


def node(request: Request) -> str:
    """Identify this node and its visible GPUs, for a plan that other nodes must not use."""
    return ascii((host_name(), request.environ.get("CUDA_VISIBLE_DEVICES")))
