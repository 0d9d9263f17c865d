"""Make a torch and a Triton that are already imported see changed variables.

Both remember what they first read. Releases differ in what and where, so each step looks only at
modules that are loaded, and skips names that this release lacks.
"""

from __future__ import annotations

import gc
import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

from . import WORKAROUNDS_VARIABLE, driver

_MODULES_WITH_MEMOS = (
    *("triton.compiler", "triton.compiler.compiler", "triton.common.backend"),
    *(
        "triton.common.build",
        "triton.runtime.build",
        "triton.windows_utils",
        "triton.runtime.jit",
        "torch.utils._triton",
    ),
    *("torch._inductor.codecache", "torch._inductor.utils"),
    *("torch._inductor.cpp_builder", "torch._inductor.cpu_vec_isa"),
)
_SLOW_AND_UNAFFECTED = ("triton_key", "torch_key")
_INDUCTOR_CONFIG = "torch._inductor.config"
_PRECOMPILE_HEADERS = "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"
_CACHE_KEY_TAG = "TORCH_COMPILE_CACHE_KEY_TAG"
_READ_BY_WORKERS = {"PYTHONPATH", "TORCH_CUSTOM_PYTHONPATH", WORKAROUNDS_VARIABLE}
# A change to these cures no failed compile, and is no reason to reset Dynamo.
NEED_NO_RECOMPILE = {*_READ_BY_WORKERS, "TORCH_DISABLE_NATIVE_JIT"}
# Kernels that are no longer used. Freeing one would unload it, and a CUDA graph may still launch
# it.
_retired_kernels: list[Any] = []


def _loaded(module: str, *names: str) -> Any:
    value: Any = sys.modules.get(module)
    for name in names:
        value = getattr(value, name, None)
    return value


def after_change(former: Mapping[str, str | None]) -> None:
    """Bring loaded libraries up to date. `former` maps each changed variable to its old value."""
    changed = set(former)
    if "LD_LIBRARY_PATH" in changed:
        driver.preload()
        driver.preload_curand()
    if "TMPDIR" in changed and "tempfile" in sys.modules:
        _loaded("tempfile").tempdir = None
    if "CUDA_HOME" in changed and "torch.utils.cpp_extension" in sys.modules:
        _loaded("torch.utils.cpp_extension").CUDA_HOME = os.environ.get("CUDA_HOME")
    if "TORCH_DISABLE_NATIVE_JIT" in changed:
        _keep_eager_from_triton()
    if _CACHE_KEY_TAG in changed:
        _update_cache_key_tag(former[_CACHE_KEY_TAG] or "")
    if "CXX" in changed:
        _set_config(_INDUCTOR_CONFIG, "cpp.cxx", (None, os.environ.get("CXX", "g++")))
    if _PRECOMPILE_HEADERS in changed:
        stop_precompiling_if_repaired()
    if "TORCHINDUCTOR_CACHE_DIR" in changed and "TRITON_CACHE_DIR" not in changed:
        _release_tritons_cache()
    if any(name.startswith("TRITON_PTXAS") for name in changed):
        forget_kernels()
    if changed - NEED_NO_RECOMPILE:
        forget_attempts()
    elif changed & _READ_BY_WORKERS:
        _restart_workers()


def _update_cache_key_tag(former: str) -> None:
    """Set torch's cache_key_tag from its variable, unless the program has set its own in code."""
    if _loaded("torch.compiler.config", "cache_key_tag") == former:
        _set_config("torch.compiler.config", "cache_key_tag", os.environ.get(_CACHE_KEY_TAG, ""))


def stop_precompiling_if_repaired() -> None:
    """Turn precompiled headers off if tcprov has found that they cannot work here.

    torch 2.11 does not read the variable, and no release applies it to AOTInductor. These settings
    are part of Inductor's cache key, so a user's own variable alone must not change them.
    """
    is_repair = f'"{_PRECOMPILE_HEADERS}"' in os.environ.get("TCPROV_MANAGED", "")
    if os.environ.get(_PRECOMPILE_HEADERS) == "0" and (is_repair or not shutil.which("openssl")):
        _set_config(_INDUCTOR_CONFIG, "cpp_cache_precompile_headers", False)
        _set_config(_INDUCTOR_CONFIG, "aot_inductor.precompile_headers", False)


