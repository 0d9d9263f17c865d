"""Judge the test that compares torch.compile with eager mode, forward and backward."""

from __future__ import annotations

from tcprov.report import error
from tcprov.smoke import variables
from tcprov.smoke.failure import Failure
from tcprov.smoke.torch_runs import TorchTest

from . import hints
from .context import CheckResult, Context, broken_by


def check(context: Context) -> CheckResult:
    machine = context.machine
    # An earlier check has run the test, so that it could try another ptxas or compiler on a
    # failure.
    run = context.so_far.inductor_run
    if not run:
        return CheckResult()
    if not run.failure:
        return CheckResult() if machine.gpus else CheckResult(proof="ran")
    result = hints.torch_cannot_run(run.failure) or _fails(context, run.failure)
    return result + CheckResult(proof="none")


def _fails(context: Context, failure: Failure) -> CheckResult:
    def passes_with(changes: variables.Changes) -> bool:
        env = {**context.probe_env, **changes}
        return not TorchTest(context.runner, context.machine, "inductor", env).result().failure

    hint = hints.unset(variables.culprit(context.request.environ, passes_with))
    what = (
        "Inductor cannot be loaded with this Triton"
        if failure.step == "inductor"
        else "torch.compile failed its test"
    )
    message = f"{what}: {failure.cause}."
    return broken_by(
        error(
            "inductor-fails",
            message,
            hint or hints.outside_cause(failure.cause) or hints.SEE_OUTPUT,
        ),
        "inductor-gpu" if context.machine.gpus else "inductor-cpu",
        is_fatal=failure.is_fatal,
        evidence=failure.evidence,
    )
