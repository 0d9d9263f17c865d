"""Patch the launchers of Triton and Inductor, so that each kernel is checked at its first launch.

A kernel is noted when it is loaded onto the GPU, which happens with warm caches too. After its
check, a launch costs only one more lookup in a dict.
"""

from __future__ import annotations

import copy
import inspect
import json
import re
import sys
from pathlib import Path
from typing import Any

from ....activation.patching import wrap_once
from ..records import CannotHook
from . import references, session
from .kernel import Kernel, Launch, Runner

_OLDEST_TRITON = (3, 3)
_LAUNCHER_PARAMETERS = ["self", "gridX", "gridY", "gridZ", "stream", "function"]


def hook_triton(triton: Any) -> None:
    release = tuple(map(int, re.findall(r"\d+", triton.__version__)[:2]))
    if release < _OLDEST_TRITON:
        raise CannotHook(
            f"The kernels of Triton {triton.__version__} cannot be checked, since "
            "`tcprov verify` needs Triton 3.3 or later."
        )
    # Triton 3.3 keeps its backend's modules out of sys.modules.
    nvidia = sys.modules["triton.backends"].backends["nvidia"]
    # The hook wraps this function, and its wrapper has other globals.
    launcher = inspect.unwrap(nvidia.driver.__init__).__globals__["CudaLauncher"]
    if list(inspect.signature(launcher.__call__).parameters)[:6] != _LAUNCHER_PARAMETERS:
        raise CannotHook(
            f"The kernels of Triton {triton.__version__} cannot be checked, since it launches "
            "them in a way that this release of tcprov does not know."
        )
    wrap_once(triton.compiler.CompiledKernel, "_init_handles", _load_and_note)
    wrap_once(launcher, "__call__", _check_and_launch)
    wrap_once(nvidia.compiler, "add_stages", references.add_stages_with_reference)


def _load_and_note(original: Any, compiled: Any) -> None:
    if compiled.module is not None:
        return  # it is loaded already; Triton 3.3 and 3.4 call this before every launch
    original(compiled)
    with session.reporting_errors():
        asm = compiled.asm
        ir, ptx = asm.get("ttir") or asm.get("ttgir", ""), asm.get("ptx", "")
        kernel = Kernel(compiled.hash, compiled.metadata._asdict(), ir, ptx)
        session.waiting[compiled.function] = kernel, list(compiled.src.signature.values())


def _check_and_launch(
    original: Any, launcher: Any, x: int, y: int, z: int, stream: int, function: int, *rest: Any
) -> Any:
    noted = session.waiting.get(function)
    if noted:
        _check_tritons_launch(original, launcher, (x, y, z), stream, function, rest, noted)
    return original(launcher, x, y, z, stream, function, *rest)


def _check_tritons_launch(
    original: Any,
    launcher: Any,
    grid: tuple[int, int, int],
    stream: int,
    function: int,
    rest: tuple[Any, ...],
    noted: session.Noted,
) -> None:
    kernel, types = noted
    # The packed metadata comes first. The next three values serve profilers, which are left out.
    leading, arguments = (*rest[:1], None, None, None), rest[4:]

    def runner(handle: int) -> Runner:
        return lambda values: original(launcher, *grid, stream, handle, *leading, *values)

    def load(cubin: str) -> Runner:
        driver = sys.modules["triton"].runtime.driver.active
        binary, shared = Path(cubin).read_bytes(), kernel.metadata["shared"]
        loaded = driver.utils.load_binary(kernel.name, binary, shared, driver.get_current_device())
        return runner(loaded[1])

    session.on_launch(
        function, kernel, Launch(grid, stream, arguments, types, runner(function), load)
    )


def hook_static_launcher(heuristics: Any) -> None:
    """Patch the launcher with which Inductor bypasses Triton's, from torch 2.8."""
    if hasattr(sys.modules["torch._inductor.config"], "use_static_cuda_launcher"):
        wrap_once(heuristics.StaticTritonCompileResult, "make_launcher", _note_and_make_launcher)
    if hasattr(heuristics.CachingAutotuner, "_build_fast_launcher"):
        wrap_once(heuristics.CachingAutotuner, "_build_fast_launcher", _fast_only_if_checked)


def _fast_only_if_checked(original: Any, autotuner: Any, launcher: Any) -> Any:
    """Keep a waiting kernel from the faster launcher of torch 2.13, which bypasses `run`."""
    static = getattr(launcher.__globals__.get("runner"), "__self__", None)
    is_waiting = getattr(static, "hash", None) in session.waiting
    return None if is_waiting else original(autotuner, launcher)


def _note_and_make_launcher(original: Any, result: Any) -> Any:
    with session.reporting_errors():
        static = result.kernel
        wrap_once(type(static), "run", _check_and_run)
        if not static.cubin_path:
            result.reload_cubin_path()
        # Inductor keeps only the cubin, but the rest lies beside that in Triton's cache.
        paths = Path(static.cubin_path).parent.iterdir()
        files = {path.suffix: path for path in paths if not path.name.startswith("__grp__")}
        ir, ptx = _text(files.get(".ttir") or files.get(".ttgir")), _text(files.get(".ptx"))
        metadata = json.loads(_text(files.get(".json")) or "{}")
        kernel = Kernel(static.hash, {"name": static.name, **metadata}, ir, ptx)
        types = ["*" if letter == "O" else letter for letter in static.arg_tys]
        session.waiting[static.hash] = kernel, types
    return original(result)


def _text(path: Path | None) -> str:
    return path.read_text() if path else ""


def _check_and_run(
    original: Any, static: Any, x: int, y: int, z: int, stream: int, *rest: Any
) -> Any:
    noted = session.waiting.get(static.hash)
    if noted:
        _check_static_launch(original, static, (x, y, z), stream, rest, noted)
    return original(static, x, y, z, stream, *rest)


def _check_static_launch(
    original: Any,
    static: Any,
    grid: tuple[int, int, int],
    stream: int,
    arguments: tuple[Any, ...],
    noted: session.Noted,
) -> None:
    kernel, types = noted

    def runner(loaded: Any) -> Runner:
        return lambda values: original(loaded, *grid, stream, *values)

    def load(cubin: str) -> Runner:
        other = copy.copy(static)  # its `__getstate__` leaves the loaded function out
        other.cubin_path = cubin
        other.load_kernel(sys.modules["torch"].cuda.current_device())
        return runner(other)

    session.on_launch(
        static.hash, kernel, Launch(grid, stream, arguments, types, runner(static), load)
    )


def hook_graph_cache(bundler: Any) -> None:
    """Make a cached graph get its kernels through Triton's cache, which also holds their PTX."""
    if hasattr(bundler.TritonBundler, "load_autotuners"):
        wrap_once(bundler.TritonBundler, "load_autotuners", _load_no_kernels)


def _load_no_kernels(*_: Any) -> list[str]:
    return []
