"""The state of one cold run: what was surveyed, and the repairs and findings so far."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tcprov.log import logger
from tcprov.manifest import Manifest, Version
from tcprov.parts.ptxas.fit import Demand
from tcprov.plan import status
from tcprov.process.children import Runner
from tcprov.report import Finding, PtxasUse, fixed, warning
from tcprov.supply.store import Store
from tcprov.supply.tools import Supplier
from tcprov.survey.facts import Driver, Gpu, Packages
from tcprov.warm import fingerprint, program_folders, undo_record
from tcprov.warm.program_folders import FolderNeeds
from tcprov.warm.settings import Settings


@dataclass
class Job:
    settings: Settings
    manifest: Manifest
    runner: Runner
    store: Store
    supplier: Supplier
    machine: str
    driver: Driver
    packages: Packages
    gpus: tuple[Gpu, ...] = ()  # those to serve; none on the CPU
    target_driver: Version = ()
    env: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    folders: FolderNeeds = field(default_factory=FolderNeeds)
    stamps: dict[tuple[str, str], Any] = field(default_factory=dict)
    ptxas: tuple[PtxasUse, ...] = ()
    demands: list[Demand] = field(default_factory=list)  # with what the smoke test showed
    proof: str = "none"
    may_pass: bool = False  # something failed that could work in a few minutes

    @property
    def is_blocked(self) -> bool:
        return status.blocks_inductor(self.findings)

    @property
    def visible_gpus(self) -> tuple[Gpu, ...]:
        return tuple(gpu for gpu in self.gpus if gpu.index is not None)

    @property
    def can_launch(self) -> bool:
        """Whether kernels can be run, and not only compiled. Their tensors come from torch."""
        torch = self.packages.torch
        return bool(self.visible_gpus and torch and torch.cuda and not self.is_blocked)

    def fix(self, code: str, problem: str, remedy: str) -> None:
        self.findings.append(fixed(code, problem, remedy, self.settings.dry_run))

    def watch(self, *paths: str | Path | None, kind: str = "file") -> None:
        """The result holds only while these stay as they are now."""
        for path in map(str, filter(None, paths)):
            self.stamps[kind, path] = fingerprint.stamp(kind, path)

    def prepend(self, variable: str, *entries: str) -> None:
        former = self.env.get(variable, self.settings.environ.get(variable))
        self.env[variable] = os.pathsep.join([*entries, *filter(None, [former])])

    def use_folder(self, variable: str) -> None:
        """Have every later call check this variable's folder."""
        needs, folder = self.folders, program_folders.folder_of(variable, self.settings.environ)
        refusing = [
            *needs.refusing,
            *([folder] if folder and program_folders.refuses_writes(folder) else []),
        ]
        self.folders = needs.replace(used=[*needs.used, variable], refusing=refusing)

    def repaired_env(self) -> dict[str, str]:
        """The variables for a child that should see the machine as the user's program will."""
        moved, _ = program_folders.repair(self.folders, self.settings)
        kernels = program_folders.folder_of(
            program_folders.TRITON, undo_record.overlay(self.settings.environ, moved)
        )
        lasting = kernels if program_folders.TRITON in self.folders.used else None
        zig = self.runner.scratch if self.settings.dry_run or not lasting else lasting
        moved.pop(program_folders.TEMPORARY, None)  # children have a scratch folder of their own
        return {**self.env, **moved, "TCPROV_ZIG_CACHE": f"{zig}/zig"}

    @contextmanager
    def checking(self, subject: str) -> Iterator[None]:
        """A check that crashes is a result, and the others go on."""
        try:
            yield
        except Exception as error:
            self.findings.append(crashed(subject, error))


def crashed(subject: str, error: Exception) -> Finding:
    logger.debug("the check of %s crashed", subject, exc_info=error)
    message = f"The check of {subject} crashed ({type(error).__name__}: {error})."
    return warning("check-crashed", message, "report this, with the output of `tcprov doctor -v`.")
