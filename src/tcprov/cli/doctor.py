"""The `doctor` command, which prints one screen to paste into a bug report."""

from __future__ import annotations

import logging
import platform
import sys
from dataclasses import replace
from typing import Any

import click

from tcprov import planner, wording
from tcprov.engine.diagnosis import Diagnosis, diagnose
from tcprov.log import logger
from tcprov.options import is_disabled
from tcprov.report import __version__

from . import flags

_OUTCOMES = {
    "ready": "Nothing to repair.",
    "repaired": "`{command}` would repair this.",
    "fallback": "Inductor cannot work here; `{command}` would fall back to {backend}.",
    "unusable": "Nothing can be compiled here, and there is no fallback.",
    "unchecked": "The toolchain could not be checked.",
}


@click.command()
@flags.toolchain
@click.option("--smoke", is_flag=True, help="Also run the test kernels.")
@flags.as_json
def doctor(as_json: bool, smoke: bool, **chosen: Any) -> None:
    """Check everything and explain. Nothing is downloaded or remembered."""
    request = flags.read_request({**chosen, "dry_run": True}, inherits=True)
    request = replace(request, runs_kernels=smoke or request.options.require_gpu)
    if not as_json:
        click.echo(f"tcprov {__version__} on {platform.system()} {platform.machine()}")
        click.echo(
            ", ".join(filter(None, [f"serving {request.interpreter}", request.python_reason]))
        )
    if is_disabled():
        diagnosis = Diagnosis(planner.disabled_report())
    elif reason := planner.reason_not_to_check(request):
        diagnosis = Diagnosis(planner.unchecked_report(reason))
    else:
        diagnosis = diagnose(request)
    diagnosis = replace(diagnosis, report=flags.noting_what_hides_triton(diagnosis.report))
    if as_json:
        flags.print_json({**diagnosis.report.to_dict(), **diagnosis.details()})
    else:
        _show(diagnosis, request.ensure_command)
    sys.exit(int(diagnosis.has_something_to_repair))


def _table(title: str, rows: list[list[str]]) -> None:
    if rows:
        click.echo(f"\n{title}")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def _size(cache: dict[str, Any]) -> str:
    size = wording.megabytes(cache["bytes"]) if cache["bytes"] else "empty"
    return size if cache["is_complete"] else f"over {size}"


def _show(diagnosis: Diagnosis, command: str) -> None:
    report = diagnosis.report
    click.echo(", ".join(f"{name} {text or 'absent'}" for name, text in diagnosis.packages.items()))
    _table(
        "CUDA versions", [[cell or "none" for cell in row.values()] for row in diagnosis.versions]
    )
    for note in diagnosis.notes:
        click.echo(f"  {note}")
    _table(
        "Kernel caches", [[c["name"], _size(c), c["folder"] or "none"] for c in diagnosis.caches]
    )
    click.echo("\nptxas found" if diagnosis.candidates else "\nNo ptxas was found.")
    for found in diagnosis.candidates:
        click.echo(f"  {found['version'] or '?':<9} {found['origin']:<9} {found['path']}")
        click.echo(f"{'':22}{found['reason']}")
    click.echo()
    is_verbose = logger.isEnabledFor(logging.DEBUG)
    for finding in report.findings:
        if finding.code == "advisory" and not is_verbose:
            continue  # nobody has reproduced these, and nearly every ptxas has one
        click.echo(f"{finding.severity} [{finding.code}] {finding.message}")
        if finding.hint:
            click.echo(f"  hint: {finding.hint}")
    if report.works and report.proof in ("ran", "compiled"):
        click.echo(wording.what_was_tested(report))
    elif report.works:
        click.echo("No kernel was run; `tcprov doctor --smoke` runs them.")
    click.echo(_OUTCOMES[report.status].format(backend=report.backend, command=command))
