"""How one step of a probe ended."""

from __future__ import annotations

from dataclasses import dataclass

from tcprov.parts.triton_install import timed_out
from tcprov.process.children import Result
from tcprov.report import Finding, warning

from . import error_text


@dataclass(frozen=True)
class Failure:
    step: str
    text: str
    cause: str
    timed_out: bool = False
    wrong_values: int = 0

    @property
    def ptxas_could_cure(self) -> bool:
        return self.wrong_values > 0 or error_text.ptxas_could_cure(self.text)

    def inconclusive(self) -> Finding | None:
        """A finding, if this says nothing about the toolchain."""
        if self.timed_out:
            return timed_out("The smoke test")
        if error_text.gpu_is_busy(self.text):
            message = f"The GPU is busy, so the smoke test could not run ({self.cause})."
            return warning("gpu-busy", message, "run `tcprov ensure --refresh` when it is free.")
        return None


def first_failure(result: Result) -> Failure | None:
    """The step that raised, or during which the child died."""
    begun = [event["step"] for event in result.events if event["event"] == "begin"]
    step = begun[-1] if begun else "start"
    raised = next((event["error"] for event in result.events if "error" in event), None)
    if raised is None and result.ok and begun and result.events[-1]["event"] != "begin":
        return None
    text = f"{raised or ''}\n{result.output}"
    ending = f"it {result.ending}"
    cause = ending if result.stopped else error_text.cause(text, raised or ending)
    return Failure(step, text, cause.splitlines()[0], result.stopped == "timeout")
