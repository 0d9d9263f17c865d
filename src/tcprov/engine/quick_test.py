"""The quick smoke test, which imports no torch. Any doubt leads to the full test instead."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tcprov.cache.search_paths import packages_in
from tcprov.checks import hints
from tcprov.checks.context import CheckResult, Context, noting
from tcprov.checks.notes import ProofSoFar, Suspect
from tcprov.checks.ptxas import KernelsWithoutTorch
from tcprov.detect.facts import Python, Torch
from tcprov.detect.torch_binary import archs_in_binary
from tcprov.log import logger
from tcprov.model import Request
from tcprov.process.children import Runner
from tcprov.smoke.torch_runs import TorchBuild

_REFUSAL = re.compile(r"sys\.version_info >= \(3, (\d+)\):\s+raise RuntimeError")


class QuickTest:
    """Runs Triton's test kernels on a GPU. On the CPU, the compiler's own test has to be enough.

    The kernels need no compiler, so they run while the other checks do.
    """

    def __init__(self, request: Request, runner: Runner) -> None:
        self._kernels = KernelsWithoutTorch(request, runner)
        self._may_pass = False

    def prepare(self, context: Context) -> None:
        """Start what is still needed, now that torch, Triton and the GPUs are known."""
        with _left_to_full_test():
            is_enough = not _has_faults(context) and _is_ordinary(context)
            if is_enough and context.machine.gpus:
                self._kernels.start_for(context)
                context.cuda_utils_builds.start(context.probe_env, with_driver=True)
            self._may_pass = is_enough

    def result(self, context: Context) -> CheckResult | None:
        """Return the result if the test has passed, or None if the full test must follow."""
        passed = None
        with _left_to_full_test():
            passed = self._judge(context) if self._may_pass and not _has_faults(context) else None
        self._kernels.cancel()  # a GPU in exclusive mode would refuse the full test beside them
        return passed

    def _judge(self, context: Context) -> CheckResult | None:
        if not context.machine.gpus:
            # Nothing but Inductor itself can show that a repair works on the CPU.
            return None if context.probe_env else noting(ProofSoFar("compiled"))
        if "LD_LIBRARY_PATH" in context.so_far.env:
            return None  # only torch can show that it works with another driver library
        return self._kernels.result(context)


@contextmanager
def _left_to_full_test() -> Iterator[None]:
    """Swallow an error of the quick test. The full test then meets it again, and reports it."""
    try:
        yield
    except Exception:
        logger.debug("the quick smoke test could not finish", exc_info=True)


def _has_faults(context: Context) -> bool:
    found = context.so_far
    has_fault = any(not fault.can_be_fetched for fault in found.faults)
    return has_fault or found.ends_run or bool(found.every(Suspect)) or not found.is_checked


def _is_ordinary(context: Context) -> bool:
    """Return whether nothing about torch, Triton or the GPUs suggests that Inductor could fail."""
    machine, torch = context.machine, context.machine.torch
    if not torch or torch.lacks_modules or machine.hides_triton:
        return False
    # The guard handles what this test misses, but it does not see vLLM's compiles.
    names = (name for site in machine.python.path for name in packages_in(site))
    if any(name.partition("-")[0] == "vllm" for name in names):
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
