"""From what the parts found to a receipt, and back."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from tcprov.frozen import FrozenDict
from tcprov.parts.context import Context, Memory, Outcome, Stamp, stamps
from tcprov.report import Backend, Finding, Report, Status
from tcprov.survey import toolkits
from tcprov.warm import abilities, fingerprint, receipts
from tcprov.warm.receipts import Receipt
from tcprov.warm.settings import Settings, package_folders

if TYPE_CHECKING:
    from tcprov.warm.receipts import Reach


def receipt_of(context: Context) -> Receipt:
    machine, found = context.machine, context.so_far
    torch = machine.torch
    undone = found.undone_if_eager_fails if context.has_lost("eager") else ()
    env = {name: value for name, value in found.env.items() if name not in undone}
    status = abilities.status(
        found.losses,
        serves_gpu=bool(machine.gpus),
        has_torch=torch is not None and (torch.cuda is not None or not machine.gpus),
        is_checked=found.is_checked,
        changes=bool(env),
    )
    report = Report(
        status,
        _backend(status, found) if torch else None,
        found.proof or "none",
        FrozenDict(env),
        found.ptxas or (),
        context.supplier.downloaded_bytes,
        _with_suspects_blamed(found),
    )
    depends_on = [*_installs(context), *found.depends_on]
    if not report.works:
        depends_on += _places_of_cures(context)
    packages = {} if found.ends_run else {"torch": torch, "triton": machine.triton}
    return _remembered_as(found, report, context.settings).replace(
        folders=context.folders,
        stamps=list({stamp[:2]: stamp for stamp in depends_on}.values()),
        serves_gpu=bool(machine.gpus),
        is_quick=found.is_quick,
        packages={name: os.path.dirname(p.folder) for name, p in packages.items() if p},
    )


def receipt_without_survey(found: Outcome, settings: Settings) -> Receipt:
    folder = None if settings.python else package_folders(settings.path).get("torch")
    has_torch = bool(settings.python or folder)
    status = abilities.status(
        found.losses,
        serves_gpu=False,
        has_torch=has_torch,
        is_checked=found.is_checked,
        changes=False,
    )
    report = Report(status, _backend(status, found) if has_torch else None, findings=found.findings)
    return _remembered_as(found, report, settings).replace(
        packages={"torch": folder} if folder else {}
    )


def as_outcome(receipt: Receipt) -> Outcome:
    """What the toolchain's parts found, for the extras to go on from."""
    report = receipt.report
    memory = Memory.LASTING if receipt.reach == "everywhere" else Memory.CIRCUMSTANCES
    if receipt.is_expired:
        memory = Memory.NONE
    elif receipt.expires is not None:
        memory = Memory.THIS_NODE if receipt.reach == "node" else Memory.BRIEF
    return Outcome(
        findings=report.findings,
        env={name: value for name, value in report.env.items() if value is not None},
        depends_on=tuple(Stamp(*stamp) for stamp in receipt.stamps),
        losses=receipt.losses,
        memory=memory,
        is_checked=report.status != "unchecked",
        folders=receipt.folders,
        proof=report.proof,
        ptxas=report.ptxas,
        fallback=report.backend if report.status == "fallback" else None,
    )


def _backend(status: Status, found: Outcome) -> Backend:
    if status in ("fallback", "unusable"):
        return found.fallback or "aot_eager"
    return "inductor"


def _remembered_as(found: Outcome, report: Report, settings: Settings) -> Receipt:
    memory = found.memory
    if not all(loss.is_certain for loss in found.losses):
        memory = max(memory, Memory.BRIEF)
    reach: Reach = "everywhere"
    if memory >= Memory.THIS_NODE:
        reach = "node"
    elif memory != Memory.LASTING or not report.works:
        reach = "circumstances"
    expires = None
    if memory >= Memory.BRIEF:
        expires = time.time() + (0 if memory == Memory.NONE else receipts.FAILURE_SECONDS)
    python = fingerprint.lasting_interpreter(settings.interpreter)
    return Receipt(report, expires=expires, python=python, reach=reach, losses=found.losses)


def _with_suspects_blamed(found: Outcome) -> tuple[Finding, ...]:
    is_unexplained = any(loss.evidence and not loss.is_certain for loss in found.losses)
    return tuple(
        finding.replace(severity="error")
        if is_unexplained and finding in found.suspects
        else finding
        for finding in dict.fromkeys(found.findings)
    )


def _installs(context: Context) -> list[Stamp]:
    python = context.machine.python
    # The standard library's folders hold no packages, and a listing of each costs a warm call time.
    standard = os.path.dirname(python.include).replace("/include", "/lib/python")
    # A program's own folder is left out too: it changes with every script, and the key covers it.
    folders = python.path[1:] if context.settings.path else python.path
    sites = [f for f in folders if f.endswith("-packages") or not f.startswith(standard)]
    own = stamps(
        context.settings.manifest_path, fingerprint.lasting_interpreter(context.runner.python)
    )
    return [*own, *stamps(*sites, kind="packages")]


def _places_of_cures(context: Context) -> tuple[Stamp, ...]:
    """After a failure: where the user may put what was missing."""
    return stamps(
        context.settings.find_links,
        *(f"{root}/tools" for root in context.supplier.store.roots),
        *(folder for folder, _ in toolkits.system_folders(context.settings.environ)),
        *toolkits.USUAL_PARENTS,
        *(path for path in context.machine.python.path if path.endswith("-packages")),
    )
