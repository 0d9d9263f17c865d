"""The part of the quick smoke test that tries ptxas: Triton's test kernels, run without torch."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tcprov.checks.context import CheckResult, Context, noting
from tcprov.checks.notes import ProofSoFar
from tcprov.detect.facts import FIRST_VARIABLE, Gpu
from tcprov.interpreters import package_folders
from tcprov.model import Request
from tcprov.process.children import Runner
from tcprov.smoke.kernels import KernelTest
from tcprov.system import native

from . import kernel_tests
from .real import RealPtxas
from .search import Search


class KernelsWithoutTorch:
    """Runs the test kernels with the best real ptxas.

    They take longer than all the other checks together. So those that a sound machine will want
    start at once, before anything is detected, and `start_for` adds any others.
    """

    def __init__(self, request: Request, runner: Runner) -> None:
        self._runner, self._names = runner, kernel_tests.names(request)
        self._started: dict[object, KernelTest] = {}
        self._wanted: list[KernelTest] = []
        torch = None if request.python else package_folders(request.path).get("torch")
        if torch and native.has_gpu_device():
            first, torchs_own = Gpu(0, index=0), f"{torch}/torch/bin/ptxas"
            self._test(first, {})
            if os.path.exists(torchs_own):
                self._test(first, {FIRST_VARIABLE: torchs_own})

    def _test(self, gpu: Gpu, env: Mapping[str, str]) -> KernelTest:
        key = (gpu.index, *sorted(env.items()))
        if key not in self._started:
            self._started[key] = KernelTest(self._runner, gpu, self._names, env, "libcuda")
        return self._started[key]

    def start_for(self, context: Context) -> None:
        """Choose a ptxas for each GPU, and start its kernels unless they are running."""
        assert context.machine.triton
        self._search = Search(context, context.machine.triton)
        self._ptxas = RealPtxas(self._search)
        setup = self._ptxas.propose()
        self._wanted = [self._test(gpu, env) for gpu, env in (setup.kernels if setup else ())]

    def result(self, context: Context) -> CheckResult | None:
        """Return the choice of ptxas if every kernel ran and was right, or else None."""
        self._search.context = context  # other checks have added to it since the start
        if not self._wanted or not self._ptxas.accepts([test.results() for test in self._wanted]):
            return None
        return noting(ProofSoFar("ran")) + self._ptxas.conclusion()

    def cancel(self) -> None:
        for test in self._started.values():
            test.cancel()
