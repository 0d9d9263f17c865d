"""The backend to fall back to. One that fails its own test gives way to a plainer one."""

from __future__ import annotations

from tcprov.report import Backend, warning
from tcprov.smoke.torch_runs import TorchTest

from . import hints
from .context import Context, Outcome, noted


def check(context: Context) -> Outcome:
    torch = context.machine.torch
    if not torch or not context.is_blocked or context.has_lost("eager"):
        return Outcome()
    if context.has_lost("dynamo"):
        return Outcome(fallback="eager")
    if context.machine.gpus and not torch.cuda:
        return Outcome()
    wanted = context.settings.fallback
    outcome = _tested(context, "aot_eager" if wanted == "none" else wanted)
    if context.has_lost("triton") and torch.sends_eager_to_triton:
        outcome += Outcome(env={"TORCH_DISABLE_NATIVE_JIT": "1"})
    return outcome


def _tested(context: Context, backend: Backend) -> Outcome:
    if backend == "cudagraphs" and not context.machine.torch_gpus:
        return _gives_way(context, backend, "it needs a GPU, and none is here to test it on")
    # Dynamo would import what hides Triton, and that may be the user's own program.
    is_hidden = context.machine.hides_triton and not context.machine.triton
    if not context.settings.smoke or not context.so_far.is_checked or is_hidden:
        return Outcome(fallback=backend)
    env = {**context.probe_env, "TORCH_DISABLE_NATIVE_JIT": "1"}
    failure = TorchTest(context.runner, context.machine, backend, env).result().failure
    outcome = hints.torch_cannot_run(failure) if failure else Outcome()
    if outcome or backend == "eager" or not failure:
        return (outcome or Outcome()) + Outcome(fallback=backend)
    return _gives_way(context, backend, failure.cause)


def _gives_way(context: Context, backend: Backend, cause: str) -> Outcome:
    plainer: Backend = "aot_eager" if backend == "cudagraphs" else "eager"
    message = f"{backend} gives way to {plainer}: {cause}."
    return noted(warning("fallback-failed", message)) + _tested(context, plainer)
