"""Rule out GPUs that are too old for Inductor.

An old GPU beside newer ones is simply not served, unless it is the first device.
"""

from __future__ import annotations

from dataclasses import replace

from tcprov.detect.facts import these_gpus
from tcprov.report import error, warning

from .context import CheckResult, Context, broken_by

INDUCTOR_MINIMUM = 70


def check(context: Context) -> CheckResult:
    machine = context.machine
    old = tuple(gpu for gpu in machine.gpus if gpu.capability < INDUCTOR_MINIMUM)
    rest = tuple(gpu for gpu in machine.gpus if gpu not in old)
    if not old:
        return CheckResult()
    message = f"Inductor needs compute capability 7.0 or more, which rules out {these_gpus(old)}."
    if rest and not any(gpu.index == 0 for gpu in old):
        hint = "keep compiled models on the other GPUs, or hide it with CUDA_VISIBLE_DEVICES."
        return CheckResult(
            (warning("gpu-too-old", message, hint),), machine=replace(machine, gpus=rest)
        )
    hint = "hide it with CUDA_VISIBLE_DEVICES." if rest else "use a GPU from Volta (2017) on."
    # Beside a newer GPU, Inductor is tried: it refuses the old one with a clean error.
    too_old = broken_by(
        error("gpu-too-old", message, hint), "triton", is_certain=True, is_fatal=not rest
    )
    return too_old + CheckResult(machine=replace(machine, can_serve_triton=False))
