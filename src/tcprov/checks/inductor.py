"""Judge the test that compares torch.compile with eager mode, forward and backward."""

from __future__ import annotations

from tcprov.smoke import variables
from tcprov.smoke.failure import Failure
from tcprov.smoke.torch_runs import TorchRun, TorchTest

from . import failed_tests
from .context import CheckResult, Context, noting
from .notes import ProofSoFar


def check(context: Context) -> CheckResult:
    machine = context.machine
    # An earlier check has run the test, so that it could try another ptxas or compiler on a
    # failure.
    run = context.so_far.last(TorchRun)
    if not run:
        return CheckResult()
    if not run.failure:
        return CheckResult() if machine.gpus else noting(ProofSoFar("ran"))
    result = failed_tests.torch_cannot_run(run.failure) or _fails(context, run.failure)
    return result + noting(ProofSoFar("none"))


def _fails(context: Context, failure: Failure) -> CheckResult:
    def passes_with(changes: variables.Changes) -> bool:
        env = {**context.probe_env, **changes}
        return not TorchTest(context.runner, context.machine, "inductor", env).result().failure

    start = "torch.compile failed its test"
    if failure.step == "inductor":
        start = "Inductor cannot be loaded with this Triton"
    culprit = variables.culprit(context.request.environ, passes_with)
    return failed_tests.inductor_fails(context, failure, start, culprit)
