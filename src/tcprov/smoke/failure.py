"""Describe how one step of a probe failed."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tcprov.process.children import Result

from . import error_text


@dataclass(frozen=True)
class Failure:
    step: str
    text: str
    cause: str
    timed_out: bool = False
    wrong_values: int = 0
    killed_interpreter: bool = False

    @property
    def ptxas_could_cure(self) -> bool:
        return self.wrong_values > 0 or error_text.ptxas_could_cure(self.text)

    @property
    def gpu_is_busy(self) -> bool:
        return error_text.gpu_is_busy(self.text)

    @property
    def llvm_lacks_gpu(self) -> bool:
        return error_text.llvm_lacks_gpu(self.text)

    @property
    def is_cpp_compilers(self) -> bool:
        return error_text.is_cpp_compilers(self.text)

    @property
    def is_about_cuda_header(self) -> bool:
        return error_text.is_about_cuda_header(self.text)

    @property
    def is_inconclusive(self) -> bool:
        return self.timed_out or self.gpu_is_busy

    @property
    def is_fatal(self) -> bool:
        """Whether a program could not catch the same failure: a crash, or wrong values."""
        return self.killed_interpreter or self.wrong_values > 0

    @property
    def evidence(self) -> str:
        """Words that the same error would have in the user's program."""
        return re.sub(r"([A-Z]:)?[/\\]\S*[/\\]", "", self.cause).rpartition(error_text.GAP)[2][-60:]


def wrong_values(step: str, count: int) -> Failure:
    return Failure(step, "", f"{count} wrong values", wrong_values=count)


def first_failure(result: Result) -> Failure | None:
    """Return the failure of the step that raised, or during which the child died."""
    begun = [event["step"] for event in result.events if event["event"] == "begin"]
    step = begun[-1] if begun else "start"
    raised = next((event["error"] for event in result.events if "error" in event), None)
    if raised is None and result.ok and begun and result.events[-1]["event"] != "begin":
        return None
    text = f"{raised or ''}\n{result.output}"
    ending = f"it {result.ending}"
    cause = ending if result.stopped else error_text.cause(text, raised or ending)
    timed_out = result.stopped == "timeout"
    return Failure(step, text, cause, timed_out, killed_interpreter=raised is None)
