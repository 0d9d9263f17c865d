"""What a part is given, and what it returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path

from tcprov import capabilities, undo_record
from tcprov.cache import signatures
from tcprov.capabilities import BrokenCapability, Capability
from tcprov.detect.facts import Gpu, Machine
from tcprov.download.downloader import Downloader
from tcprov.environment import program_folders
from tcprov.manifest import Manifest
from tcprov.model import FileSignature, FolderNeeds, Options, Request, SignatureKind
from tcprov.process.children import Runner
from tcprov.report import Backend, Finding, Proof, PtxasUse
from tcprov.smoke.cuda_utils import CudaUtilsBuild, CudaUtilsBuilds
from tcprov.smoke.failure import Failure
from tcprov.smoke.torch_runs import TorchBuildProbe, TorchRun


def file_signatures(
    *paths: str | Path | None, kind: SignatureKind = "file"
) -> tuple[FileSignature, ...]:
    """The result holds only while these stay as they are now."""
    return tuple(FileSignature(kind, str(p), signatures.current(kind, str(p))) for p in paths if p)


class Lifetime(IntEnum):
    """For how long, and how widely, a result is remembered. The highest of a run decides."""

    LASTING = 0  # while its stamps stand
    SAME_SETTINGS = 1  # and only while the sources and the steering variables stand too
    BRIEF = 2
    THIS_NODE = 3  # and briefly
    NONE = 4  # only the ranks that are waiting get it


@dataclass(frozen=True)
class CheckResult:
    findings: tuple[Finding, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    depends_on: tuple[FileSignature, ...] = ()
    broken: tuple[BrokenCapability, ...] = ()
    lifetime: Lifetime = Lifetime.LASTING  # a loss that is not certain makes it brief in any case
    is_checked: bool = True
    is_quick: bool = False  # the test of Inductor itself was left out
    ends_run: bool = False  # later parts would have nothing to look at
    suspects: tuple[Finding, ...] = ()  # warnings that become errors if a failure is unexplained
    cured: tuple[
        BrokenCapability, ...
    ] = ()  # earlier losses that no longer hold, with their findings
    undone_if_eager_fails: tuple[str, ...] = ()  # variables of `env`
    probe_env: Mapping[str, str] = field(
        default_factory=dict
    )  # for later probes, and not for the user's program
    split_failures: Mapping[Gpu, Failure] = field(default_factory=dict)  # of the packed adds
    # Each of these, where given, replaces what earlier parts said.
    machine: Machine | None = None
    folders: FolderNeeds | None = None
    proof: Proof | None = None
    ptxas: tuple[PtxasUse, ...] | None = None
    inductor_run: TorchRun | None = None
    fallback: Backend | None = None

    def __add__(self, later: CheckResult) -> CheckResult:
        outdated = [fault.finding for fault in later.cured]
        return CheckResult(
            findings=(*(f for f in self.findings if f not in outdated), *later.findings),
            env={**self.env, **later.env},
            depends_on=self.depends_on + later.depends_on,
            broken=(*(fault for fault in self.broken if fault not in later.cured), *later.broken),
            cured=self.cured + later.cured,
            lifetime=max(self.lifetime, later.lifetime),
            is_checked=self.is_checked and later.is_checked,
            is_quick=self.is_quick or later.is_quick,
            ends_run=self.ends_run or later.ends_run,
            suspects=self.suspects + later.suspects,
            undone_if_eager_fails=self.undone_if_eager_fails + later.undone_if_eager_fails,
            probe_env={**self.probe_env, **later.probe_env},
            split_failures={**self.split_failures, **later.split_failures},
            machine=later.machine or self.machine,
            folders=later.folders or self.folders,
            proof=later.proof or self.proof,
            ptxas=self.ptxas if later.ptxas is None else later.ptxas,
            inductor_run=later.inductor_run or self.inductor_run,
            fallback=later.fallback or self.fallback,
        )


# A check of the quick smoke test returns this if it cannot vouch for the machine.
NEEDS_FULL_TEST = CheckResult(ends_run=True)


def with_findings(*findings: Finding) -> CheckResult:
    return CheckResult(findings)


def depending_on(*paths: str | Path | None, kind: SignatureKind = "file") -> CheckResult:
    return CheckResult(depends_on=file_signatures(*paths, kind=kind))


def broken_by(
    finding: Finding,
    *what: Capability,
    is_certain: bool = False,
    is_fatal: bool = False,
    evidence: str | None = None,
) -> CheckResult:
    """A fault that was not repaired. See Loss for the meaning of the arguments."""
    broken = (
        BrokenCapability(
            capability, finding, is_certain=is_certain, is_fatal=is_fatal, evidence=evidence
        )
        for capability in what
    )
    return CheckResult((finding,), broken=tuple(broken))


def unchecked(finding: Finding, lifetime: Lifetime = Lifetime.THIS_NODE) -> CheckResult:
    """A check that showed nothing, for or against."""
    return CheckResult((finding,), lifetime=lifetime, is_checked=False)


@dataclass(frozen=True)
class Context:
    """Made anew after each part."""

    request: Request
    manifest: Manifest
    runner: Runner
    downloader: Downloader
    machine: Machine
    torch_build: TorchBuildProbe  # for a full proof it starts first, since it takes seconds
    cuda_utils_builds: CudaUtilsBuilds
    so_far: CheckResult = CheckResult()

    def after(self, result: CheckResult) -> Context:
        return replace(self, machine=result.machine or self.machine, so_far=self.so_far + result)

    @property
    def options(self) -> Options:
        return self.request.options

    @property
    def env(self) -> Mapping[str, str]:
        """The user's variables, with the repairs so far."""
        return {**self.request.environ, **self.so_far.env}

    @property
    def folders(self) -> FolderNeeds:
        return self.so_far.folders or FolderNeeds()

    @property
    def probe_env(self) -> dict[str, str]:
        """The changes with which a child sees the machine as the user's program will."""
        moved, _ = program_folders.repair(self.folders, self.request)
        moved.pop(program_folders.TEMPORARY, None)  # children have a scratch folder of their own
        return {**self.so_far.env, **moved, **self.so_far.probe_env}

    def prepending(self, variable: str, *entries: str) -> dict[str, str]:
        return {variable: undo_record.prepended(self.env, variable, *entries)}

    def cuda_utils(self) -> CudaUtilsBuild:
        """Triton's helper, built with the repairs so far, and imported where there is a driver."""
        has_driver = bool(self.machine.driver.library and self.machine.visible_gpus)
        return self.cuda_utils_builds.build(self.probe_env, with_driver=has_driver)

    def is_broken(self, *what: Capability) -> bool:
        return capabilities.is_broken(self.so_far.broken, *what)

    @property
    def is_blocked(self) -> bool:
        """Whether Inductor is already known to fail on the device that is served."""
        return capabilities.blocks_inductor(self.so_far.broken, bool(self.machine.gpus))

    @property
    def tools_exist(self) -> bool:
        """Whether the repairs so far can be tested. A dry run names files without making them."""
        return not self.downloader.has_planned

    @property
    def can_test(self) -> bool:
        """Whether a smoke test is wanted, and its tools exist."""
        return self.request.runs_kernels and self.tools_exist

    @property
    def can_launch(self) -> bool:
        """Whether kernels can be run, and not only compiled."""
        return bool(self.machine.visible_gpus) and not self.is_blocked
