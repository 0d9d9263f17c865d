"""The `bench` command."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from tcprov import benchmark, wording
from tcprov.engine import get_plan
from tcprov.model import Plan
from tcprov.options.resolve import is_disabled
from tcprov.planner import disabled_report

from . import flags

BAR_WIDTH = 16
_COLUMNS = {
    "median_ms": ("ms", "{:.3f}"),
    "spread_ms": ("spread", "{:.3f}"),
    "launch_ms": ("launch", "{:.3f}"),
    "gpu_ms": ("on GPU", "{:.3f}"),
    "speedup": ("speed", "{:.2f}x"),
    "compile_s": ("compile", "{:.1f} s"),
    "calls_to_pay": ("pays at", "{:,}"),
    "relative_error": ("error", "{:.0e}"),
}


@click.command()
@click.argument("work", nargs=-1)
@click.option(
    "--backend", multiple=True, help="Time only this backend, beside eager. May be repeated."
)
@flags.python
@flags.flag("offline")
@flags.verbose
@flags.as_json
def bench(work: tuple[str, ...], backend: tuple[str, ...], as_json: bool, **chosen: Any) -> None:
    """Time torch.compile's backends, to see whether compiling pays.

    WORK is matmuls, pointwise, transformer, tf32, or FILE.py:FUNCTION for your own. By default the
    first four are timed.

    \b
    Example:
      tcprov bench transformer
    """

    works = [benchmark.workload(text) for text in work or benchmark.WORKLOADS]
    backends = benchmark.backends(backend)
    request = flags.read_request({**chosen, "fallback": "none"})
    plan = Plan(disabled_report()) if is_disabled() else get_plan(request)
    report = plan.report
    if report.status == "unusable" or (report.works and not report.backend):
        cause = "bench needs torch." if report.works else wording.summary(plan, "none")
        click.echo(f"tcprov: {cause}", err=True)
        sys.exit(1)
    everything = []
    for rows in benchmark.run(request, report, works, backends):
        everything += rows
        if not as_json:
            _show(rows)
    if as_json:
        flags.print_json({"schema": 1, "status": report.status, "rows": everything})


def _show(rows: list[dict[str, Any]]) -> None:
    timed = [row for row in rows if not row["reason"]]
    columns = {name: style for name, style in _COLUMNS.items() if any(name in r for r in timed)}
    title = os.path.basename(rows[0]["work"])
    click.echo(f"\n{title} on {rows[0].get('device')}, torch {rows[0].get('torch')}")
    if timed:
        click.echo(" " * (18 + BAR_WIDTH) + "".join(f"{label:>9}" for label, _ in columns.values()))
    for row in rows:
        if row["reason"]:
            click.echo(f"  {row['backend']:<16}not timed: {row['reason']}")
            continue
        bar = "#" * max(1, round(BAR_WIDTH * row["median_ms"] / max(r["median_ms"] for r in timed)))
        cells = [
            "-" if row.get(name) is None else style.format(row[name])
            for name, (_, style) in columns.items()
        ]
        click.echo(f"  {row['backend']:<16}{bar:<{BAR_WIDTH}}" + "".join(f"{c:>9}" for c in cells))
