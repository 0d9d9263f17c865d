"""Decide, without importing torch, whether the quick smoke test is enough on this machine."""

from __future__ import annotations

import os
import re
from pathlib import Path

from tcprov.cache.search_paths import packages_in
from tcprov.detect.facts import Python, Torch
from tcprov.detect.torch_binary import archs_in_binary
from tcprov.smoke.torch_runs import TorchBuild

from . import hints
from .context import NEEDS_FULL_TEST, CheckResult, Context

_REFUSAL = re.compile(r"sys\.version_info >= \(3, (\d+)\):\s+raise RuntimeError")


def check(context: Context) -> CheckResult:
    """On the CPU this is the whole quick test, since the compiler has already passed its own."""
    # The guard handles what this test misses, but it does not see vLLM's compiles.
    names = (name for site in context.machine.python.path for name in packages_in(site))
    has_vllm = any(name.partition("-")[0] == "vllm" for name in names)
    if has_vllm or context.probe_env or _has_faults(context) or not _is_ordinary(context):
        return NEEDS_FULL_TEST
    return CheckResult() if context.machine.gpus else CheckResult(proof="compiled")


def after_image_build(context: Context) -> CheckResult:
    """Allow repairs, since the build has tested them. It could not test any of the driver's."""
    has_other_driver = "LD_LIBRARY_PATH" in context.so_far.env
    if has_other_driver or _has_faults(context) or not _is_ordinary(context):
        return NEEDS_FULL_TEST
    return CheckResult() if _triton_finds_the_driver(context) else NEEDS_FULL_TEST


def _has_faults(context: Context) -> bool:
    found = context.so_far
    has_fault = any(not fault.can_be_fetched for fault in found.broken)
    return has_fault or bool(found.suspects) or not found.is_checked


def _triton_finds_the_driver(context: Context) -> bool:
    """Return whether Triton will link with the driver's own library, and not with a stub."""
    triton, library = context.machine.triton, context.machine.driver.library
    if not triton or not library or "TRITON_LIBCUDA_PATH" in context.so_far.env:
        return bool(triton and library)
    name = "libcuda.so.1" if triton.links_soname else "libcuda.so"
    paths = (f"{folder}/{name}" for folder in triton.libcuda_folders or ())
    first = next(filter(os.path.exists, paths), None)
    return first is not None and os.path.samefile(first, library)


def _is_ordinary(context: Context) -> bool:
    """Return whether nothing about torch, Triton or the GPUs suggests that Inductor could fail."""
    machine, torch = context.machine, context.machine.torch
    if not torch or torch.lacks_modules or machine.hides_triton:
        return False
    if _may_refuse(torch, machine.python) or (machine.triton and not hints.is_pair(context)):
        return False
    if not machine.gpus:
        return True
    build = TorchBuild(archs_in_binary(torch), cuda=torch.cuda or ())
    has_code = all(build.code_for(gpu) == "cubin" for gpu in machine.gpus)
    is_free = all(gpu.index is not None and not gpu.is_exclusive for gpu in machine.gpus)
    runs_without_torch = machine.triton is not None and machine.triton.release >= (3, 0)
    return has_code and is_free and runs_without_torch


def _may_refuse(torch: Torch, python: Python) -> bool:
    try:
        files = (Path(torch.folder, name) for name in ("__init__.py", "_dynamo/eval_frame.py"))
        limits = _REFUSAL.findall("".join(path.read_text(errors="replace") for path in files))
    except OSError:
        return True
    return python.abi.endswith("t") or any(python.version[1] >= int(minor) for minor in limits)
