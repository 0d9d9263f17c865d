"""A receipt, fitted to this process: its folders, the carrier, and the undoing of old variables."""

from __future__ import annotations

import os

from tcprov import activation, capabilities, quickjson, undo_record
from tcprov.cache import location
from tcprov.capabilities import BrokenCapability
from tcprov.environment import program_folders
from tcprov.frozen import Frozen, FrozenDict
from tcprov.report import Finding, Report, as_planned, error, info
from tcprov.settings import own_interpreter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tcprov.activation import GuardConfig
    from tcprov.cache.plans import Receipt
    from tcprov.settings import Settings

_TOOLS = f"/{location.LAYOUT}/tools/"
_RECALLED = info(
    "recalled",
    "This result is recalled from an earlier check.",
    "`tcprov ensure --refresh` checks again.",
)


class Result(Frozen):
    report: Report
    losses: tuple[BrokenCapability, ...] = ()
    guard_config: GuardConfig | None = None  # for the guard; None where there is nothing to guard
    is_new: bool = True
    is_quick: bool = False
    lacks_required_gpu: bool = False

    def is_refused_by(self, settings: Settings) -> bool:
        return self.lacks_required_gpu or (settings.strict and not self.passes_strict)

    @property
    def passes_strict(self) -> bool:
        falls_short = capabilities.is_broken(self.losses, "right-results", "extensions")
        return self.report.works and not falls_short

    @property
    def needs_warning(self) -> bool:
        is_risky = capabilities.is_broken(self.losses, "right-results")
        return is_risky or self.report.status in ("fallback", "unusable")


def fit_to_process(receipt: Receipt, settings: Settings, is_new: bool) -> Result:
    report, losses = receipt.report, receipt.losses
    moved, folder_findings = program_folders.repair(receipt.folders, settings)
    wanted = {**report.env, **moved}
    findings = [*report.findings, *folder_findings]
    if report.works:
        for finding in folder_findings:
            if finding.severity == "error":
                losses += (
                    BrokenCapability("triton", finding),
                    BrokenCapability("inductor-cpu", finding),
                )
        status = capabilities.status(
            losses,
            serves_gpu=receipt.serves_gpu,
            has_torch=bool(report.backend),
            is_checked=True,
            changes=bool(wanted),
        )
        report = report.replace(status=status)
        if status == "fallback":
            report = report.replace(backend="aot_eager")
    elif not is_new:
        findings.append(_RECALLED)
    too_late = _driver_comes_too_late(wanted.get("LD_LIBRARY_PATH"), settings.loaded_libcuda)
    if too_late:
        findings.append(too_late)
        losses += (BrokenCapability("eager", too_late),)
        report = report.replace(status="unusable")
    if settings.dry_run:
        findings = list(map(as_planned, findings))

    guard_config = _guard_config(receipt, report, losses, wanted, settings)
    can_help = (
        bool(guard_config["faults"] or report.status == "unchecked") and settings.fallback != "none"
    )
    if "torch" in receipt.packages and (wanted or can_help):
        wanted[activation.GUARD_VARIABLE] = quickjson.dumps(guard_config)
    if any(name in wanted for name in activation.SHIM_VARIABLES):
        wanted.update(_shim_variables(settings))
    if settings.choices:
        from tcprov.options.choices import handed_on

        wanted.update(handed_on(settings.choices, activation.GUARD_VARIABLE in wanted))
    env = FrozenDict(undo_record.changes_for(os.environ, wanted))
    report = report.replace(env=env, findings=tuple(findings))
    return Result(report, losses, guard_config, is_new, receipt.is_quick)


def _guard_config(
    receipt: Receipt,
    report: Report,
    losses: tuple[BrokenCapability, ...],
    wanted: dict[str, str | None],
    settings: Settings,
) -> GuardConfig:
    faults: list[activation.Fault] = [
        {
            "ability": loss.ability,
            "message": loss.finding.message,
            "hint": loss.finding.hint,
            "is_fatal": loss.is_fatal,
            "evidence": loss.evidence,
            "can_be_fetched": loss.can_be_fetched,
            "is_doubtful": loss.is_doubtful,
            "is_told": not report.works,
        }
        for loss in losses
        if loss.ability in ("dynamo", "triton", "inductor-gpu", "inductor-cpu", "own-target")
    ]
    fallback = "none" if settings.strict else settings.fallback
    has_tested_backend = report.status == "fallback" and fallback != "none"
    where = None
    if faults:
        environ = undo_record.overlay(settings.environ, wanted)
        where = activation.host_fingerprint(receipt.packages.get("triton"), environ)
    return {
        "format": activation.GUARD_FORMAT,
        "fallback": fallback,
        "backend": str(report.backend) if has_tested_backend else fallback,
        "faults": faults,
        "tools": [
            path
            for _, path, state in receipt.stamps
            if state and _TOOLS in path.replace(os.sep, "/")
        ],
        # Where a GPU has two entries, Inductor uses the first.
        "ptxas": list({use.arch: use.path for use in reversed(report.ptxas)}.values()),
        "torch": receipt.packages.get("torch"),
        "where": where,
        "expires": receipt.expires,
        "python": own_interpreter(),
        "is_quick": receipt.is_quick,
    }


def _driver_comes_too_late(search_path: str | None, loaded: str | None) -> Finding | None:
    if not search_path or not loaded:
        return None
    from tcprov.activation import driver

    folder = driver.wanted_folder(search_path)
    if not folder or os.path.realpath(f"{folder}/libcuda.so.1") == os.path.realpath(loaded):
        return None
    return error(
        "driver-too-late",
        f"This process has already loaded {loaded}, as `import torch` does, and cannot change it.",
        "call tcprov.activate() before `import torch`, or start with `tcprov run -- ...`. "
        "With the hook, start the program again.",
    )


def _shim_variables(settings: Settings) -> dict[str, str]:
    variables = {}
    for name in ("PYTHONPATH", "TORCH_CUSTOM_PYTHONPATH"):
        if name == "PYTHONPATH" or name in settings.environ:
            folder = activation.SHIM_FOLDER
            variables[name] = undo_record.prepended(settings.environ, name, folder)
    return variables
