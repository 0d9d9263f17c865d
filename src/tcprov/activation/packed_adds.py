"""Patch Triton so that it splits packed adds (see `ptx`) for every GPU from sm_90 up.

One patch changes both the PTX and Triton's cache key, so a kernel that was compiled without the
split is never taken for one that has it.
"""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
from typing import Any

from . import FIRST_GPU_WITH_PACKED_ADDS, SPLIT_VARIABLE, messages, ptx, refresh
from .patching import wrap_once

# If the split changes a kernel, its metadata keeps Triton's own PTX under this name.
ORIGINAL_PTX = "tcprov_original_ptx"
# The rewrite's name is kept on `triton.backends`, where every copy of this package finds it.
_IN_FORCE = "tcprov_rewrite"
_WORKER_SECONDS = 60
_TOO_LATE = (
    "Triton kernels were compiled before tcprov was activated, and ptxas may have miscompiled "
    "them. Functions that torch.compile has already compiled keep those kernels.\n"
    "hint: call tcprov.activate() before the first compile, or torch.compiler.reset() after it."
)
_WORKERS_LACK_PATCH = (
    "Inductor's workers did not load tcprov's workaround for a ptxas miscompile, so kernels are "
    "compiled in this process instead, which is slower.\n"
    "hint: leave tcprov's folder in sys.path and PYTHONPATH, ahead of any other sitecustomize."
)


def install(backends: Any) -> None:
    """Turn the split on or off, as the variable says. `backends` is `triton.backends`."""
    rewrite = ptx.REWRITE if os.environ.get(SPLIT_VARIABLE) else ""
    nvidia = backends.backends.get("nvidia")
    if not nvidia or rewrite == getattr(backends, _IN_FORCE, ""):
        return
    # The stages come first: if they cannot be patched, the cache key stays as it is.
    wrap_once(nvidia.compiler, "add_stages", _add_stages_with_split)
    wrap_once(nvidia.compiler, "hash", _hash_with_split)
    setattr(backends, _IN_FORCE, rewrite)
    if _has_compiled_kernels(nvidia.compiler):
        refresh.forget_kernels()
        refresh.forget_memos()
        if rewrite:
            messages.warn(_TOO_LATE)


def rewrite_in_force() -> str:
    """Return the name of the rewrite that Triton applies in this process, or "" for none."""
    if os.environ.get(SPLIT_VARIABLE):
        try:
            importlib.import_module("triton.backends")  # this import installs the patch
        except ImportError:
            return ""
    return str(getattr(sys.modules.get("triton.backends"), _IN_FORCE, ""))


def _has_compiled_kernels(backend_class: Any) -> bool:
    """Return whether this process has compiled a Triton kernel, or loaded one from a cache.

    Every compile calls the memoised `hash`, but a graph from Inductor's cache may not.
    """
    memo = getattr(backend_class.hash, "cache_info", None)
    if memo and memo().misses:
        return True
    generated = "torch._inductor.runtime.compile_tasks."
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(generated)]
    return any(hasattr(module, "triton") for module in modules)


def _rewrite_for(backend: Any) -> str:
    is_affected = backend.target.arch >= FIRST_GPU_WITH_PACKED_ADDS
    return rewrite_in_force() if is_affected else ""


def _hash_with_split(original: Any, backend: Any) -> Any:
    rewrite = _rewrite_for(backend)
    return f"{original(backend)}-{rewrite}" if rewrite else original(backend)


def _add_stages_with_split(
    original: Any, backend: Any, stages: dict[str, Any], *arguments: Any, **named: Any
) -> None:
    original(backend, stages, *arguments, **named)
    if not _rewrite_for(backend):
        return
    make_ptx, make_cubin = stages["ptx"], stages["cubin"]
    # AOTInductor can embed the result of the PTX stage, so that result must be split.
    stages["ptx"] = lambda source, metadata: _split(make_ptx(source, metadata), metadata)
    # PTX that the user supplies as a file, or as an override, does not pass through that stage.
    stages["cubin"] = lambda source, metadata: make_cubin(_split(source, metadata), metadata)


def _split(source: str, metadata: dict[str, Any]) -> str:
    """Return the PTX with its packed adds split, and keep the original in the metadata.

    An error here ends the compile, so Triton never stores an unsplit kernel under the split key.
    """
    rewritten = ptx.split_packed_adds(source)
    if rewritten != source:
        metadata[ORIGINAL_PTX] = source
    return rewritten


def check_workers(async_compile: Any) -> None:
    """Let Inductor use its compile workers only if they split packed adds as this process does.

    From torch 2.7 a worker returns finished kernels, which Inductor runs and caches under this
    process's key. Earlier releases lack this method, and look each kernel up again by that key.
    """
    if hasattr(async_compile.AsyncCompile, "use_process_pool"):
        wrap_once(async_compile.AsyncCompile, "use_process_pool", _use_pool_with_split)


def _use_pool_with_split(original: Any, compiler: Any) -> bool:
    is_ready, rewrite = bool(original(compiler)), rewrite_in_force()
    if not is_ready or not rewrite:
        return is_ready
    pool = compiler.process_pool()
    if not hasattr(pool, _IN_FORCE):
        setattr(pool, _IN_FORCE, _rewrite_in_workers(pool))
        if getattr(pool, _IN_FORCE) != rewrite:
            messages.warn(_WORKERS_LACK_PATCH)
    return bool(getattr(pool, _IN_FORCE) == rewrite)


def _rewrite_in_workers(pool: Any) -> str:
    """Return the name of the rewrite that a worker applies, or "" for none.

    The job is a function of the standard library, since a worker may lack this package.
    """
    try:
        job = pool.submit(pkgutil.resolve_name, f"triton.backends:{_IN_FORCE}")
        return str(job.result(_WORKER_SECONDS))
    except Exception:
        return ""
