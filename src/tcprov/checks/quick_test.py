"""Decide, without importing torch, whether the quick smoke test is enough on this machine."""

from __future__ import annotations

import re
from pathlib import Path

from tcprov.detect.facts import Python, Torch
from tcprov.detect.torch_binary import archs_in_binary
from tcprov.smoke.torch_runs import TorchBuild

from . import hints
from .context import NEEDS_FULL_TEST, CheckResult, Context

_REFUSAL = re.compile(r"sys\.version_info >= \(3, (\d+)\):\s+raise RuntimeError")


def check(context: Context) -> CheckResult:
    """On the CPU this is the whole quick test, since the compiler has already passed its own."""
    if not _needed_no_repair(context) or not _is_ordinary(context):
        return NEEDS_FULL_TEST
    return CheckResult() if context.machine.gpus else CheckResult(proof="compiled")


def _needed_no_repair(context: Context) -> bool:
    found = context.so_far
    has_fault = any(not fault.can_be_fetched for fault in found.broken)
    return found.is_checked and not (has_fault or found.suspects or context.probe_env)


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
