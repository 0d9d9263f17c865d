"""Reach into each Triton release for what the probes need. This module imports Triton late."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
import tempfile
from typing import Any

import this_system


def stand_in_ptxas(version: str) -> str:
    """Write a fake ptxas, to see what Triton does before it needs a real one. Return its path."""
    handle, path = tempfile.mkstemp(this_system.STAND_IN_ENDING, "ptxas")
    with open(handle, "w") as file:
        file.write(this_system.STAND_IN_PTXAS.format(version=version))
    os.chmod(path, 0o755)
    return path


def release() -> tuple[int, ...]:
    import triton

    return tuple(int(part) for part in triton.__version__.split(".")[:2])


def _module(name: str) -> dict[str, Any]:
    return vars(importlib.import_module(name))


def _nvidia_backend() -> Any:
    return _module("triton.backends")["backends"]["nvidia"]


def compiler_names() -> dict[str, Any]:
    if release() >= (3, 0):
        # The namespace is reached through a function, because Triton 3.0 to 3.3 keep the module out
        # of sys.modules.
        return dict(_nvidia_backend().compiler.supports_target.__globals__)
    return _module("triton.compiler" if release() == (2, 0) else "triton.common.backend")


def driver_names() -> dict[str, Any]:
    if release() >= (3, 0):
        return dict(_nvidia_backend().driver.__init__.__globals__)
    return _module("triton.compiler" if release() == (2, 0) else "triton.common.build")


def resolved_ptxas(capability: int) -> str:
    """Return the ptxas that Triton would use now for this GPU."""
    names = compiler_names()
    for value in names.values():
        if hasattr(value, "cache_clear"):
            value.cache_clear()
    if "get_ptxas" in names:
        takes_gpu = inspect.signature(names["get_ptxas"]).parameters
        tool = names["get_ptxas"](*([capability] if takes_gpu else []))
    elif "path_to_ptxas" in names:
        tool = names["path_to_ptxas"]()
    else:
        tool = names["_path_to_binary"]("ptxas")
    return os.path.abspath(str(tool.path if hasattr(tool, "path") else tool[0]))


def resolved_ptxas_or_none(capability: int) -> str | None:
    try:
        return resolved_ptxas(capability)
    except Exception:
        return None


def patchable_target(capability: int) -> int:
    """Return the target that Triton compiles for on this GPU, or 0 if it cannot be patched."""
    if release() < (3, 0):
        return 0
    target = _module("triton.backends.compiler")["GPUTarget"]("cuda", capability, 32)
    # The backend may have been given an older target than the GPU's own.
    return int(_nvidia_backend().compiler(target).target.arch)


def skip_hashing_itself() -> None:
    """Spare Triton the hash of its own 400 MB, which only keeps its releases apart in a cache."""
    for name in ("triton.compiler.compiler", "triton.runtime.cache"):
        names = _module(name)
        if "triton_key" in names:
            names["triton_key"] = lambda: "smoke test"


def compile_for(
    kernel: Any, types: list[str], capability: int, warps: int, is_aligned: bool = False
) -> None:
    """Compile for a GPU that need not be here.

    `is_aligned` gives the code that a real launch gets, where Triton sees aligned pointers.
    """
    import triton

    by_index = dict(enumerate(types))
    if release() >= (3, 0):
        by_name = dict(zip(kernel.arg_names, types))
        aligned = {(index,): [["tt.divisibility", 16]] for index in by_index}
        source = triton.compiler.ASTSource(
            kernel,
            by_name if release() >= (3, 2) else by_index,
            attrs=aligned if is_aligned and release() >= (3, 3) else None,
        )
        target = _module("triton.backends.compiler")["GPUTarget"]("cuda", capability, 32)
        triton.compile(source, target=target, options={"num_warps": warps})
        return

    # Triton 2 also builds a launcher and loads the kernel. Both need libcuda, so they are switched
    # off.
    def nothing(*arguments: Any, **named: Any) -> None:
        return None

    compiler = vars(sys.modules[triton.compile.__module__])
    compiler.update(make_stub=nothing, CompiledKernel=nothing, is_hip=nothing)
    compiler.update(get_architecture_descriptor=int)
    if release() == (2, 3):
        compiler["CUDABackend"].make_launcher_stub = nothing
        source = compiler["ASTSource"](kernel, by_index)
        triton.compile(source, target=("cuda", capability), options={"num_warps": warps})
    else:
        triton.compile(kernel, signature=by_index, cc=capability, num_warps=warps)


def build_cuda_utils(libcuda_folder: str | None) -> None:
    """Build and load Triton's cuda_utils module, with this folder's libcuda if one is given."""
    if release() >= (3, 0):
        finding = building = _nvidia_backend().driver.__init__.__globals__
    elif release() == (2, 0):
        finding = building = _module("triton.compiler")
    else:
        finding, building = _module("triton.common.build"), _module("triton.runtime.driver")
        finding["is_hip"] = bool  # Triton's own function would import torch
    if libcuda_folder:
        finding["libcuda_dirs"] = lambda: [libcuda_folder]
    building["CudaUtils"]()
