"""What a fault takes away, and the status that follows from it."""

from __future__ import annotations

from tcprov.frozen import Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Literal

    from tcprov.report import Finding, Status

    # Not an Enum, since a warm call reads these and cannot afford to import enum.
    Capability = Literal[
        "eager",  # torch itself
        "dynamo",  # torch.compile, with any backend
        "triton",  # Triton's kernels, and with them Inductor on the GPU
        "inductor-gpu",
        "inductor-cpu",  # needed on a GPU too, by a graph that holds a CPU tensor
        "own-target",  # kernels that need more than the target which Triton is given in its place
        "guard",  # without it, no graph can be handed to the fallback
        "right-results",
        "extensions",
    ]
else:
    Capability = str


class BrokenCapability(Frozen):
    ability: Capability
    finding: Finding
    is_certain: bool = False  # it follows from stamped facts; any other loss is soon forgotten
    is_fatal: bool = False  # trying would kill the interpreter, cannot work, or gives wrong values
    evidence: str | None = None  # words by which to know the error, where no part explains it
    can_be_fetched: bool = False  # the cure is downloaded once a graph needs it
    is_doubtful: bool = False  # the test may be at fault, so only the guard acts on it


def is_broken(losses: Iterable[BrokenCapability], *abilities: Capability) -> bool:
    return any(loss.ability in abilities and not loss.is_doubtful for loss in losses)


def blocks_inductor(losses: Iterable[BrokenCapability], serves_gpu: bool) -> bool:
    if serves_gpu:
        return is_broken(losses, "eager", "dynamo", "triton", "inductor-gpu")
    return is_broken(losses, "eager", "dynamo", "inductor-cpu")


def status(
    losses: tuple[BrokenCapability, ...],
    *,
    serves_gpu: bool,
    has_torch: bool,
    is_checked: bool,
    changes: bool,
) -> Status:
    """`has_torch` means one that is built for the device which is served."""
    if blocks_inductor(losses, serves_gpu):
        return "fallback" if has_torch and not is_broken(losses, "eager", "guard") else "unusable"
    if not is_checked:
        return "unchecked"
    return "repaired" if changes else "ready"
