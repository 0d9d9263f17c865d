"""The hook's second half: activate at the first Inductor compile or Triton launch, not before.

Installed hooks call `arm` and `find_spec`, so those names and their arguments must stay.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from contextlib import suppress
from typing import Any

from . import apply, imports, lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import Answer, Question

_patches: list[tuple[Any, str, Any, Any]] = []
_config: dict[str, Any] = {}
_has_fired = False


def arm(config: dict[str, Any]) -> None:
    # Inductor's workers inherit a repaired environment.
    if "compile_worker" in "".join(getattr(sys, "argv", [])[:1]):
        return
    _config.update(config)
    imports.after("torch", _arm_torch)
    imports.after("triton.runtime.jit", _arm_launches)
    imports.after("triton.backends", _arm_backend)


def find_spec(name: str, path: Any, target: Any) -> Any:
    if name == "torch._dynamo":
        _make_inductors_folder()
    return imports.Watcher.find_spec(name, path, target)


def _make_inductors_folder() -> None:
    """Importing torch._dynamo makes this folder, and so fails before any compile if it cannot."""
    import getpass
    import tempfile

    try:
        getpass.getuser()
    except (OSError, KeyError):
        os.environ["LOGNAME"] = f"uid{os.getuid()}"
    with suppress(OSError):
        named = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
        folder = named or f"{tempfile.gettempdir()}/torchinductor_{getpass.getuser()}"
        return os.makedirs(folder, exist_ok=True)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(prefix="torchinductor-")


def _arm_torch(torch: Any) -> None:
    from . import guard

    if not _has_activated():
        guard.install(torch, before_compiling=_fire)


def _has_activated() -> bool:
    return bool(getattr(sys.modules.get("tcprov.activation"), "has_run", False))


def _arm_launches(jit: Any) -> None:
    _trigger_on(getattr(jit, "KernelInterface", None), "__getitem__")


def _arm_backend(module: Any) -> None:
    nvidia = getattr(module, "backends", {}).get("nvidia")
    for part in ("compiler", "driver"):
        _trigger_on(getattr(nvidia, part, None), "__init__")


def _trigger_on(owner: Any, name: str) -> None:
    if owner is None or _has_fired or not hasattr(owner, name):
        return
    original = getattr(owner, name)

    @functools.wraps(original)
    def trigger(*arguments: Any, **named: Any) -> Any:
        _fire({})
        return original(*arguments, **named)

    setattr(owner, name, trigger)
    _patches.append((owner, name, trigger, original))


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
            if type(error).__name__ == "ToolchainError":
                raise  # the user asked for strict
            from .messages import to_stderr

            to_stderr(f"the hook changed nothing: {error}")
        finally:
            for owner, name, trigger, original in _patches:
                if vars(owner).get(name) is trigger:
                    setattr(owner, name, original)


def _activate(variables: dict[str, str]) -> None:
    from . import service

    if _config["is_own"]:
        answer = importlib.import_module("tcprov.api").answer
    else:
        answer = service.asker(_config["python"])

    def ask(question: Question) -> Answer:
        return answer({**question, "options": _config["options"]})  # type: ignore[no-any-return]

    first = ask(service.question(variables))
    apply(first["report"]["env"], first["orders"], ask, in_compile=True)
