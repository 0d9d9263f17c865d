"""Refuse bad options that it takes a file or a process to recognise, before the cache changes."""

from __future__ import annotations

import os

from tcprov import manifest
from tcprov.detect import ptxas
from tcprov.model import Request
from tcprov.process import scratch
from tcprov.process.children import ProcessAborted
from tcprov.report import OptionError
from tcprov.system import native
from tcprov.versions import parse_version

_ASK_VERSION = "import sys; print('python', sys.version_info >= (3, 8))"


def check(request: Request) -> None:
    known = manifest.load(request.options.manifest_path)
    version = parse_version(request.options.ptxas or "")
    if version:
        known.find("ptxas", native.machine(), version)
    is_path = os.path.isabs(request.options.ptxas or "")
    if not is_path and not request.python:
        return
    try:
        with scratch.runner_for(request) as runner:
            if request.python:
                answer = runner.run(request.python, "-I", "-S", "-c", _ASK_VERSION, limit=60)
                if "python True" not in answer.output:
                    raise OptionError(
                        f"python {request.python!r} is not an interpreter of Python 3.8 or later: "
                        "give one such as .venv/bin/python"
                    )
            fault = is_path and ptxas.inspect(runner, request.options.ptxas or "", "option").fault
            if fault:
                raise OptionError(
                    f"ptxas {request.options.ptxas!r} {fault}: give a version (such as 12.9), "
                    "the path of a ptxas, or 'bundled'"
                )
    except (scratch.NoScratch, ProcessAborted):
        return  # the checks will meet the same problem, and report it
