"""Report the workarounds for the faults of ptxas as a repair, on the GPUs that have those faults.

This check comes last, since it reads what the smoke test has shown of the workarounds.
`activation/patches/workarounds.py` lists the faults.
"""

from __future__ import annotations

from tcprov.activation import WORKAROUNDS_VARIABLE
from tcprov.activation.patches import workarounds
from tcprov.detect.facts import Gpu, these_gpus
from tcprov.faults import is_broken
from tcprov.report import WRONG_RESULTS, Finding, fixed, info, warning

from .context import CheckResult, Context, broken_by, with_findings
from .notes import WorkaroundFailure

FIRST_PATCHABLE_TRITON = (3, 0)
_REPRODUCED_ON = 90  # for later GPUs the faults have been seen only in the disassembly
_WITHOUT_TRITON = "compile with backend='aot_eager' where exact results matter."


def check(context: Context) -> CheckResult:
    triton = context.machine.serves_triton
    gpus = tuple(gpu for gpu in context.machine.gpus if _needed_by(gpu, context))
    if not triton or not gpus:
        return CheckResult()
    if is_broken((fault for fault in context.so_far.faults if fault.is_fatal), "triton"):
        return CheckResult()  # no kernel can be compiled at all
    if triton.release < FIRST_PATCHABLE_TRITON:
        cause = f"tcprov cannot patch {triton} to avoid them"
        hint = f"upgrade to torch 2.4 or later; or {_WITHOUT_TRITON}"
        return _without_workarounds(gpus, cause, hint)
    if context.options.no_workarounds:
        hint = "leave out --no-workarounds and TCPROV_NO_WORKAROUNDS."
        return _without_workarounds(gpus, "The workarounds are turned off", hint)

    turned_on = CheckResult(env={WORKAROUNDS_VARIABLE: "1"})
    for gpu, failure in context.so_far.every(WorkaroundFailure):
        hint = f"upgrade tcprov, or report this; until then, {_WITHOUT_TRITON}"
        if not failure.wrong_values:
            cause = f"tcprov cannot patch {triton} to avoid them ({failure.cause})"
            return _without_workarounds(gpus, cause, hint)
        message = f"{_problem((gpu,))} A test gave {failure.cause} despite tcprov's workarounds."
        return turned_on + broken_by(
            warning(WRONG_RESULTS, message, hint), "right-results", is_certain=True
        )
    remedy = "workarounds, which `tcprov doctor -v` lists"
    return turned_on + with_findings(fixed(WRONG_RESULTS, _problem(gpus), remedy))


def review(context: Context) -> list[Finding]:
    """Return one note for each fault that these GPUs have, which `doctor -v` shows."""
    if not context.machine.serves_triton:
        return []
    is_on = bool(context.so_far.env.get(WORKAROUNDS_VARIABLE))
    state = "Has a workaround" if is_on else "Not worked around here"
    faults = dict.fromkeys(w for gpu in context.machine.gpus for w in _needed_by(gpu, context))
    return [info("known-fault", f"{state}: {w.summary} ({w.source}).") for w in faults]


def _needed_by(gpu: Gpu, context: Context) -> list[workarounds.Workaround]:
    """Return a GPU's workarounds. One that is compiled for as an older GPU needs that GPU's."""
    targets = {use.arch: use.compiled_as for use in context.ptxas_uses}
    return workarounds.for_gpu(int((targets.get(gpu.arch) or gpu.arch).removeprefix("sm_")))


def _problem(gpus: tuple[Gpu, ...]) -> str:
    return (
        f"For {these_gpus(gpus)}, bugs in ptxas can silently give wrong numbers in compiled code."
    )


def _without_workarounds(gpus: tuple[Gpu, ...], cause: str, hint: str) -> CheckResult:
    message = f"{_problem(gpus)} {cause}."
    if any(gpu.capability == _REPRODUCED_ON for gpu in gpus):
        return broken_by(warning(WRONG_RESULTS, message, hint), "right-results", is_certain=True)
    evidence = "For GPUs after sm_90, the bugs show in the machine code, but that has not been run."
    return with_findings(info(WRONG_RESULTS, f"{message} {evidence}", hint))
