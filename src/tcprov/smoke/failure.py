"""Describe how one step of a probe failed."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tcprov.activation.known_errors import error_text, signatures
from tcprov.activation.known_errors.signatures import Signature
from tcprov.process.children import Result


@dataclass(frozen=True)
class Failure:
    step: str
    text: str
    cause: str
    timed_out: bool = False
    wrong_values: int = 0
    killed_interpreter: bool = False

    def has_trait(self, trait: str) -> bool:
        return bool(signatures.find_trait(self.text, trait))

    @property
    def known_cause(self) -> Signature | None:
        return signatures.known_cause(self.text)

    @property
    def ptxas_could_cure(self) -> bool:
        return self.wrong_values > 0 or self.has_trait(signatures.PTXAS)

    @property
    def gpu_is_busy(self) -> bool:
        return self.has_trait(signatures.GPU_BUSY)

    @property
    def llvm_lacks_gpu(self) -> bool:
        return self.has_trait(signatures.UNKNOWN_GPU)

    @property
    def is_from_cpp_build(self) -> bool:
        return self.has_trait(signatures.CPP)

    @property
    def is_about_cuda_header(self) -> bool:
        return self.has_trait(signatures.CUDA_HEADER)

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
    # A compiler that only prints a line and fails says more than the CalledProcessError about it.
    otherwise = (
        result.last_words if "CalledProcessError" in text and result.output.strip() else raised
    )
    cause = ending if result.stopped else error_text.cause(text, otherwise or ending)
    timed_out = result.stopped == "timeout"
    return Failure(step, text, cause, timed_out, killed_interpreter=raised is None)
