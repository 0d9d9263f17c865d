"""The only code that changes the caller's process.

It imports nothing else from tcprov and runs on Python 3.8, so that the hook and the carrier can
load it into an interpreter where tcprov is not installed. One process may hold several copies
under different names; the guard that was installed last is the one in force.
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
GUARD_FORMAT = 1
TARGETS_VARIABLE = "TCPROV_TARGETS"
SPLIT_VARIABLE = "TCPROV_SPLIT_PACKED_ADDS"  # asks for the patch; it is never part of a cache key
PTXAS_TAG_VARIABLE = "TCPROV_PTXAS_TAG"
# The sitecustomize shim acts on these, so it must be on the path wherever one of them is set.
SHIM_VARIABLES = (GUARD_VARIABLE, TARGETS_VARIABLE, SPLIT_VARIABLE, PTXAS_TAG_VARIABLE)
FIRST_GPU_WITH_PACKED_ADDS = 90
SHIM_FOLDER = os.path.join(os.path.dirname(__file__), "carrier")

_lock = _thread.RLock()
_held_folders: dict[str, int] = {}
has_run = False


class InForce:
    guard_config: GuardConfig | None = None
    send: Client | None = None


def lock() -> _thread.RLock:
    return _lock


def _renew_lock() -> None:
    """Another thread may have held it at the fork, and that thread does not exist in the child."""
    global _lock
    _lock = _thread.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def is_switched_on(value: str | None) -> bool:
    return (value or "").strip().lower() not in ("", "0", "false", "no", "off", "n")


def host_name() -> str:
    if sys.platform == "win32":
        return os.environ.get("COMPUTERNAME", "")
    return os.uname().nodename


def host_fingerprint(triton_parent: str | None, environ: Mapping[str, str]) -> str:
    """The node, GPU, driver, Triton and tools. A fault found elsewhere must be found again."""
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
        if name.startswith("TRITON_PTXAS") and not value.endswith("/torch/bin/ptxas")
    )
    named = [environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "CC", "CXX")]
    return ascii((host_name(), driver, triton, ptxas, named))


def fallback_in_force() -> str | None:
    """The fallback of an earlier activation, in this process or in one that started it."""
    earlier = InForce.guard_config
    if not earlier and GUARD_VARIABLE in os.environ:
        from .shim import read_guard_config

        earlier = read_guard_config()
    return earlier["fallback"] if earlier and earlier["fallback"] != "none" else None


def apply(
    env: Mapping[str, str | None],
    new_config: GuardConfig | None,
    client: Client,
    in_compile: bool = False,
) -> set[str]:
    """Set the variables and arm the guard. Returns the names of the variables that changed."""
    global has_run
    former = {name: os.environ.get(name) for name in env}
    changed = {name for name, value in env.items() if former[name] != value}
    for name in changed:
        value = env[name]
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    if any(env.get(name) for name in SHIM_VARIABLES):
        _add_shim_to_path()
    patch_on_import(env)
    changed = {name for name in changed if name == SPLIT_VARIABLE or not name.startswith("TCPROV_")}
    is_in_use = "torch" in sys.modules or "triton" in sys.modules
    if changed and (is_in_use or changed & {"LD_LIBRARY_PATH", "TMPDIR"}):
        from .refresh import after_change

        after_change({name: former[name] for name in changed}, in_compile)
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
    """Have the libraries that these variables concern patched, now or when they are imported."""
    if TARGETS_VARIABLE in variables:
        _patch_after("triton.backends", "targets", "install")
    if SPLIT_VARIABLE in variables:
        _patch_after("triton.backends", "packed_adds", "install")
        _patch_after("torch._inductor.async_compile", "packed_adds", "check_workers")
    if SPLIT_VARIABLE in variables or PTXAS_TAG_VARIABLE in variables:
        _patch_after("torch._inductor.codecache", "cache_keys", "extend_inductors_key")
        _patch_after("vllm.envs", "cache_keys", "extend_vllms_key")


def _patch_after(library: str, module: str, function: str) -> None:
    """The patch is imported only with its library, since every Python process may come here."""

    def patch(imported: Any) -> None:
        from importlib import import_module

        getattr(import_module(f"{__name__}.{module}"), function)(imported)

    imports.watch()
    imports.after(library, patch)


def _install_guard(torch: Any) -> None:
    from . import guard

    guard.install(torch)


def _add_shim_to_path() -> None:
    """Inductor's workers get sys.path for their PYTHONPATH."""
    if SHIM_FOLDER not in sys.path:
        # Programs take sys.path[0] for their own folder, so it gives way only if it must.
        hides_shim = sys.path and os.path.exists(f"{sys.path[0] or '.'}/sitecustomize.py")
        sys.path.insert(0 if hides_shim else 1, SHIM_FOLDER)


def _hold_tools(tools: list[str]) -> None:
    """An open folder is how `tcprov cache` sees that this process uses a tool."""
    for path in tools:
        folder = os.path.dirname(path)
        try:
            if folder not in _held_folders:
                _held_folders[folder] = os.open(folder, os.O_RDONLY)
        except OSError:
            pass
