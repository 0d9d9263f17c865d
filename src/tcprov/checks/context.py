"""The Context that a check is given, and the CheckResult that it returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import TypeVar

from tcprov import faults
from tcprov.cache import file_states
from tcprov.detect.facts import Machine
from tcprov.download.downloader import Downloader
from tcprov.environment import default_folders, program_folders, undo_record
from tcprov.faults import Fault, Feature
from tcprov.manifest import Manifest
from tcprov.model import (
    FileSignature,
    FolderNeeds,
    Request,
    SignatureKind,
)
from tcprov.options.declared import Options
from tcprov.process.children import Runner
from tcprov.report import Finding, Proof, PtxasUse
from tcprov.smoke.cuda_utils import CudaUtilsBuild, CudaUtilsBuilds
from tcprov.smoke.torch_runs import TorchBuildProbe

from .notes import ChosenPtxas, ProbeVariables, ProofSoFar, Withdrawn

Note = TypeVar("Note")


def file_signatures(
    *paths: str | Path | None, kind: SignatureKind = "file"
) -> tuple[FileSignature, ...]:
    """Record the present state of these paths. A path that is None is left out."""
    return tuple(FileSignature(kind, str(p), file_states.current(kind, str(p))) for p in paths if p)


class Lifetime(IntEnum):
    """How long a result is cached, and for whom. The highest value among the checks decides."""

    LASTING = 0  # for as long as its inputs stay the same
    # The same, but only while the download sources and torch's variables stay the same too.
    SAME_SETTINGS = 1
    BRIEF = 2
    THIS_NODE = 3  # briefly, and for this node alone
    NONE = 4  # it is not cached; only the ranks that are waiting for it get it


@dataclass(frozen=True)
class CheckResult:
    findings: tuple[Finding, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    depends_on: tuple[FileSignature, ...] = ()
    faults: tuple[Fault, ...] = ()
    # A fault that is not certain shortens this to BRIEF.
    lifetime: Lifetime = Lifetime.LASTING
    is_checked: bool = True
    ends_run: bool = False  # no later check needs to run
    machine: Machine | None = None  # if set, this replaces what was known of the machine
    notes: tuple[object, ...] = ()  # what only a few checks pass on; see notes.py

    def __add__(self, later: CheckResult) -> CheckResult:
        return CheckResult(
            findings=self.findings + later.findings,
            env={**self.env, **later.env},
            depends_on=self.depends_on + later.depends_on,
            faults=self.faults + later.faults,
            lifetime=max(self.lifetime, later.lifetime),
            is_checked=self.is_checked and later.is_checked,
            ends_run=self.ends_run or later.ends_run,
            machine=later.machine or self.machine,
            notes=self.notes + later.notes,
        )

    def every(self, kind: type[Note]) -> list[Note]:
        return [note for note in self.notes if isinstance(note, kind)]

    def last(self, kind: type[Note]) -> Note | None:
        return next(reversed(self.every(kind)), None)

    def without(self, kind: type) -> CheckResult:
        return replace(self, notes=tuple(n for n in self.notes if not isinstance(n, kind)))


def noting(*notes: object) -> CheckResult:
    return CheckResult(notes=notes)


def with_findings(*findings: Finding) -> CheckResult:
    return CheckResult(findings)


def depending_on(*paths: str | Path | None, kind: SignatureKind = "file") -> CheckResult:
    return CheckResult(depends_on=file_signatures(*paths, kind=kind))


def broken_by(
    finding: Finding,
    *what: Feature,
    is_certain: bool = False,
    is_fatal: bool = False,
    evidence: str | None = None,
) -> CheckResult:
    """Report a fault that was not repaired. Fault explains the flags."""
    broken = (
        Fault(feature, finding, is_certain=is_certain, is_fatal=is_fatal, evidence=evidence)
        for feature in what
    )
    return CheckResult((finding,), faults=tuple(broken))


def unchecked(finding: Finding, lifetime: Lifetime = Lifetime.THIS_NODE) -> CheckResult:
    """Report that a check could not tell whether the toolchain works."""
    return CheckResult((finding,), lifetime=lifetime, is_checked=False)


@dataclass(frozen=True)
class Context:
    """What a check can use: the request, the machine, and the results of the earlier checks."""

    request: Request
    manifest: Manifest
    runner: Runner
    downloader: Downloader
    machine: Machine
    # This probe imports torch, which takes seconds, so it is started early for the full smoke test.
    torch_build: TorchBuildProbe
    cuda_utils_builds: CudaUtilsBuilds
    so_far: CheckResult = CheckResult()
    took_quick_test: bool = False
    # The topic of each check that has run, with its findings, for `doctor`.
    by_topic: tuple[tuple[str, tuple[Finding, ...]], ...] = ()

    def after(self, result: CheckResult) -> Context:
        """Return the context with this result added, and without the faults that it withdraws."""
        gone = [note.fault for note in result.every(Withdrawn)]
        earlier = replace(
            self.so_far,
            findings=tuple(f for f in self.so_far.findings if f not in [g.finding for g in gone]),
            faults=tuple(fault for fault in self.so_far.faults if fault not in gone),
        )
        return replace(self, machine=result.machine or self.machine, so_far=earlier + result)

    @property
    def options(self) -> Options:
        return self.request.options

    @property
    def env(self) -> Mapping[str, str]:
        """The user's variables, with the repairs so far."""
        return {**self.request.environ, **self.so_far.env}

    @property
    def folders(self) -> FolderNeeds:
        torch = self.machine.torch
        packages = ascii((self.machine.python.abi, torch and (torch.version, torch.cuda)))
        return replace(self.so_far.last(FolderNeeds) or FolderNeeds(), packages=packages)

    @property
    def probe_env(self) -> dict[str, str]:
        """The variables to change so that a probe sees the machine as the user's program will."""
        moved, _ = program_folders.repair(self.folders, self.request)
        moved.pop(default_folders.TEMPORARY, None)  # children have a scratch folder of their own
        env = {**self.so_far.env, **moved}
        for note in self.so_far.every(ProbeVariables):
            env.update(note.env)
        return env

    @property
    def proof(self) -> Proof:
        return (self.so_far.last(ProofSoFar) or ProofSoFar("none")).proof

    @property
    def ptxas_uses(self) -> tuple[PtxasUse, ...]:
        return (self.so_far.last(ChosenPtxas) or ChosenPtxas(())).uses

    def prepending(self, variable: str, *entries: str) -> dict[str, str]:
        return {variable: undo_record.prepended(self.env, variable, *entries)}

    def cuda_utils(self) -> CudaUtilsBuild:
        """Build Triton's cuda_utils module with the repairs so far. With a GPU, load it too."""
        has_driver = bool(self.machine.driver.library and self.machine.visible_gpus)
        return self.cuda_utils_builds.build(self.probe_env, with_driver=has_driver)

    def is_broken(self, *what: Feature) -> bool:
        return faults.is_broken(self.so_far.faults, *what)

    @property
    def is_blocked(self) -> bool:
        """Whether Inductor is already known to fail on the device that is served."""
        return faults.blocks_inductor(self.so_far.faults, bool(self.machine.gpus))

    @property
    def tools_exist(self) -> bool:
        """Whether the repairs so far can be tested. A dry run names files without making them."""
        return not self.downloader.has_planned

    @property
    def can_test(self) -> bool:
        """Whether a smoke test is wanted, and its tools exist."""
        return self.request.smoke_test != "none" and self.tools_exist

    @property
    def can_launch(self) -> bool:
        """Whether kernels can be run, and not only compiled."""
        return bool(self.machine.visible_gpus) and not self.is_blocked
