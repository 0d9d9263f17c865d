"""Apply a plan to the user's process. No other package of tcprov changes that process.

This package imports nothing else from tcprov and runs on Python 3.8, so that `startup.py` can
load it into an interpreter that lacks tcprov. One process may hold several copies under different
names, and the guard that was installed last is the one in force.

Programs that import torch and never compile load this file too, so it imports as little as it can.
"""

from __future__ import annotations

import _thread
import os
import sys

from . import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Mapping
    from typing import Any

    from .protocol import Client, GuardConfig

GUARD_VARIABLE = "TCPROV_GUARD"
TARGETS_VARIABLE = "TCPROV_TARGETS"
# This variable asks for all the workarounds. It is named after the first, and saved output of
# `tcprov env` holds that name. Kernel caches are keyed by the workarounds that are really
# installed, and never by this variable.
WORKAROUNDS_VARIABLE = "TCPROV_SPLIT_PACKED_ADDS"
PTXAS_TAG_VARIABLE = "TCPROV_PTXAS_TAG"
# If a check saw no GPU that needs the workarounds, this holds the fingerprint of where it looked.
UNAFFECTED_VARIABLE = "TCPROV_NO_AFFECTED_GPU"
CHOICES_VARIABLE = "TCPROV_CHOICES"
RECORD_VARIABLE = "TCPROV_RECORD_DIR"
BYTECODE_VARIABLE = "TCPROV_BYTECODE"
# This holds the names of those patches in `patches/on_request.py` that a check has asked for.
PATCHES_VARIABLE = "TCPROV_PATCHES"
TRITON_FIRST, NVCC_COMMENT = "triton-first", "nvcc-comment"
TENSORFLOWS_LIBRARY = "tensorflow.python._pywrap_tensorflow_internal"
# This is part of the name of each library's folder on a `--kernel-cache` volume.
VOLUME_MARK = ".tcprov-"
SHIM_FOLDER = os.path.join(os.path.dirname(__file__), "carrier")

_RANK_COUNTS = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")

_lock = _thread.RLock()
_held_folders: dict[str, int] = {}
has_run = False  # `apply` has been called, so the hook and the shim have nothing left to do


class InForce:
    """The guard's present config, and the function with which it sends a request to tcprov."""

    guard_config: GuardConfig | None = None
    send: Client | None = None


def lock() -> _thread.RLock:
    """Return the lock around each check and repair.

    The guard takes it while Dynamo holds its own lock, so its holder must never wait for Dynamo.
    """
    return _lock


def _renew_lock() -> None:
    """Replace the lock in a forked child, where the thread that held it no longer exists."""
    global _lock
    _lock = _thread.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def launched_as_one_of_several(environ: Mapping[str, str]) -> bool:
    """Return whether torchrun, srun or mpirun has started this process as one of several."""
    counts = (environ.get(name, "").strip() for name in _RANK_COUNTS)
    return any(count.isdecimal() and int(count) > 1 for count in counts)


def is_inductors_worker() -> bool:
    return "compile_worker" in "".join(getattr(sys, "argv", [])[:1])


def path_in(variable: str) -> str:
    """Return the path in a variable, or "". A Docker env file keeps the quotes around it."""
    return os.path.expanduser(os.environ.get(variable, "").strip().strip("\"'").strip())


def is_set_by_inductor(ptxas: str) -> bool:
    """Return whether this value of TRITON_PTXAS_PATH is the one that Inductor sets by itself."""
    return ptxas.endswith("/torch/bin/ptxas")


def inductors_default_folder(temporary: str, user: str) -> str:
    """Return the cache folder that Inductor uses if no variable names one."""
    for letter in '\\/:*?"<>|':  # torch replaces these too, as in the name DOMAIN\user
        user = user.replace(letter, "_")
    return os.path.join(temporary, f"torchinductor_{user}")


def host_name() -> str:
    if sys.platform == "win32":
        return os.environ.get("COMPUTERNAME", "")
    return os.uname().nodename


def host_fingerprint(triton_parent: str | None, environ: Mapping[str, str]) -> str:
    """Identify this node with its driver, visible GPUs, Triton and compilers.

    The guard trusts a known fault only under the fingerprint with which it was found.
    """
    try:
        with open("/proc/driver/nvidia/version") as file:
            driver = [word for word in file.readline().split() if word[0].isdigit()][:1]
    except OSError:
        driver = []
    try:
        triton = (triton_parent, int(os.stat(f"{triton_parent}/triton/__init__.py").st_mtime))
    except OSError:
        triton = None
    ptxas = sorted(
        value
        for name, value in environ.items()
        if name.startswith("TRITON_PTXAS") and not is_set_by_inductor(value)
    )
    named = [environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "CC", "CXX")]
    return ascii((host_name(), driver, triton, ptxas, named))


def fallback_in_force() -> str | None:
    """Return the fallback of an earlier activation, in this process or in a parent process."""
    earlier = InForce.guard_config
    if not earlier and GUARD_VARIABLE in os.environ:
        from .shim import read_guard_config

        earlier = read_guard_config()
    return earlier["fallback"] if earlier and earlier["fallback"] != "none" else None


