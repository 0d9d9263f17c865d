"""Install, check and remove the hook: a small module, and the files that make Python import it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tcprov.report import OptionError

from . import lasting_copy

MODULE = "_tcprov_hook"
_PTH = f'import sys; exec("try: import {MODULE}\\nexcept Exception: pass")\n'
_START = f"{MODULE}:started\n"  # PEP 829's successor to import lines in .pth files
_CHECK = f"""
import subprocess, sys
finders = [finder for finder in sys.meta_path if type(finder).__module__ == "{MODULE}"]
if not finders:
    sys.exit("Python does not load it at its start")
try:
    finders[0].load()
    if not finders[0].config["is_own"]:
        subprocess.check_output([finders[0].config["python"], "-E", "-m", "tcprov", "--version"])
except Exception:
    sys.exit("the tcprov that installed it is gone from " + finders[0].config["package"])
"""
_ASK = "import json, sys, sysconfig; print(json.dumps([sysconfig.get_path('purelib'), sys.prefix]))"


def _environment(python: str) -> tuple[Path, str]:
    """Return the interpreter's site-packages folder and its prefix."""
    try:
        answer = subprocess.check_output([python, "-I", "-c", _ASK], timeout=60)
        site, prefix = json.loads(answer.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.SubprocessError):
        message = f"python {python!r} is not an interpreter: give one such as .venv/bin/python"
        raise OptionError(message) from None
    return Path(site), prefix


def _files(site: Path) -> list[Path]:
    return [site / "tcprov-hook.pth", site / f"{MODULE}.py", site / "tcprov-hook.start"]


def _write(path: Path, text: str) -> None:
    """Write the file by a rename, since an interpreter may be reading it at this moment."""
    with tempfile.TemporaryDirectory(prefix=".tcprov-", dir=path.parent) as staging:
        draft = Path(staging, path.name)
        draft.write_text(text, "ascii")
        draft.chmod(0o644)
        draft.replace(path)


def _remove_bytecode(site: Path) -> None:
    for bytecode in site.glob(f"__pycache__/{MODULE}.*"):
        bytecode.unlink()
    with suppress(OSError):
        (site / "__pycache__").rmdir()


def install(python: str, options: Mapping[str, str]) -> list[Path]:
    site, prefix = _environment(python)
    config = {
        "format": 1,
        "is_own": prefix == sys.prefix,
        "python": sys.executable,
        "package": os.path.dirname(os.path.dirname(os.path.abspath(__file__))),
        "options": dict(options),
    }
    if not config["is_own"] and lasting_copy.is_needed():
        config["python"], config["package"] = lasting_copy.make(site)
    elif not sys.prefix.startswith(str(site)):
        lasting_copy.remove(site)
    pth, module, start = _files(site)
    source = (Path(__file__).parent / "startup.py").read_text("ascii")
    _write(module, f"{source}\n\nstart({config!a})\n")
    _remove_bytecode(site)
    # The bytecode is written now, because the hook's users may be unable to, and every start would
    # then compile it.
    subprocess.run([python, "-I", "-S", "-m", "py_compile", module], check=False)
    _write(pth, _PTH)
    _write(start, _START)
    return [pth, module, start]


def installed(python: str) -> list[Path]:
    return [path for path in _files(_environment(python)[0]) if path.exists()]


def fault(python: str) -> str | None:
    """Return why the installed hook would do nothing, or None if it works."""
    env = {name: value for name, value in os.environ.items() if name != "TCPROV_DISABLE"}
    run = subprocess.run([python, "-I", "-c", _CHECK], env=env, capture_output=True, text=True)
    return (run.stderr.splitlines() or ["it crashes"])[-1] if run.returncode else None


def remove(python: str) -> list[Path]:
    files = installed(python)
    for path in files:
        path.unlink()
        _remove_bytecode(path.parent)
        lasting_copy.remove(path.parent)
    return files
