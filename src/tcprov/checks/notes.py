"""What a few checks pass on to later ones, in a result's `notes`. Each kind has its own class.

Two kinds are defined elsewhere: `FolderNeeds`, and the `TorchRun` of Inductor's test.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tcprov.detect.facts import Gpu
from tcprov.faults import Fault
from tcprov.report import Backend, Finding, Proof, PtxasUse
from tcprov.smoke.failure import Failure


class ProofSoFar(NamedTuple):
    """How far the smoke test got."""

    proof: Proof


class ChosenPtxas(NamedTuple):
    uses: tuple[PtxasUse, ...]


class ChosenFallback(NamedTuple):
    backend: Backend


class WorkaroundFailure(NamedTuple):
    """A test kernel for one of the workarounds has failed."""

    gpu: Gpu
    failure: Failure


class ProbeVariables(NamedTuple):
    """Variables for later probes only, which the user's program does not get."""

    env: Mapping[str, str]


class Suspect(NamedTuple):
    """A warning that becomes an error if a smoke test fails and no check explains why."""

    finding: Finding


class Withdrawn(NamedTuple):
    """A fault that an earlier check found, and that no longer holds."""

    fault: Fault


class UndoneIfEagerFails(NamedTuple):
    """A repair's variable that is left out if torch fails even in eager mode."""

    variable: str
