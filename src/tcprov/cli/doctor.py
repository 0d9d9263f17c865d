"""The `doctor` command, which prints one screen to read, or to paste into a bug report."""

from __future__ import annotations

import logging
import platform
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from tcprov import planner, wording
from tcprov.cache import plans
from tcprov.engine.checklist import Line
from tcprov.engine.diagnosis import Diagnosis, diagnose, without_checks
from tcprov.log import logger
from tcprov.model import Request
from tcprov.options import is_disabled
from tcprov.report import Report, __version__

from . import flags

_COLOURS = {"ok": "green", "fix": "yellow", "warn": "yellow", "fail": "red", "note": "cyan"}
_INDENT = " " * 9
_ALWAYS_LISTED = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
_ONLY_VERBOSE = ("advisory", "known-fault")
_FOLLOW_HINTS = "Next, follow the hints above, and run `tcprov doctor` again."


@click.command()
@flags.toolchain
@click.option("--smoke", is_flag=True, help="Also compile and run test kernels, which is slower.")
@flags.as_json
def doctor(as_json: bool, smoke: bool, **chosen: Any) -> None:
    """Show what works here and what does not, changing nothing.

    Each thing that was checked gets one line. [fix] marks a problem that tcprov can repair, and
    [fail] one that it cannot. -v adds the known bugs of ptxas, every ptxas here, and every
    command that was run.

    \b
    Example:
      tcprov doctor --smoke
    """
    request = flags.read_request({**chosen, "dry_run": True}, inherits=True)
    request = replace(request, runs_kernels=smoke or request.options.require_gpu)
    if not as_json:
        click.echo(f"tcprov {__version__} on {platform.system()} {platform.machine()}")
        reason = f", {request.python_reason}" if request.python_reason else ""
        click.echo(f"Checking {request.interpreter}{reason}.")
    diagnosis = _diagnosis(request)
    if as_json:
        flags.print_json({**diagnosis.report.to_dict(), **diagnosis.details()})
    else:
        _show(diagnosis, request)
    sys.exit(int(diagnosis.has_something_to_repair))


def _diagnosis(request: Request) -> Diagnosis:
    if is_disabled():
        return without_checks(flags.noting_what_hides_triton(planner.disabled_report()))
    if reason := planner.reason_not_to_check(request):
        return without_checks(flags.noting_what_hides_triton(planner.unchecked_report(reason)))
    return diagnose(request, flags.noting_what_hides_triton)


def _show(diagnosis: Diagnosis, request: Request) -> None:
    is_verbose = logger.isEnabledFor(logging.DEBUG)
    lines = diagnosis.lines if is_verbose else list(map(_without_details, diagnosis.lines))
    click.echo()
    for line in lines:
        if line.text or line.findings:
            _show_line(line)
    lists_all = is_verbose or request.options.kernel_cache
    caches = [
        c for c in diagnosis.caches if lists_all or c["bytes"] or c["variable"] in _ALWAYS_LISTED
    ]
    _table("Kernel caches", [[c["name"], _size(c), c["folder"] or "none"] for c in caches])
    if is_verbose:
        _show_versions(diagnosis)
    verdict, next_step = _verdict(diagnosis.report, lines, request)
    click.echo()
    click.secho(verdict, bold=True)
    click.echo(next_step)


def _without_details(line: Line) -> Line:
    """Leave out the notes on single miscompiles, since nearly every ptxas has some."""
    return replace(line, findings=tuple(p for p in line.findings if p[1].code not in _ONLY_VERBOSE))


def _show_line(line: Line) -> None:
    mark = click.style(f"[{line.mark}]".ljust(6), fg=_COLOURS.get(line.mark))
    click.echo(f"{mark} {line.topic:<13} {line.text}".rstrip())
    for _, finding in line.findings:
        click.echo(f"{_INDENT}{finding.message} [{finding.code}]")
        if finding.hint:
            click.echo(f"{_INDENT}hint: {finding.hint}")


def _verdict(report: Report, lines: Sequence[Line], request: Request) -> tuple[str, str]:
    """Return what follows from the lines, and what to do next."""
    marks = {mark for line in lines for mark, _ in line.findings}
    is_left = "fail" in marks or "warn" in marks
    if report.status == "unchecked":
        verdict = "tcprov could not tell whether compiling works here."
        has_hints = any(finding.hint for finding in report.findings)
        return verdict, _FOLLOW_HINTS if has_hints else "Next, run your program as usual."
    if report.status == "unusable":
        return "Nothing can be compiled here, and there is no fallback.", _FOLLOW_HINTS
    if report.status == "fallback":
        verdict = (
            "torch.compile cannot generate code here. Under `tcprov run`, your program will run "
            f"on {report.backend} instead, which is slower."
        )
        return verdict, _FOLLOW_HINTS
    if "fix" in marks or report.status == "repaired":
        what = "what is marked [fix], but not the rest" if is_left else "this"
        if not _has_cached_repairs(lines, request):
            return f"tcprov can repair {what}.", f"Next, run `{request.ensure_command}`."
        verdict = f"tcprov has repaired {what} for the programs that use it."
        return verdict, "Next, start your program with `tcprov run -- python train.py`."
    if is_left:
        return "Compiling should work, apart from what is marked [warn] or [fail].", _FOLLOW_HINTS
    if not request.runs_kernels:
        return "No problem was found.", "Next, add --smoke to compile and run test kernels."
    if report.ran_on_gpu:
        next_step = "Next, `tcprov verify -- python train.py` can check your own kernels."
        return "No problem was found.", next_step
    return "No problem was found.", "Next, run your program as usual."


def _has_cached_repairs(lines: Sequence[Line], request: Request) -> bool:
    """Return whether an earlier `ensure` has repaired all that is marked [fix]."""
    plan = plans.load(request)
    if not plan or not plan.report.works:
        return False
    made = [finding.message for finding in plan.report.findings if finding.severity == "fixed"]
    problems = [f.message for line in lines for mark, f in line.findings if mark == "fix"]
    return all(any(repair.startswith(problem) for repair in made) for problem in problems)


def _table(title: str, rows: list[list[str]]) -> None:
    if rows:
        click.echo(f"\n{title}")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def _size(cache: dict[str, Any]) -> str:
    size = wording.megabytes(cache["bytes"]) if cache["bytes"] else "empty"
    return size if cache["is_complete"] else f"over {size}"


def _show_versions(diagnosis: Diagnosis) -> None:
    _table("Packages", [[name, text or "absent"] for name, text in diagnosis.packages.items()])
    _table(
        "CUDA versions", [[cell or "none" for cell in row.values()] for row in diagnosis.versions]
    )
    for note in diagnosis.notes:
        click.echo(f"  {note}")
    click.echo("\nEvery ptxas here" if diagnosis.candidates else "\nNo ptxas was found.")
    for found in diagnosis.candidates:
        click.echo(f"  {found['version'] or '?':<9} {found['origin']:<9} {found['path']}")
        click.echo(f"{'':22}{found['reason']}")
