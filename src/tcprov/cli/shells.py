"""Write changes of variables as shell code, in which every value stays text."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping

from tcprov.system import native

# A command that fails, for each shell. A dotenv file is not run, and any command would spoil it.
FAILURES = {
    **dict.fromkeys(("bash", "zsh", "sh", "fish"), "false\n"),
    "dotenv": "",
    "powershell": "throw 'tcprov env failed'\n",
    "cmd": "@exit /b 1\n",
}
_LONGEST_CMD_LINE = 8191


def export_problem(shell: str, name: str, value: str | None) -> str | None:
    """Return why this change cannot be written for that shell, or None if it can."""
    if shell == "powershell":
        return None
    if shell not in ("dotenv", "cmd"):
        return None if name.isascii() and name.isidentifier() else f"no shell can export {name}"
    if value is None:
        return f"a dotenv file cannot unset {name}" if shell == "dotenv" else None
    if "\n" in value or "\r" in value:
        return f"{shell} cannot take the line break in {name}"
    if shell == "cmd":
        try:
            is_short = len(_encoded(shell, _line(shell, name, value))) <= _LONGEST_CMD_LINE
        except UnicodeError:
            return f"cmd's code page lacks a letter of {name}"
        return None if is_short else f"{name} is too long for cmd"
    return None


def _for_powershell(text: str) -> str:
    """Quote text in plain ASCII, which survives any console and holds no typographic quote."""
    units = text.encode("utf-16-be", "surrogatepass")
    letters = (chr(int.from_bytes(units[n : n + 2], "big")) for n in range(0, len(units), 2))
    is_safe = re.compile("[ -&(-~]").fullmatch
    return "('{}')".format("".join(c if is_safe(c) else f"'+[char]{ord(c)}+'" for c in letters))


def _for_sh(text: str) -> str:
    quoted = shlex.quote(text)
    # shlex leaves `=ls` bare, and zsh would replace it with that program's path.
    return f"'{text}'" if quoted == text and "=" in text else quoted


def _line(shell: str, name: str, value: str | None) -> str:
    if shell == "dotenv":
        return f"{name}={value}"  # GitHub and Docker take quotes as part of the value
    if shell == "powershell":
        text = "[NullString]::Value" if value is None else _for_powershell(value)
        return f"[Environment]::SetEnvironmentVariable({_for_powershell(name)}, {text})"
    if shell == "cmd":
        # This is a line of a batch file. It escapes instead of quoting, since the value may hold
        # quotes.
        return "@set " + re.sub(r'[\^&|<>()"]', r"^\g<0>", f"{name}={value or ''}").replace(
            "%", "%%"
        )
    if shell != "fish":
        return f"unset {name};" if value is None else f"export {name}={_for_sh(value)};"
    if value is None:
        return f"set -e -g {name}; or true;"
    # Inside fish's single quotes, unlike sh's, a backslash escapes.
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"set -gx {name} '{escaped}';"


def _encoded(shell: str, line: str) -> bytes:
    if shell == "cmd":
        return line.encode(native.SCRIPT_ENCODING) + b"\r\n"
    return os.fsencode(line + "\n")


def script(shell: str, changes: Mapping[str, str | None]) -> bytes:
    writable = (change for change in changes.items() if not export_problem(shell, *change))
    return b"".join(_encoded(shell, _line(shell, *change)) for change in writable)
