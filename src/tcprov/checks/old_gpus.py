"""Rule out GPUs that are too old for Inductor.

An old GPU beside newer ones is simply not served, unless it is the first device.
"""

from __future__ import annotations

from dataclasses import replace

from tcprov.detect.facts import these_gpus
from tcprov.report import error, info, warning

from .context import CheckResult, Context, broken_by, with_findings

INDUCTOR_MINIMUM = 70
FIRST_GPU_WITH_BFLOAT16 = 80
FIRST_TRITON_THAT_EMULATES_IT = (3, 3)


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


def note_lack_of_bfloat16(context: Context) -> CheckResult:
    triton = context.machine.serves_triton
    gpus = tuple(gpu for gpu in context.machine.gpus if gpu.capability < FIRST_GPU_WITH_BFLOAT16)
    if not triton or not gpus or triton.release >= FIRST_TRITON_THAT_EMULATES_IT:
        return CheckResult()
    message = f"{triton} cannot compile a kernel that uses bfloat16 for {these_gpus(gpus)}."
    return with_findings(info("no-bfloat16", message, "use float16 or float32 on this GPU."))
