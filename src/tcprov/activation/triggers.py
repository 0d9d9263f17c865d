"""Activate tcprov for an installed hook, at the first Inductor compile or Triton launch.

Installed hooks call `arm` and `find_spec`, so those names and their arguments must stay.
"""

from __future__ import annotations

import importlib
import inspect
import json
import os
import sys
from contextlib import suppress
from typing import Any

from . import (
    BYTECODE_VARIABLE,
    CHOICES_VARIABLE,
    WORKAROUNDS_VARIABLE,
    apply,
    bytecode,
    check_aot_inductor_models,
    client,
    driver,
    errors,
    imports,
    inductors_default_folder,
    is_inductors_worker,
    lock,
    messages,
)
from .patching import wrap_once
from .protocol import ClientRequest, Response
from .startup import is_switched_on

# These libraries look for a CUDA toolkit and for their cache when they are imported or soon after,
# and never look again.
_CACHE_IN_HOME = ("flashinfer", "vllm", "deep_gemm", "tilelang")
_RUN_NVCC = (*_CACHE_IN_HOME, "deepspeed", "torch.utils.cpp_extension")
_patches: list[tuple[Any, str, Any, Any]] = []
_config: dict[str, Any] = {}
_has_fired = False


def arm(config: dict[str, Any]) -> None:
    _config.update(config)
    if BYTECODE_VARIABLE not in os.environ and not _is_chosen("no_bytecode"):
        _keep_bytecode()
    # Inductor's workers inherit a repaired environment.
    if is_inductors_worker():
        return
    imports.watch()
    imports.before("torch", _apply_cached_driver)
    imports.before("torch._dynamo", _make_inductors_folder)
    imports.after("torch", _arm_torch)
    imports.after("triton.runtime.jit", _arm_launches)
    imports.after("triton.backends", _arm_backend)
    # vLLM and other callers of Inductor look in their caches before they use Triton at all.
    imports.after("torch._inductor.codecache", _arm_inductors_cache)
    imports.after("vllm.envs", lambda envs: _trigger_on(envs, "compile_factors"))
    imports.after("torch._dynamo.package", _arm_dynamos_key)
    # A program that only loads an AOTInductor model needs no toolchain, and so no activation.
    if not _is_chosen("no_workarounds"):
        check_aot_inductor_models()
    kernel_cache = os.environ.get("TCPROV_KERNEL_CACHE") or config["options"].get("kernel_cache")
    if _is_chosen("nvcc") or kernel_cache:
        for name in _RUN_NVCC:
            imports.before(name, lambda: _fire({}))
    elif not _can_cache_in_home():
        for name in _CACHE_IN_HOME:
            imports.before(name, lambda: _fire({}))


def _can_cache_in_home() -> bool:
    cache = os.path.expanduser("~/.cache")
    return os.access(cache if os.path.lexists(cache) else os.path.dirname(cache), os.W_OK)


def _is_chosen(switch: str) -> bool:
    """Return whether a switch is on, by a parent's choice, its variable or the hook's options."""
    with suppress(ValueError, TypeError, LookupError):
        return is_switched_on(json.loads(os.environ[CHOICES_VARIABLE])[switch][0])
    stored = _config["options"].get(switch)
    return is_switched_on(os.environ.get(f"TCPROV_{switch.upper()}") or stored)


def find_spec(name: str, path: Any, target: Any) -> Any:
    """Find a module for a hook that release 0.4.0 or an earlier one has installed."""
    return imports.Watcher.find_spec(name, path, target)


def _keep_bytecode() -> None:
    """Ask tcprov for its folders of bytecode now, since the import of torch needs them."""
    with suppress(Exception):
        if not _has_activated() and bytecode.torch_in_need():
            bytecode.install(_ask_for_cached_plan()["bytecode"])


def _apply_cached_driver() -> None:
    """Apply a cached plan now if it names another libcuda, since importing torch loads libcuda."""
    if _has_activated() or not driver.is_any_cached():
        return
    with suppress(Exception), lock():
        response = _ask_for_cached_plan()
        if driver.wanted_folder(response["report"]["env"].get("LD_LIBRARY_PATH")):
            apply(response["report"]["env"], response["guard_config"], _send)


