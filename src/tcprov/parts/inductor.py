"""torch.compile itself, forward and backward, against eager."""

from __future__ import annotations

from tcprov.report import error
from tcprov.smoke import variables
from tcprov.smoke.failure import Failure
from tcprov.smoke.torch_runs import TorchTest

from . import hints
from .context import Context, Outcome, lost


def check(context: Context) -> Outcome:
    machine = context.machine
    run = context.so_far.inductor_run  # made by the part that chooses again if it fails
    if not run:
        return Outcome()
    if not run.failure:
        return Outcome() if machine.gpus else Outcome(proof="ran")
    outcome = hints.torch_cannot_run(run.failure) or _fails(context, run.failure)
    return outcome + Outcome(proof="none")


def _fails(context: Context, failure: Failure) -> Outcome:
    def passes_with(changes: variables.Changes) -> bool:
        env = {**context.probe_env, **changes}
        return not TorchTest(context.runner, context.machine, "inductor", env).result().failure

    hint = hints.unset(variables.culprit(context.settings.environ, passes_with))
    what = (
        "Inductor cannot be loaded with this Triton"
        if failure.step == "inductor"
        else "torch.compile failed its test"
    )
    message = f"{what}: {failure.cause}."
    return lost(
        error(
            "inductor-fails",
            message,
            hint or hints.outside_cause(failure.cause) or hints.SEE_OUTPUT,
        ),
        "inductor-gpu" if context.machine.gpus else "inductor-cpu",
        is_fatal=failure.is_fatal,
        evidence=failure.evidence,
    )
