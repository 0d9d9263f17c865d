"""The part of the quick smoke test that tries ptxas: Triton's test kernels, run without torch."""

from __future__ import annotations

from tcprov.checks.context import CheckResult, Context, noting
from tcprov.checks.notes import ProofSoFar
from tcprov.smoke.kernels import KernelTest

from . import kernel_tests
from .real import RealPtxas
from .search import Search


class KernelsWithoutTorch:
    """Runs the test kernels with the best real ptxas. They start at once, and `result` waits."""

    def __init__(self, context: Context) -> None:
        assert context.machine.triton
        self._search = Search(context, context.machine.triton)
        self._ptxas = RealPtxas(self._search)
        setup, names = self._ptxas.propose(), kernel_tests.names(context.request)
        self._tests = [
            KernelTest(context.runner, gpu, names, env, "libcuda")
            for gpu, env in (setup.kernels if setup else ())
        ]

    def result(self, context: Context) -> CheckResult | None:
        """Return the choice of ptxas if every kernel ran and was right, or else None."""
        self._search.context = context  # other checks have added to it since the start
        if not self._tests or not self._ptxas.accepts([test.results() for test in self._tests]):
            return None
        return noting(ProofSoFar("ran")) + self._ptxas.conclusion()
