"""Decide, without importing torch, whether the quick smoke test is enough on this machine."""

from __future__ import annotations

import mmap
import re
from contextlib import suppress
from pathlib import Path

from tcprov.detect.facts import Python, Torch
from tcprov.smoke.torch_runs import TorchBuild

from . import hints
from .context import NEEDS_FULL_TEST, CheckResult, Context

_ARCHS = re.compile(rb"(?:(?:sm|compute)_\d+[a-z]? ?)+\0")
_REFUSAL = re.compile(r"sys\.version_info >= \(3, (\d+)\):\s+raise RuntimeError")
_MAX_ARCHS_BYTES = 512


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


def archs_in_binary(torch: Torch) -> tuple[str, ...]:
    """Return what torch.cuda.get_arch_list() would, by finding that text in torch's library."""
    with (
        suppress(OSError, ValueError),
        open(f"{torch.folder}/lib/libtorch_python.so", "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        position = content.find(b" sm_")
        while position >= 0:
            start = max(0, position - _MAX_ARCHS_BYTES)
            for match in _ARCHS.finditer(content[start : position + _MAX_ARCHS_BYTES]):
                if match.start() < position - start < match.end():
                    return tuple(match[0][:-1].decode().split())
            position = content.find(b" sm_", position + 1)
    return ()


def _may_refuse(torch: Torch, python: Python) -> bool:
    try:
        files = (Path(torch.folder, name) for name in ("__init__.py", "_dynamo/eval_frame.py"))
        limits = _REFUSAL.findall("".join(path.read_text(errors="replace") for path in files))
    except OSError:
        return True
    return python.abi.endswith("t") or any(python.version[1] >= int(minor) for minor in limits)
