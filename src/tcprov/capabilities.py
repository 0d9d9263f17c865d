"""What a fault can break, and the status that follows from that."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from .report import Finding, Status

Capability = Literal[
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
class BrokenCapability:
    """A capability that no repair could restore, and the finding that says why."""

    capability: Capability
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


def is_broken(broken: Iterable[BrokenCapability], *capabilities: Capability) -> bool:
    """Return whether any of these capabilities is broken beyond doubt."""
    return any(fault.capability in capabilities and not fault.is_doubtful for fault in broken)


def blocks_inductor(broken: Iterable[BrokenCapability], serves_gpu: bool) -> bool:
    if serves_gpu:
        return is_broken(broken, "eager", "dynamo", "triton", "inductor-gpu")
    return is_broken(broken, "eager", "dynamo", "inductor-cpu")


def status(
    broken: tuple[BrokenCapability, ...],
    *,
    serves_gpu: bool,
    has_torch: bool,
    is_checked: bool,
    changes: bool,
) -> Status:
    """Return the report's status. `has_torch` means a torch that is built for the served device."""
    if blocks_inductor(broken, serves_gpu):
        return "fallback" if has_torch and not is_broken(broken, "eager", "guard") else "unusable"
    if not is_checked:
        return "unchecked"
    return "repaired" if changes else "ready"
