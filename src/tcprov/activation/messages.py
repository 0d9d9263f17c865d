"""Show messages to the user, without ever raising because a stream is closed or full.

A job's log mixes many ranks with the program's own output. So every line starts with `tcprov:`, a
warning has its cause, its code and its rank on the first line, and each node gives its news once.
"""

from __future__ import annotations

import logging
import os
import sys
from contextlib import suppress

logger = logging.getLogger("tcprov")

_said: set[str] = set()
has_warned = False
is_relayed = False  # this is a child process, whose parent shows its messages


def unchecked(has_workarounds: bool, has_repairs: bool) -> str:
    """Say what is in force, and what is not, after a check that did not finish."""
    repairs = "Only the repairs named here are" if has_repairs else "No new repair is"
    return (
        f"The toolchain is unchecked, so your program will simply try to compile. {repairs} in "
        f"force. The workarounds for bugs in ptxas are {'on' if has_workarounds else 'off'}."
    )


def problem(message: str, code: str, hint: str | None = None) -> str:
    """Return a problem's lines. The first ends with its code, by which `explain` finds it."""
    first, newline, rest = message.partition("\n")
    return f"{first} [{code}]{newline}{rest}" + (f"\nhint: {hint}" if hint else "")


def prefixed(message: str) -> str:
    """Start each line with tcprov's name, by which `grep` and `explain` find it in a log."""
    return "tcprov: " + message.replace("\n", "\ntcprov: ")


def _marked(message: str) -> str:
    return message if is_relayed else prefixed(message)


def to_stderr(message: str) -> None:
    line = f"{_marked(message)}\n"
    with suppress(Exception):
        stream = sys.stderr
        if stream is sys.__stderr__ and stream:
            # This bypasses the stream's buffer, since text that is stuck there makes Python exit
            # with status 120.
            os.write(stream.fileno(), os.fsencode(line))
        else:
            stream.write(line)


def tell(level: int, message: str) -> None:
    """Log a message, or print it if the program has not set up logging."""
    global has_warned
    from . import ranks  # a cached call says nothing, and is quicker without this

    has_warned = has_warned or level >= logging.WARNING
    lowest = logger.getEffectiveLevel() if logger.hasHandlers() else logger.level
    if level < lowest or level <= logger.manager.disable:
        return
    rank = None if is_relayed else ranks.own_rank()
    if rank is not None and not ranks.should_say(message, rank, level >= logging.WARNING):
        return
    if rank is not None and level >= logging.WARNING:
        message = f"rank {rank}: {message}"
    if logger.hasHandlers():
        logger.log(level, "%s", _marked(message))
    else:
        to_stderr(message)


def announce(message: str) -> None:
    tell(logging.INFO, message)


def report_problem(lines: str) -> None:
    """Show lines that start with one from `problem`, at the level of a warning."""
    tell(logging.WARNING, lines)


def warn(message: str, code: str) -> None:
    """Warn of something that does not keep the program from compiling."""
    report_problem(problem(f"warning: {message}", code))


def is_new(topic: str) -> bool:
    """Return True the first time that this process asks about this topic."""
    was_said = topic in _said
    _said.add(topic)
    return not was_said


def warn_once(message: str, code: str) -> None:
    if is_new(message):
        warn(message, code)
