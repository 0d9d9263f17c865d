"""The hook's second half: activate at the first Inductor compile or Triton launch, not before."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from contextlib import suppress
from typing import Any

from . import apply, fallback, imports, lock

_FOREIGN_MAIN = "import sys; del sys.path[0]; from tcprov.cli import main; main()"
_patches: list[tuple[Any, str, Any, Any]] = []
_config: dict[str, Any] = {}
_has_fired = False


class ToolchainError(RuntimeError):
    """Stands for tcprov's own, in an interpreter that cannot import it."""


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

    with suppress(OSError, KeyError):
        named = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
        folder = named or f"{tempfile.gettempdir()}/torchinductor_{getpass.getuser()}"
        return os.makedirs(folder, exist_ok=True)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(prefix="torchinductor-")


def _arm_torch(torch: Any) -> None:
    _trigger_on(getattr(torch, "_TorchCompileInductorWrapper", None), "__call__")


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
        _fire()
        is_diverted = name == "__call__" and fallback.backend
        return (fallback.compile_graph if is_diverted else original)(*arguments, **named)

    setattr(owner, name, trigger)
    _patches.append((owner, name, trigger, original))


def _fire() -> None:
    global _has_fired
    with lock():
        if _has_fired:
            return
        _has_fired = True
        try:
            if not getattr(sys.modules.get("tcprov.activation"), "has_run", False):
                _activate()
        except Exception as error:
            if type(error).__name__ == "ToolchainError":
                raise  # the user asked for strict
            with suppress(Exception):
                sys.stderr.write(f"tcprov: the hook changed nothing: {error}\n")
        finally:
            for owner, name, trigger, original in _patches:
                if vars(owner).get(name) is trigger:
                    setattr(owner, name, original)


def _activate() -> None:
    # A variable set for this run beats what `ensure --persist` stored.
    stored = _config["options"].items()
    options = {name: value for name, value in stored if f"TCPROV_{name.upper()}" not in os.environ}
    if os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg"):
        # These described a GPU that was not there when the image was built. Now one is.
        options = {k: value for k, value in options.items() if k not in ("arch", "driver_cuda")}
    if _config["is_own"]:
        importlib.import_module("tcprov.api").activate_with(options, inductor_only=True)
        return
    import json
    import subprocess

    env = {**os.environ, **{f"TCPROV_{name.upper()}": value for name, value in options.items()}}
    if env.get("TRITON_PTXAS_PATH", "").endswith("/torch/bin/ptxas"):
        del env["TRITON_PTXAS_PATH"]  # Inductor's doing, not the user's
    command = [_config["python"], "-E", "-c", _FOREIGN_MAIN, "hook", "serve", sys.executable]
    run = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if not run.stdout:
        raise RuntimeError(f"tcprov ended with status {run.returncode}")
    answer = json.loads(run.stdout)
    if answer["refusal"]:
        raise ToolchainError(answer["refusal"])
    apply(answer["report"], answer["fallback"], inductor_only=True)
