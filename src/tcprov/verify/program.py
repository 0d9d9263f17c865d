"""Run the user's program, and outlive it however it ends."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence

# Schedulers use the last two to ask for a checkpoint.
_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_INTERVAL = 0.5  # seconds; importing torch and compiling anything takes longer


def run(command: Sequence[str], environ: Mapping[str, str], meanwhile: Callable[[], None]) -> int:
    """Run the command, pass signals on to it, and return its exit code.

    `meanwhile` is called again and again while the command runs.
    """
    program = shutil.which(command[0], path=environ.get("PATH")) or command[0]
    process = subprocess.Popen([program, *command[1:]], env=environ, close_fds=False)

    def pass_on(number: int, _: object) -> None:
        if number != signal.SIGINT or not _terminal_sends_ctrl_c():
            process.send_signal(number)

    for name in _PASSED_ON:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), pass_on)
    while True:
        try:
            return process.wait(_INTERVAL)
        except subprocess.TimeoutExpired:
            meanwhile()


def _terminal_sends_ctrl_c() -> bool:
    """Return whether Ctrl-C reaches the program by itself, and so must not be sent again."""
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
