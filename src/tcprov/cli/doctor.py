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
from tcprov.activation import driver
from tcprov.cache import plans
from tcprov.doctor.diagnosis import Diagnosis, diagnose, without_checks
from tcprov.doctor.lines import Line
from tcprov.log import logger
from tcprov.model import Request
from tcprov.options.declared import DESCRIBE_GPU
from tcprov.options.resolve import is_disabled
from tcprov.report import Report, __version__, error

from . import flags, persist

_COLOURS = {
    "ok": "green",
    "hook": "green",
    "fix": "yellow",
    "warn": "yellow",
    "fail": "red",
    "note": "cyan",
}
_INDENT = " " * 9
_ALWAYS_LISTED = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
_ONLY_VERBOSE = ("advisory", "known-fault")
# The hook makes these repairs too, even if it does not keep the flag that `doctor` was given.
_CHANGE_NO_REPAIR = {*DESCRIBE_GPU, "no_system", "strict", "require_gpu", "offline"}
_USE_REPAIRS = "Next, run `tcprov hook install`, or start with `tcprov run -- python train.py`."
_FOLLOW_HINTS = "Next, follow the hints above, and run `tcprov doctor` again."


@click.command()
@flags.toolchain
@click.option("--smoke", is_flag=True, help="Also compile and run test kernels, which is slower.")
@flags.as_json
def doctor(as_json: bool, smoke: bool, **chosen: Any) -> None:
    """Show what works here and what does not, changing nothing.

    Each thing that was checked gets one line. [hook] marks a problem that the installed hook
    repairs, [fix] one that tcprov can repair, and [fail] one that it cannot. -v adds the known bugs
    of ptxas, every ptxas here, and every command that was run.

    \b
    Example:
      tcprov doctor --smoke
    """
    request = flags.read_request({**chosen, "dry_run": True}, inherits=True)
    request, hook_fault = _with_hook(request, chosen)
    if smoke or request.options.require_gpu:
        request = replace(request, smoke_test="full")
    if not as_json:
        click.echo(f"tcprov {__version__} on {platform.system()} {platform.machine()}")
        reason = f", {request.python_reason}" if request.python_reason else ""
        click.echo(f"Checking {request.interpreter}{reason}.")
    diagnosis = _diagnosis(request, hook_fault)
    if as_json:
        flags.print_json({**diagnosis.report.to_dict(), **diagnosis.details()})
    else:
        _show(diagnosis, request)
    sys.exit(int(diagnosis.has_something_to_repair))


def _with_hook(request: Request, chosen: dict[str, Any]) -> tuple[Request, str | None]:
    """Return the request as the installed hook would make it, and that hook's fault, if any."""
    installed = None if is_disabled() else persist.installed_hook(request)
    fault = installed and installed.fault()
    if not installed or fault:
        return request, fault or None
    request = flags.with_hooks_options(request, chosen, installed.options)
    lost = persist.not_kept(persist.options_to_store(request, chosen), installed.options)
    return replace(request, is_for_hook=set(lost) <= _CHANGE_NO_REPAIR), None


def _diagnosis(request: Request, hook_fault: str | None) -> Diagnosis:
    def add_findings(report: Report) -> Report:
        if hook_fault:
            message = f"The hook does not work: {hook_fault}."
            broken = error("hook-broken", message, persist.HOW_TO_RENEW)
            report = report.replace(findings=(*report.findings, broken))
        return flags.noting_what_hides_triton(report)

    if is_disabled():
        return without_checks(add_findings(planner.disabled_report()))
    if reason := planner.reason_not_to_check(request):
        return without_checks(add_findings(planner.unchecked_report(reason)))
    diagnosis = diagnose(request, add_findings)
    is_damaged = any(finding.code == "install-damaged" for finding in diagnosis.report.findings)
    if is_damaged and diagnosis.report.works and request.smoke_test == "none":
        # Only a compile can tell harmless differences from those that break the program.
        request = replace(request, smoke_test="full")
        diagnosis = diagnose(request, add_findings)
    if request.is_for_hook and _needs_another_libcuda(diagnosis.report) and not plans.load(request):
        # The hook can load another libcuda only if a cached plan names it beforehand.
        return diagnose(replace(request, is_for_hook=False), add_findings)
    return diagnosis


def _needs_another_libcuda(report: Report) -> bool:
    is_planned = any(finding.code == "compat-driver" for finding in report.findings)
    return is_planned or bool(driver.wanted_folder(report.env.get("LD_LIBRARY_PATH")))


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
        # Where torch.compile itself raises, it does so before the hook has acted.
        is_in_time = all(finding.code != "python-too-new" for finding in report.findings)
        way = "the hook" if request.is_for_hook and is_in_time else "`tcprov run`"
        verdict = (
            f"torch.compile cannot generate code here. Under {way}, your program will run "
            f"on {report.backend} instead, which is slower."
        )
        return verdict, _FOLLOW_HINTS
    if "hook" in marks:
        if is_left:
            return "The hook repairs what is marked [hook], but not the rest.", _FOLLOW_HINTS
        verdict = "Your programs should work: the hook repairs what is marked [hook]."
        if plans.load(request):
            return verdict, "Next, run your program as usual."
        return (
            verdict,
            f"Next, `{request.ensure_command}` tests those repairs before you need them.",
        )
    if "fix" in marks or report.status == "repaired":
        what = "what is marked [fix], but not the rest" if is_left else "this"
        if not _has_cached_repairs(lines, request):
            return f"tcprov can repair {what}.", f"Next, run `{request.ensure_command}`."
        verdict = f"tcprov has repaired {what} for the programs that use it."
        return verdict, _USE_REPAIRS
    if is_left:
        return "Compiling should work, apart from what is marked [warn] or [fail].", _FOLLOW_HINTS
    if request.smoke_test == "none":
        return "No problem was found.", "Next, add --smoke to compile and run test kernels."
    if report.ran_on_gpu:
        next_step = "Next, `tcprov verify -- python train.py` can check your own program."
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