def _make_inductors_folder() -> None:
    """Make Inductor's cache folder, or move it, since importing torch._dynamo fails without it."""
    import getpass
    import tempfile

    try:
        getpass.getuser()
    except (OSError, KeyError, ImportError):
        os.environ["LOGNAME"] = f"uid{getattr(os, 'getuid', int)()}"
    with suppress(OSError):
        named = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
        folder = named or inductors_default_folder(tempfile.gettempdir(), getpass.getuser())
        return os.makedirs(folder, exist_ok=True)
    moved = None
    with suppress(Exception):  # a cached plan names a folder that later programs get too
        moved = _ask_for_cached_plan()["report"]["env"].get("TORCHINDUCTOR_CACHE_DIR")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = moved or tempfile.mkdtemp(prefix="tcprov-inductor-")


def _arm_torch(torch: Any) -> None:
    from . import guard

    if not _has_activated():
        guard.install(torch, before_compiling=_fire)


def _has_activated() -> bool:
    copies = (sys.modules.get(name) for name in ("tcprov.activation", __package__ or ""))
    return any(getattr(copy, "has_run", False) for copy in copies)


def _arm_launches(jit: Any) -> None:
    _trigger_on(getattr(jit, "KernelInterface", None), "__getitem__")


def _arm_backend(module: Any) -> None:
    nvidia = getattr(module, "backends", {}).get("nvidia")
    for part in ("compiler", "driver"):
        _trigger_on(getattr(nvidia, part, None), "__init__")


def _arm_inductors_cache(codecache: Any) -> None:
    _trigger_on(getattr(codecache, "CacheBase", None), "get_system")
    # A saved graph is loaded by its name, with no key.
    _trigger_on(getattr(codecache, "FxGraphCache", None), "cache_hit_post_compile")


def _arm_dynamos_key(package: Any) -> None:
    _trigger_on(getattr(package, "CompilePackage", None), "source_id_from_fn")


def _trigger_on(owner: Any, name: str) -> None:
    if owner is None or _has_fired or not hasattr(owner, name):
        return

    def trigger(original: Any, /, *arguments: Any, **named: Any) -> Any:
        was_armed = not _has_fired
        _fire({})
        # The activation may have put its own patch in this place.
        return (getattr(owner, name) if was_armed else original)(*arguments, **named)

    untouched = inspect.getattr_static(owner, name)
    wrap_once(owner, name, trigger)
    _patches.append((owner, name, inspect.getattr_static(owner, name), untouched))


def _fire(variables: dict[str, str]) -> None:
    global _has_fired
    with lock():
        if _has_fired:
            return
        _has_fired = True
        try:
            if not _has_activated():
                _activate(variables)
        except Exception as error:
            has_workarounds = not _is_chosen("no_workarounds")
            wanted = {WORKAROUNDS_VARIABLE: "1"} if has_workarounds else {}
            apply(wanted, None, _send)
            if errors.is_for_program(error):
                raise
            problem = f"The hook could not check this machine: {error}."
            outcome = messages.unchecked(has_workarounds, has_repairs=False)
            messages.warn(f"{problem}\n{outcome}", "probe-killed")
        finally:
            for owner, name, trigger, original in _patches:
                if vars(owner).get(name) is trigger:
                    setattr(owner, name, original)


def _send(request: ClientRequest) -> Response:
    send = client.for_interpreter(_config["python"])
    if _config["is_own"]:
        send = importlib.import_module("tcprov.service").respond
    return send({**request, "options": _config["options"]})


def _ask_for_cached_plan() -> Response:
    return _send({**client.new_request({}), "cached_only": True})


def _activate(variables: dict[str, str]) -> None:
    response = _send(client.new_request(variables))
    if response["refusal"]:
        raise errors.toolchain_error(response["refusal"], response["report"])
    apply(response["report"]["env"], response["guard_config"], _send)
