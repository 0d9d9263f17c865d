"""What a fault can break, and the status that follows from that."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from .report import Finding, Status

Feature = Literal[
    "eager",  # torch itself
    "dynamo",  # torch.compile, with any backend
    "triton",  # Triton's kernels, and with them Inductor on the GPU
    "inductor-gpu",
    "inductor-cpu",  # a graph that holds a CPU tensor needs this on a GPU machine too
    "own-target",  # kernels that need the GPU's own target, where Triton is given an older one
    "guard",  # without the guard, no graph can be handed to the fallback
    "right-results",
    "extensions",
]


@dataclass(frozen=True)
class Fault:
    """A feature that is broken and that no repair could restore, with the finding that says why."""

    feature: Feature
    finding: Finding
    # The fault follows from the inputs of the cached plan. Any other fault expires soon.
    is_certain: bool = False
    # Inductor must not even be tried: it would crash, could not work, or would give wrong values.
    is_fatal: bool = False
    # Words from the test's error, by which the guard recognises the same error in the program.
    evidence: str | None = None
    # A download would cure the fault, and is put off until a graph needs it.
    can_be_fetched: bool = False
    # The test itself may be at fault, so the status ignores this and only the guard acts on it.
    is_doubtful: bool = False


def is_broken(faults: Iterable[Fault], *features: Feature) -> bool:
    """Return whether any of these features is broken beyond doubt."""
    return any(fault.feature in features and not fault.is_doubtful for fault in faults)


def blocks_inductor(faults: Iterable[Fault], serves_gpu: bool) -> bool:
    if serves_gpu:
        return is_broken(faults, "eager", "dynamo", "triton", "inductor-gpu")
    return is_broken(faults, "eager", "dynamo", "inductor-cpu")


def status(
    faults: tuple[Fault, ...],
    *,
    serves_gpu: bool,
    has_torch: bool,
    is_checked: bool,
    changes: bool,
) -> Status:
    """Return the report's status. `has_torch` means a torch that is built for the served device."""
    if blocks_inductor(faults, serves_gpu):
        return "fallback" if has_torch and not is_broken(faults, "eager", "guard") else "unusable"
    if not is_checked:
        return "unchecked"
    return "repaired" if changes else "ready"
