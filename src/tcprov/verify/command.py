"""The `verify` command."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from tcprov import log
from tcprov.activation.own_python import own_interpreter
from tcprov.activation.startup import VERIFY_VARIABLE
from tcprov.cache import location
from tcprov.cli import flags, starting

from . import processes, program, results
from .in_program.records import COMPLETE_MARK, RECORDS_FOLDER, Settings
from .json_file import open_for_result
from .results import KINDS, Result
from .summary import summary

_NO_GPU = (
    "Triton has no NVIDIA GPU here, so there is no kernel to check. The program was not started.\n"
    "hint: run `tcprov verify` on the GPU's own machine. If this is that machine, `tcprov doctor` "
    "says what is missing."
)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--only",
    type=click.Choice(KINDS, case_sensitive=False),
    help="Make one of the two comparisons. The default is both, or graphs alone with no GPU.",
)
@click.option(
    "--kernels",
    type=click.IntRange(min=1),
    metavar="N",
    help="Stop checking after N kernels in each process.",
)
@click.option(
    "--json",
    "json_path",
    type=click.Path(dir_okay=False, writable=True),
    metavar="FILE",
    help="Also write the result to FILE as JSON. It may replace only an earlier result.",
)
@click.option(
    "--save-dir",
    type=click.Path(file_okay=False, writable=True),
    metavar="DIR",
    help="Save the files for bug reports under DIR, instead of in tcprov's cache.",
)
@flags.toolchain
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def verify(
    command: tuple[str, ...],
    only: str | None,
    kernels: int | None,
    json_path: str | None,
    save_dir: str | None,
    **chosen: Any,
) -> None:
    """Run COMMAND, and check whether compiling it changed its numbers.

    Each graph that Inductor compiles is compared with eager, in its outputs and its gradients.
    On a GPU, each Triton kernel is also compared with the same code assembled without
    optimisation. Use a short trial run, since the checks take time and memory. The exit status is
    0 only if COMMAND succeeded, no check was left incomplete, and all that was checked agreed.

    \b
    Example:
      tcprov verify -- python train.py
    """
    # The file is opened first, so that a wrong path does not cost a whole run.
    with open_for_result(json_path) as json_file:
        environ, plan = starting.prepare(command, chosen)
        lacks_gpu = plan and plan.report.status != "unchecked" and not plan.serves_gpu
        if lacks_gpu and only == "kernels":
            result = Result([only], problems=[_NO_GPU])
        else:
            checks = [only] if only else ["graphs"] if lacks_gpu else list(KINDS)
            settings = Settings(str(_new_folder(save_dir)), kernels, own_interpreter(), checks)
            result = _run(command, starting.with_way_in(environ, command, chosen), settings)
        log.to_stderr(summary(result))
        print(json.dumps(result.to_dict(), indent=2), file=json_file)
    sys.exit(result.own_exit_code)


def _new_folder(save_dir: str | None) -> Path:
    """Make the folder for this run. Ranks on other nodes can usually write to the cache too."""
    if not save_dir:
        roots = filter(location.is_writable, location.cache_roots(flags.read_request({})))
        spare = os.path.join(tempfile.gettempdir(), "tcprov-verify")
        save_dir = next((os.path.join(root, "verify") for root in roots), spare)
    os.makedirs(save_dir, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-"), dir=save_dir)).absolute()


def _run(command: Sequence[str], environ: Mapping[str, str], settings: Settings) -> Result:
    folder = Path(settings.folder)
    records = folder / RECORDS_FOLDER
    records.mkdir()
    (records / COMPLETE_MARK).touch()
    search = processes.Search(records)
    environ = {**environ, VERIFY_VARIABLE: json.dumps(settings._asdict())}
    try:
        with starting.exiting_if_not_runnable(command):
            exit_code = program.run(command, environ, search.look)
        return results.read(records, settings.checks, exit_code, search.problems)
    finally:
        shutil.rmtree(records, ignore_errors=True)
        with suppress(OSError):
            folder.rmdir()  # it stays if it holds files for a bug report
