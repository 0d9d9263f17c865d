"""Choose a ptxas: the one in use, then one on the machine, then the nearest download."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tcprov.detect.facts import Ptxas
from tcprov.manifest import Tool
from tcprov.versions import Version

from . import fit
from .fit import Candidate, Requirement


@dataclass(frozen=True)
class Keep:
    """The ptxas in use stays."""


@dataclass(frozen=True)
class Use:
    ptxas: Ptxas
    needs_copy: bool = False


@dataclass(frozen=True)
class Download:
    tool: Tool


Choice = Keep | Use | Download


def candidate_of(choice: Choice, requirement: Requirement) -> Candidate:
    if isinstance(choice, Keep):
        return requirement.slot.in_use[0]
    return choice.ptxas if isinstance(choice, Use) else choice.tool


def needs_copy(requirement: Requirement, ptxas: Ptxas) -> bool:
    travels = requirement.for_elsewhere and ptxas.is_outside
    return travels or fit.unusable_in_place(requirement, ptxas) is not None


def choose(
    requirement: Requirement, found: Sequence[Ptxas], releases: Sequence[Tool]
) -> Choice | None:
    """Return the best choice, or None if nothing fits.

    A ptxas that there is a reason to avoid is chosen only if no sound one can be had.
    """
    return choose_among(requirement, found, releases, False) or choose_among(
        requirement, found, releases, True
    )


def choose_among(
    requirement: Requirement, found: Sequence[Ptxas], releases: Sequence[Tool], as_last_choice: bool
) -> Choice | None:
    def is_acceptable(candidate: Candidate) -> bool:
        is_allowed = not requirement.pin or fit.is_pinned(requirement, candidate)
        is_sound = as_last_choice or not fit.reason_to_avoid(requirement, candidate)
        return is_allowed and not fit.rejection_reason(requirement, candidate) and is_sound

    slot = requirement.slot
    if all(is_acceptable(ptxas) and not needs_copy(requirement, ptxas) for ptxas in slot.in_use):
        return Keep()

    own = [*slot.in_use, slot.default]
    here = list(filter(is_acceptable, [*own, *found]))
    origins = list(dict.fromkeys(ptxas.origin for ptxas in here))

    def preference(ptxas: Ptxas) -> tuple[object, ...]:
        # A wrapper script names files that a copy would leave behind.
        is_fragile = ptxas.is_script and needs_copy(requirement, ptxas)
        is_suspect = bool(fit.advisories(requirement, ptxas, reproduced=True))
        order = (is_fragile, is_suspect, ptxas not in own, origins.index(ptxas.origin))
        advisories = len(fit.advisories(requirement, ptxas, reproduced=False))
        return (*order, advisories, distance(ptxas.version, slot.bundled_version))

    if here:
        best = min(here, key=preference)
        return Use(best, needs_copy(requirement, best))

    # Only the last patch of each release is considered. If it fails, the earlier ones are not worth
    # a download.
    pinned = [tool for tool in releases if not requirement.pin or fit.is_pinned(requirement, tool)]
    last_patches = {tool.version[:2]: tool for tool in sorted(pinned, key=lambda t: t.version)}
    tools = list(filter(is_acceptable, last_patches.values()))

    def nearness(tool: Tool) -> tuple[object, ...]:
        advisories = len(fit.advisories(requirement, tool, reproduced=False))
        return distance(tool.version, slot.bundled_version), advisories, tool.version

    return Download(min(tools, key=nearness)) if tools else None


def distance(version: Version, bundled: Version) -> int:
    return abs((version[0] - bundled[0]) * 100 + version[1] - bundled[1])
