"""Open the file that `verify --json` names, without destroying one that tcprov did not write."""

from __future__ import annotations

import json
import os
import re
import stat
from contextlib import suppress
from typing import TextIO

from tcprov.report import OptionError

_START_OF_RESULT = re.compile(rb'\s*\{\s*"schema":\s*\d+,\s*"passed":')
_USAGE = "Unlike elsewhere, --json takes a file here, as in `--json result.json -- COMMAND`"


def open_for_result(path: str | None) -> TextIO:
    """Open a new file, an empty one, an earlier result, a pipe or a device. Refuse all else."""
    if path is None:
        return open(os.devnull, "w")
    if path.startswith("-"):
        raise OptionError(f"--json {path} names no file. {_USAGE}")
    if os.path.exists(path):
        status = os.stat(path)
        if _is_own_output(status):
            return open(path, "a")  # the shell may have sent /dev/stdout to a log
        if stat.S_ISREG(status.st_mode) and status.st_size and not _is_earlier_result(path):
            raise OptionError(f"{path} is not a result of verify, so it is left as it is. {_USAGE}")
    return open(path, "w")


def _is_own_output(status: os.stat_result) -> bool:
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(status, os.fstat(descriptor)):
                return True
    return False


def _is_earlier_result(path: str) -> bool:
    with open(path, "rb") as file, suppress(ValueError):
        # The start is enough to refuse a large file without reading it.
        start = file.read(200)
        return bool(_START_OF_RESULT.match(start)) and "kernels" in json.loads(start + file.read())
    return False
