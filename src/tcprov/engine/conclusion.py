"""From what the parts found to a receipt, and back."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from tcprov import capabilities
from tcprov.cache import keys, plans
from tcprov.cache.plans import Receipt
from tcprov.checks.context import CheckResult, Context, FileSignature, Lifetime, stamps
from tcprov.detect import toolkits
from tcprov.frozen import FrozenDict
from tcprov.report import Backend, Finding, Report, Status
from tcprov.settings import Settings, package_folders

if TYPE_CHECKING:
    from tcprov.cache.plans import Reach


def receipt_of(context: Context) -> Receipt:
    machine, found = context.machine, context.so_far
    torch = machine.torch
    undone = found.undone_if_eager_fails if context.is_broken("eager") else ()
    env = {name: value for name, value in found.env.items() if name not in undone}
    status = capabilities.status(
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
        context.downloader.downloaded_bytes,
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


def receipt_without_survey(found: CheckResult, settings: Settings) -> Receipt:
    folder = None if settings.python else package_folders(settings.path).get("torch")
    has_torch = bool(settings.python or folder)
    status = capabilities.status(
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


def as_outcome(receipt: Receipt) -> CheckResult:
    """What the toolchain's parts found, for the extras to go on from."""
    report = receipt.report
    lifetime = Lifetime.LASTING if receipt.reach == "everywhere" else Lifetime.SAME_SETTINGS
    if receipt.is_expired:
        lifetime = Lifetime.NONE
    elif receipt.expires is not None:
        lifetime = Lifetime.THIS_NODE if receipt.reach == "node" else Lifetime.BRIEF
    return CheckResult(
        findings=report.findings,
        env={name: value for name, value in report.env.items() if value is not None},
        depends_on=tuple(FileSignature(*stamp) for stamp in receipt.stamps),
        losses=receipt.losses,
        lifetime=lifetime,
        is_checked=report.status != "unchecked",
        folders=receipt.folders,
        proof=report.proof,
        ptxas=report.ptxas,
        fallback=report.backend if report.status == "fallback" else None,
    )


def _backend(status: Status, found: CheckResult) -> Backend:
    if status in ("fallback", "unusable"):
        return found.fallback or "aot_eager"
    return "inductor"


def _remembered_as(found: CheckResult, report: Report, settings: Settings) -> Receipt:
    lifetime = found.lifetime
    if not all(loss.is_certain for loss in found.losses):
        lifetime = max(lifetime, Lifetime.BRIEF)
    reach: Reach = "everywhere"
    if lifetime >= Lifetime.THIS_NODE:
        reach = "node"
    elif lifetime != Lifetime.LASTING or not report.works:
        reach = "circumstances"
    expires = None
    if lifetime >= Lifetime.BRIEF:
        expires = time.time() + (0 if lifetime == Lifetime.NONE else plans.FAILURE_SECONDS)
    python = keys.lasting_interpreter(settings.interpreter)
    return Receipt(report, expires=expires, python=python, reach=reach, losses=found.losses)


def _with_suspects_blamed(found: CheckResult) -> tuple[Finding, ...]:
    is_unexplained = any(loss.evidence and not loss.is_certain for loss in found.losses)
    return tuple(
        finding.replace(severity="error")
        if is_unexplained and finding in found.suspects
        else finding
        for finding in dict.fromkeys(found.findings)
    )


def _installs(context: Context) -> list[FileSignature]:
    python = context.machine.python
    # The standard library's folders hold no packages, and a listing of each costs a warm call time.
    standard = os.path.dirname(python.include).replace("/include", "/lib/python")
    # A program's own folder is left out too: it changes with every script, and the key covers it.
    folders = python.path[1:] if context.settings.path else python.path
    sites = [f for f in folders if f.endswith("-packages") or not f.startswith(standard)]
    own = stamps(context.settings.manifest_path, keys.lasting_interpreter(context.runner.python))
    return [*own, *stamps(*sites, kind="packages")]


def _places_of_cures(context: Context) -> tuple[FileSignature, ...]:
    """After a failure: where the user may put what was missing."""
    return stamps(
        context.settings.find_links,
        *(f"{root}/tools" for root in context.downloader.store.roots),
        *(folder for folder, _ in toolkits.system_folders(context.settings.environ)),
        *toolkits.USUAL_PARENTS,
        *(path for path in context.machine.python.path if path.endswith("-packages")),
    )
