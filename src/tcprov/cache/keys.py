"""Everything that a result depends on, read without starting a process.

The key names a receipt, and holds what can be known before any survey. Stamps record the files that
the survey then found to matter.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Mapping

from tcprov import system
from tcprov.activation import SHIM_FOLDER, host_name
from tcprov.cache import search_paths
from tcprov.interpreters import lasting_interpreter, package_folders
from tcprov.model import Request
from tcprov.report import __version__
from tcprov.system import native

_VARIABLES = {
    *("PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "CONDA_PREFIX"),
    *("LD_PRELOAD", "LIBRARY_PATH", "CC", "CXX", "CPATH", "C_INCLUDE_PATH"),
    *(
        "VCINSTALLDIR",
        "CUDA_HOME",
        "CUDA_PATH",
        "CUDA_CACHE_DISABLE",
        "CUDA_CACHE_MAXSIZE",
        "CUDA_FORCE_PTX_JIT",
    ),
    *("TRITON_LIBCUDA_PATH", "TRITON_CUDACRT_PATH", "TRITON_CUDART_PATH", "PTXAS_OPTIONS"),
    *("TORCH_COMPILE_CACHE_KEY_TAG", "TORCH_CUDA_ARCH_LIST", "NVCC_CCBIN", "NVCC_APPEND_FLAGS"),
    *("GCC_EXEC_PREFIX", "COMPILER_PATH", "CPLUS_INCLUDE_PATH", "NVCC_PREPEND_FLAGS"),
    *(
        "TRITON_OVERRIDE_ARCH",
        "TRITON_LIBDEVICE_PATH",
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS",
    ),
}
# Any variable with such a name can break a compile, so a failure lasts only while they all stand.
_STEERING = (
    "TORCH",
    "TRITON",
    "PYTORCH",
    "PYTHON",
    "CUDA_",
    "NVCC_",
    "GCC_",
    "LD_",
    "LLVM_",
    "MLIR_",
)
# These differ between ranks, or are set by torch itself, or are replaced for the probes.
_NOT_STEERING = (
    *("TORCHELASTIC_", "TORCH_NCCL_", "CUDA_VISIBLE_DEVICES", "CUDA_MODULE_LOADING"),
    *("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "PYTHON_EXEC", "PYTHONUNBUFFERED"),
)
_TOLD_APART_OTHERWISE = (*search_paths.VARIABLES, "UV_RUN_RECURSION_DEPTH")


def key(request: Request, hardware: object) -> str:
    variables = {
        name: value
        for name, value in sorted(request.environ.items())
        if name in _VARIABLES or name.startswith("TRITON_PTXAS")
    }
    options = (
        request.options.arch,
        request.options.driver_cuda,
        request.options.ptxas,
        request.options.no_system,
        request.options.compat,
        request.options.no_workarounds,
        request.failed_ptxas,
    )
    python = lasting_interpreter(request.interpreter)
    packages = None if request.python else package_folders(request.path)
    served = (os.path.dirname(python), os.path.realpath(python), packages, request.program_folder)
    paths = search_paths.resolved(request.environ, request.options.nvcc)
    program = (__version__, request.options.manifest, native.machine())
    return ascii((program, served, options, request.extras, variables, paths, hardware))


def steering_variables(environ: Mapping[str, str]) -> list[str]:
    names = (name for name in environ if name.startswith(_STEERING) or name in _VARIABLES)
    return sorted(name for name in names if not name.startswith(_NOT_STEERING))


def settings_hash(request: Request) -> str:
    """What only a failure depends on. Hashed, since URLs may hold passwords."""

    environ = request.environ
    names = steering_variables(environ) + sorted(
        name
        for name in environ
        if name.upper().startswith(
            ("PIP_", "UV_", "SSL_", "REQUESTS_", "NETRC", "CONDA_CHANNEL", "CONDARC")
        )
        or name.upper().endswith("_PROXY")
    )
    variables = [(name, environ[name]) for name in names if name not in _TOLD_APART_OTHERWISE]
    named = (
        request.options.index_url,
        request.options.redist_url,
        request.options.find_links,
        request.options.conda_channel,
    )
    # Without the program's own folder, so that a command and the script that it starts agree.
    folders = environ.get("PYTHONPATH", "").split(os.pathsep)
    if not request.python:
        folders = [*(request.path or sys.path)[1:]]
    is_for_one_run = lasting_interpreter(request.interpreter) != request.interpreter
    ignored = (SHIM_FOLDER, sys.prefix) if is_for_one_run else (SHIM_FOLDER,)
    here = system.absolute([os.curdir])  # which an empty entry stands for
    path = [
        folder
        for folder in dict.fromkeys(system.absolute(filter(None, folders)))
        if folder not in here
        and not folder.startswith(ignored)
        and (os.path.isfile(folder) or search_paths.listing(folder))
    ]
    text = ascii(
        (
            request.options.fallback,
            request.options.timeout,
            request.options.offline,
            named,
            variables,
            path,
        )
    )
    return hashlib.sha256(text.encode()).hexdigest()


def node(request: Request) -> str:
    """For a result that says nothing of other nodes, even those with the same GPU model."""
    return ascii((host_name(), request.environ.get("CUDA_VISIBLE_DEVICES")))
