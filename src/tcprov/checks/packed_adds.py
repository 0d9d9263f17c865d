"""Have Triton split its packed adds, which every ptxas can miscompile from sm_90 up.

This check comes last. Its variable changes no tool, so the others must not take it for a repair
that calls for the full smoke test. `activation/packed_adds.py` holds the patch itself.
"""

from __future__ import annotations

from tcprov.activation import FIRST_GPU_WITH_PACKED_ADDS, SPLIT_VARIABLE
from tcprov.capabilities import is_broken
from tcprov.detect.facts import Gpu, these_gpus
from tcprov.report import WRONG_RESULTS, fixed, info, warning

from .context import CheckResult, Context, broken_by, with_findings

FIRST_AFFECTED_TRITON = (2, 2)  # the LLVM of earlier releases has no packed add
FIRST_PATCHABLE_TRITON = (3, 0)
_REPRODUCED_ON = 90  # for later GPUs the fault has been seen only in the disassembly
_WITHOUT_TRITON = "compile with backend='aot_eager' where exact results matter."


def check(context: Context) -> CheckResult:
    triton, gpus = context.machine.serves_triton, _affected_gpus(context)
    if not triton or not gpus or triton.release < FIRST_AFFECTED_TRITON:
        return CheckResult()
    if is_broken((fault for fault in context.so_far.broken if fault.is_fatal), "triton"):
        return CheckResult()  # no kernel can be compiled at all
    if triton.release < FIRST_PATCHABLE_TRITON:
        cause = f"tcprov cannot patch {triton} to avoid that"
        return _left_unsplit(gpus, cause, f"upgrade to torch 2.4 or later; or {_WITHOUT_TRITON}")
    if context.options.no_workarounds:
        hint = "leave out --no-workarounds and TCPROV_NO_WORKAROUNDS."
        return _left_unsplit(gpus, "The workaround is turned off", hint)

    split = CheckResult(env={SPLIT_VARIABLE: "1"})
    for gpu, failure in context.so_far.split_failures.items():
        hint = f"upgrade tcprov, or report this; until then, {_WITHOUT_TRITON}"
        if not failure.wrong_values:
            cause = f"tcprov cannot patch {triton} to avoid that ({failure.cause})"
            return _left_unsplit(gpus, cause, hint)
        message = f"{_problem((gpu,))} A test gave {failure.cause} despite tcprov's workaround."
        return split + broken_by(
            warning(WRONG_RESULTS, message, hint), "right-results", is_certain=True
        )
    remedy = "a workaround that avoids the faulty instruction, a packed 16-bit add"
    return split + with_findings(fixed(WRONG_RESULTS, _problem(gpus), remedy))


def _affected_gpus(context: Context) -> tuple[Gpu, ...]:
    """Return the GPUs that get packed adds. One that is compiled for as an older GPU does not."""
    targets = {use.arch: use.compiled_as for use in context.so_far.ptxas or ()}
    return tuple(
        gpu
        for gpu in context.machine.gpus
        if int((targets.get(gpu.arch) or gpu.arch).removeprefix("sm_"))
        >= FIRST_GPU_WITH_PACKED_ADDS
    )


def _problem(gpus: tuple[Gpu, ...]) -> str:
    return (
        f"For {these_gpus(gpus)}, a bug in ptxas can make compiled code give wrong numbers with "
        "no error, even for ordinary slicing (triton-lang/triton#11581)."
    )


def _left_unsplit(gpus: tuple[Gpu, ...], cause: str, hint: str) -> CheckResult:
    message = f"{_problem(gpus)} {cause}."
    if any(gpu.capability == _REPRODUCED_ON for gpu in gpus):
        return broken_by(warning(WRONG_RESULTS, message, hint), "right-results", is_certain=True)
    evidence = "For GPUs after sm_90, the bug shows in the machine code, but that has not been run."
    return with_findings(info(WRONG_RESULTS, f"{message} {evidence}", hint))