def apply(
    env: Mapping[str, str | None], new_config: GuardConfig | None, client: Client
) -> set[str]:
    """Set the variables and install the guard. Return the changed ones that affect compiles."""
    global has_run
    former = {name: os.environ.get(name) for name in env}
    changed = {name for name, value in env.items() if former[name] != value}
    for name in changed:
        value = env[name]
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    if SHIM_FOLDER in (env.get("PYTHONPATH") or ""):
        _add_shim_to_path()
    patch_on_import(env)
    # Where no GPU needs the workarounds, they are no reason to restart Inductor's workers.
    own = [PATCHES_VARIABLE] + ([] if env.get(UNAFFECTED_VARIABLE) else [WORKAROUNDS_VARIABLE])
    changed = {name for name in changed if name in own or not name.startswith("TCPROV_")}
    is_in_use = "torch" in sys.modules or "triton" in sys.modules
    if changed and (is_in_use or changed & {"LD_LIBRARY_PATH", "TMPDIR"}):
        from .refresh import after_change

        after_change({name: former[name] for name in changed})
    has_run = True
    if new_config:
        is_first = InForce.guard_config is None
        InForce.guard_config, InForce.send = new_config, client
        _hold_tools(new_config["tools"])
        if is_first or "torch" in sys.modules:
            imports.watch()
            imports.after("torch", _install_guard)
    return changed


def patch_on_import(variables: Collection[str]) -> None:
    """Patch the libraries that these variables concern, now or when they are imported."""
    if BYTECODE_VARIABLE in variables:
        from . import bytecode

        bytecode.install(os.environ.get(BYTECODE_VARIABLE))
    if TARGETS_VARIABLE in variables:
        _patch_after("triton.backends", "targets", "install")
    if WORKAROUNDS_VARIABLE in variables:
        _patch_after("triton.backends", "triton_backend", "install")
        _patch_after("torch._inductor.async_compile", "triton_backend", "check_workers")
        _patch_after("torch._inductor.output_code", "saved_graphs", "mark_new_graphs")
        _patch_after("torch._inductor.codecache", "saved_graphs", "check_loaded_graphs")
        _patch_after("torch._inductor.codecache", "aot_inductor", "mark_new_models")
        check_aot_inductor_models()
    requested = os.environ.get(PATCHES_VARIABLE, "").split()
    if NVCC_COMMENT in requested:
        _patch_after("torch._dynamo.repro.after_aot", "on_request", "tolerate_unusable_nvcc")
    if TRITON_FIRST in requested:
        from .patches.on_request import load_tritons_library

        imports.before("tensorflow", load_tritons_library)
    imports.watch()
    imports.after("triton.backends", _watch_ptxas)
    # These change nothing unless a repair is in force or a cache may be shared, as vLLM's may.
    _patch_after("torch._inductor.codecache", "cache_keys", "extend_inductors_key")
    _patch_after("vllm.envs", "cache_keys", "extend_vllms_key")
    _patch_after("torch._dynamo.package", "cache_keys", "extend_dynamos_key")
    _patch_after("torch._inductor.codecache", "cpu_keys", "extend_keys")
    _patch_after("torch._inductor.output_code", "cpu_keys", "mark_new_graphs")
    if VOLUME_MARK in os.environ.get("TRITON_CACHE_DIR", ""):
        _patch_after("triton.runtime.cache", "triton_cache", "check_entries")
        _patch_after("torch._inductor.triton_bundler", "triton_cache", "check_bundles")


def check_aot_inductor_models() -> None:
    """Warn if the program loads an AOTInductor model that was built without the workarounds."""
    _patch_after("torch.export.pt2_archive._package", "aot_inductor", "check_packages")
    _patch_after("torch._inductor.package.package", "aot_inductor", "check_packages")  # before 2.8
    _patch_after("torch._export", "aot_inductor", "check_libraries")


def _patch_after(library: str, module: str, function: str) -> None:
    """Call a function from `patches` on a library once that library is imported.

    The patch's module is not imported before then, since most Python processes never need it.
    """

    def patch(imported: Any) -> None:
        from importlib import import_module

        getattr(import_module(f"{__name__}.patches.{module}"), function)(imported)

    imports.watch()
    imports.after(library, patch)


def _watch_ptxas(backends: Any) -> None:
    from . import record

    record.watch_ptxas(backends)


def _install_guard(torch: Any) -> None:
    from . import guard

    guard.install(torch)


def _add_shim_to_path() -> None:
    """Put the shim on sys.path, from which Inductor builds the PYTHONPATH of its workers."""
    if SHIM_FOLDER not in sys.path:
        # Programs take sys.path[0] for their own folder, so the shim goes first only if it would
        # otherwise be hidden.
        hides_shim = sys.path and os.path.exists(f"{sys.path[0] or '.'}/sitecustomize.py")
        sys.path.insert(0 if hides_shim else 1, SHIM_FOLDER)


def _hold_tools(tools: list[str]) -> None:
    """Keep each tool's folder open, so that `tcprov cache` can see that this process uses it."""
    for path in tools:
        folder = os.path.dirname(path)
        try:
            if folder not in _held_folders:
                _held_folders[folder] = os.open(folder, os.O_RDONLY)
        except OSError:
            pass
