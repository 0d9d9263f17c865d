"""`doctor`: one screen to paste into a bug report."""

from __future__ import annotations

import logging
import platform
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from tcprov import api, wording
from tcprov.log import logger
from tcprov.report import __version__
from tcprov.settings import is_disabled

from . import options

if TYPE_CHECKING:
    from tcprov.engine.diagnosis import Diagnosis

_OUTCOMES = {
    "ready": "Nothing to repair.",
    "repaired": "`tcprov ensure` would repair this.",
    "fallback": "Inductor cannot work here; `tcprov ensure` would fall back to {backend}.",
    "unusable": "Nothing can be compiled here, and there is no fallback.",
    "unchecked": "The toolchain could not be checked.",
}


@click.command()
@options.toolchain
@click.option("--smoke", is_flag=True, help="Also run the test kernels.")
@options.as_json
def doctor(as_json: bool, smoke: bool, **chosen: Any) -> None:
    """Check everything and explain. Nothing is downloaded or remembered."""
    settings = options.read({**chosen, "dry_run": True})
    settings = settings.replace(smoke=smoke or settings.require_gpu)
    api.warn_of_retired_options(settings)
    if not as_json:
        click.echo(f"tcprov {__version__} on {platform.system()} {platform.machine()}")
        click.echo(
            ", ".join(filter(None, [f"serving {settings.interpreter}", settings.why_python]))
        )
    from tcprov.engine.diagnosis import Diagnosis, diagnose

    unserved = api.disabled_report() if is_disabled() else api.unserved(settings)
    diagnosis = Diagnosis(unserved) if unserved else diagnose(settings)
    diagnosis = replace(diagnosis, report=options.noting_what_hides_triton(diagnosis.report))
    if as_json:
        options.print_json({**diagnosis.report.to_dict(), **diagnosis.details()})
    else:
        _show(diagnosis)
    sys.exit(int(diagnosis.has_something_to_repair))


def _table(title: str, rows: list[list[str]]) -> None:
    if rows:
        click.echo(f"\n{title}")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def _show(diagnosis: Diagnosis) -> None:
    report = diagnosis.report
    click.echo(", ".join(f"{name} {text or 'absent'}" for name, text in diagnosis.packages.items()))
    _table(
        "CUDA versions", [[cell or "none" for cell in row.values()] for row in diagnosis.versions]
    )
    for note in diagnosis.notes:
        click.echo(f"  {note}")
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
        click.echo(wording.proof(report))
    elif report.works:
        click.echo("No kernel was run; `tcprov doctor --smoke` runs them.")
    click.echo(_OUTCOMES[report.status].format(backend=report.backend))