def forget_attempts() -> None:
    """Clear Inductor's in-memory caches, which keep failed builds and would raise them again."""
    _restart_workers()
    forget_memos()
    clear = _loaded("torch._inductor.utils", "clear_caches")
    clear = clear or _loaded("torch._inductor.utils", "clear_inductor_caches")
    if clear:
        clear()
    for name in ("PyCodeCache", "CppCodeCache", "CppPythonBindingsCodeCache"):
        (_loaded("torch._inductor.codecache", name, "cache") or {}).clear()


def forget_lost_files() -> None:
    """Make Inductor write its files again, after something has deleted them."""
    temporary = _loaded("tempfile", "tempdir")
    if temporary:
        with suppress(OSError):
            os.makedirs(temporary, 0o700, exist_ok=True)
    forget_attempts()


def forget_graphs(changed: set[str]) -> None:
    """Reset Dynamo if these variables affect compiles. This waits for other threads' compiles."""
    reset = _loaded("torch._dynamo", "reset")
    if reset and changed - NEED_NO_RECOMPILE:
        reset()


def _keep_eager_from_triton() -> None:
    """Stop torch from handing eager operations such as bmm to Triton.

    torch reads TORCH_DISABLE_NATIVE_JIT only once, so setting it later is not enough.
    """
    withdraw = _loaded("torch._native.triton_utils", "deregister_op_overrides")
    if withdraw and os.environ.get("TORCH_DISABLE_NATIVE_JIT") == "1":
        withdraw()


def _release_tritons_cache() -> None:
    """Unset a TRITON_CACHE_DIR that Inductor set, so that it sets one inside its new folder."""
    is_inductors = re.search(r"[/\\]triton[/\\]\d+$", os.environ.get("TRITON_CACHE_DIR", ""))
    if is_inductors and "torch._inductor" in sys.modules:
        del os.environ["TRITON_CACHE_DIR"]


def _restart_workers() -> None:
    """Stop Inductor's workers, which copied the old environment when their pool started."""
    for module in ("torch._inductor.async_compile", "torch._inductor.codecache"):
        shut_down = _loaded(module, "shutdown_compile_workers")
        pool = _loaded(module, "AsyncCompile", "process_pool")
        if shut_down:
            shut_down()
        elif hasattr(pool, "cache_info") and pool.cache_info().currsize:
            pool().shutdown()
        if hasattr(pool, "cache_clear"):
            pool.cache_clear()


def _namespaces() -> Iterable[dict[str, Any]]:
    yield from (vars(sys.modules[name]) for name in _MODULES_WITH_MEMOS if name in sys.modules)
    nvidia = (_loaded("triton.backends", "backends") or {}).get("nvidia")
    if nvidia:
        # The namespaces are reached through functions, because Triton 3.0 to 3.3 keep these modules
        # out of sys.modules.
        yield nvidia.compiler.supports_target.__globals__
        yield nvidia.driver.get_current_target.__globals__
        yield dict(vars(nvidia.compiler))
    yield {"from_path": _loaded("triton.knobs", "NvidiaTool", "from_path")}
    yield {"get_system": _loaded("torch._inductor.codecache", "CacheBase", "get_system")}


def forget_memos() -> None:
    for namespace in _namespaces():
        for name, value in list(namespace.items()):
            # A wrapper from `patching` is a plain function that passes `cache_clear` on.
            holder = value if type(value) is FunctionType else type(value)
            if hasattr(holder, "cache_clear") and name not in _SLOW_AND_UNAFFECTED:
                value.cache_clear()
        if "_cached_cuda_version_key" in namespace:
            namespace["_cached_cuda_version_key"] = None


def _set_config(module: str, name: str, value: object) -> None:
    """Set one of torch's settings for every thread, which an assignment alone no longer does."""
    *groups, last = name.split(".")
    owner = _loaded(module, *groups)
    if hasattr(owner, last):
        setattr(owner, last, value)
        entry: Any = (_loaded(module, "_config") or {}).get(name)
        if hasattr(entry, "env_value_default"):
            entry.env_value_default = value


def forget_kernels() -> None:
    """Make each @triton.jit function forget its binaries, whose keys ignore ptxas."""
    jit_function = _loaded("triton.runtime.jit", "JITFunction")
    for value in gc.get_objects() if jit_function else ():
        if issubclass(type(value), jit_function):
            for name in ("cache", "device_caches"):
                kernels = vars(value).get(name, {})
                _retired_kernels.extend(kernels.values())
                kernels.clear()
            value.hash = None  # in Triton 2.1 this hash includes the version of ptxas
