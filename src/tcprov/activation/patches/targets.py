"""Give Triton a target that it knows, in place of the GPU's own.

The ptxas adapter then assembles the result for the real GPU. TCPROV_TARGETS names the target for
each GPU, and the Triton and the driver with which that was tested.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import json
import os
import re
import sys
from typing import Any

from .. import TARGETS_VARIABLE
from ..patching import wrap_once

# This variable tells the ptxas adapter that Triton has been patched.
IN_USE_VARIABLE = "TCPROV_TARGETS_IN_USE"
FIRST_WITH_CLUSTERS = 90
# Triton aborts the interpreter on these operations if its target is older than sm_90.
_NEEDS_HOPPER = re.compile(r"\b(tt\.experimental_(?:descriptor|tensormap)\w+|ttng\.\w+)")

_compiled_as: dict[int, int] = {}


class TargetError(RuntimeError):
    """A kernel needs a feature of the GPU that the older target lacks."""


def _drivers_major() -> int | None:
    """Return the driver's CUDA major. Asking for it does not initialise CUDA."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000 or None


def _plan_for_this_process() -> dict[str, Any] | None:
    try:
        plan: dict[str, Any] = json.loads(os.environ[TARGETS_VARIABLE])
        own = sys.modules["triton"].__file__ or ""
        is_this_triton = [os.path.realpath(own), int(os.stat(own).st_mtime)] == plan["triton"]
        is_this_driver = not plan["driver"] or _drivers_major() in (None, plan["driver"])
    except (ValueError, LookupError, TypeError, OSError):
        return None
    return plan if is_this_triton and is_this_driver else None


def install(backends: Any) -> None:
    """Patch `triton.backends` as the variable says. Call it again whenever the variable changes."""
    plan = _plan_for_this_process()
    _compiled_as.clear()
    os.environ.pop(IN_USE_VARIABLE, None)
    if plan:
        _compiled_as.update((int(gpu), target) for gpu, target in plan["gpus"].items())
        os.environ[IN_USE_VARIABLE] = plan["name"]
    nvidia = backends.backends.get("nvidia")
    if nvidia:
        # The table is kept on the class, which is patched only once by all the copies of this
        # module.
        is_patched = hasattr(nvidia.compiler, "tcprov_targets")
        nvidia.compiler.tcprov_targets = _compiled_as
        if not is_patched:
            _patch(nvidia.compiler)


def _patch(backend: Any) -> None:
    start, add_stages, parse_options = backend.__init__, backend.add_stages, backend.parse_options

    @functools.wraps(start)
    def retargeted(self: Any, target: Any) -> None:
        compiled_as = backend.tcprov_targets.get(target.arch)
        self.tcprov_gpu = target.arch if compiled_as else None
        start(self, dataclasses.replace(target, arch=compiled_as) if compiled_as else target)

    def hash_with_gpu(identify: Any, self: Any) -> Any:
        gpu = getattr(self, "tcprov_gpu", None)
        return f"{identify(self)}-for-{gpu}" if gpu else identify(self)

    def checked_options(self: Any, options: Any) -> Any:
        lacks_clusters = (
            getattr(self, "tcprov_gpu", None) and self.target.arch < FIRST_WITH_CLUSTERS
        )
        if lacks_clusters and (options.get("num_ctas") or 1) > 1:
            raise _refusal(self, "num_ctas > 1")
        return parse_options(self, options)

    @functools.wraps(add_stages)
    def marking_stages(self: Any, stages: dict[str, Any], *arguments: Any) -> None:
        add_stages(self, stages, *arguments)
        if getattr(self, "tcprov_gpu", None):
            for name in set(stages) & {"ttgir", "llir", "ptx"}:
                stages[name] = functools.partial(_run_stage, self, name, stages[name])

    backend.__init__ = retargeted
    wrap_once(backend, "hash", hash_with_gpu)
    backend.add_stages = marking_stages
    backend.parse_options = checked_options


def _refusal(backend: Any, need: str) -> TargetError:
    return TargetError(
        f"tcprov compiles for sm_{backend.tcprov_gpu} as sm_{backend.target.arch}, since this "
        f"Triton or driver is too old for the GPU. This kernel cannot be compiled that way "
        f"({need}). Use the library's kernel for older GPUs, or see `tcprov doctor` for what to "
        "upgrade."
    )


def _run_stage(backend: Any, name: str, stage: Any, source: Any, metadata: Any) -> Any:
    if name == "ttgir" and backend.target.arch < FIRST_WITH_CLUSTERS:
        operation = _NEEDS_HOPPER.search(str(source))
        if operation:
            raise _refusal(backend, f"it uses {operation[1]}")
    try:
        result = stage(source, metadata)
    except RuntimeError as error:
        raise _refusal(backend, str(error)) from error
    return f"{result}\n// tcprov: for sm_{backend.tcprov_gpu}\n" if name == "ptx" else result
