"""Bad input that takes a file or a process to recognise. It is refused before the cache changes."""

from __future__ import annotations

import os

from tcprov import manifest
from tcprov.detect import ptxas
from tcprov.options import parsing
from tcprov.process import scratch
from tcprov.process.children import ProcessAborted
from tcprov.report import OptionError
from tcprov.settings import Settings
from tcprov.system import native

_ASK_VERSION = "import sys; print('python', sys.version_info >= (3, 8))"


def check(settings: Settings) -> None:
    known = manifest.load(settings.manifest_path)
    version = parsing.version(settings.ptxas or "")
    if version:
        known.find("ptxas", native.machine(), version)
    is_path = os.path.isabs(settings.ptxas or "")
    if not is_path and not settings.python:
        return
    try:
        with scratch.runner_for(settings) as runner:
            if settings.python:
                answer = runner.run(settings.python, "-I", "-S", "-c", _ASK_VERSION, limit=60)
                if "python True" not in answer.output:
                    raise OptionError(
                        f"python {settings.python!r} is not an interpreter of Python 3.8 or later: "
                        "give one such as .venv/bin/python"
                    )
            fault = is_path and ptxas.inspect(runner, settings.ptxas or "", "option").fault
            if fault:
                raise OptionError(
                    f"ptxas {settings.ptxas!r} {fault}: give a version (such as 12.9), "
                    "the path of a ptxas, or 'bundled'"
                )
    except (scratch.NoScratch, ProcessAborted):
        return  # the check itself will report that
