"""Install, check and remove the hook: a small module, and the files that make Python import it."""

from __future__ import annotations

import ast
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tcprov import system
from tcprov.activation import startup
from tcprov.activation.release import OWN_PACKAGE, release_in
from tcprov.environment.way_in import older_release_in
from tcprov.report import OptionError

from . import describe, lasting_copy

MODULE = "_tcprov_hook"
_PTH = f'import sys; exec("try: import {MODULE}\\nexcept Exception: pass")\n'
_START = f"{MODULE}:hook_started\n"  # PEP 829's successor to import lines in .pth files
_CHECK = f"""
import sys; sys.path[:] = filter(None, sys.path)
finders = [finder for finder in sys.meta_path if type(finder).__module__ == "{MODULE}"]
if not finders:
    sys.exit("Python does not load it at its start")
config = finders[0].config
try:
    finders[0].load()
    if not config["is_own"]:
        import os, subprocess
        check = "import sys; sys.path.append(sys.argv[1]); import tcprov.child"
        parent = os.path.dirname(config["package"])
        subprocess.run([config["python"], "-E", "-c", check, parent], cwd=parent, check=True)
except Exception:
    sys.exit("the tcprov that installed it is gone from " + config["package"])
"""


@dataclass(frozen=True)
class Environment:
    """An interpreter that may hold a hook."""

    python: str
    sites: list[str]  # its own site-packages, and then the user's if it reads that
    prefix: str
    is_virtual: bool  # it is a venv or a conda environment
    package: str | None  # the folder of the tcprov that it imports

    @classmethod
    def of(cls, python: str) -> Environment:
        """Ask the interpreter, leaving out PYTHONPATH, which its programs may not have."""
        try:
            answer = subprocess.check_output([python, "-E", describe.__file__], timeout=60)
            return cls(python, **json.loads(answer.splitlines()[-1]))
        except (OSError, ValueError, TypeError, IndexError, subprocess.SubprocessError):
            message = f"python {python!r} is not an interpreter: give one such as .venv/bin/python"
            raise OptionError(message) from None

    @classmethod
    def own(cls) -> Environment:
        """Describe the running interpreter, without starting a process."""
        return cls(sys.executable, **describe.describe())

    @property
    def site(self) -> Path:
        """The folder that holds the hook, or else the one that a new hook goes into."""
        with_hook = (s for s in self.sites if any(map(Path.exists, _files(Path(s)))))
        return Path(next(with_hook, self.site_with_tcprov or self.sites[0]))

    @property
    def site_with_tcprov(self) -> str | None:
        own = os.path.realpath(os.path.dirname(OWN_PACKAGE))
        return next((site for site in self.sites if os.path.realpath(site) == own), None)


@dataclass(frozen=True)
class Hook:
    """An installed hook, as its files describe it."""

    environment: Environment
    source: str
    config: Mapping[str, Any]  # empty if the module is damaged

    @property
    def options(self) -> Mapping[str, str]:
        return dict(self.config.get("options", {}))

    @property
    def package(self) -> str:
        """The folder of the tcprov that this hook loads."""
        own = self.environment.package if self.config.get("is_own") else None
        return own or str(self.config.get("package"))

    @property
    def is_outdated(self) -> bool:
        """Whether installing it again would give it newer code, or mend it."""
        if not self.config or not release_in(self.package) or older_release_in(self.package):
            return True
        # It is compared with the tcprov that it loads, which may be newer than the running one.
        expected = system.read_text(f"{self.package}/activation/startup.py")
        pth, _, start = _files(self.environment.site)
        is_whole = all(MODULE in system.read_text(file) for file in (pth, start))
        return not (is_whole and expected and self.source.startswith(expected))

    def fault(self) -> str | None:
        """Try the hook. Return why it would not give all of the repairs, or None if it works."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("TCPROV_")}
        command = [self.environment.python, "-E", "-c", _CHECK]
        run = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
        if run.returncode:
            return (run.stderr.splitlines() or ["it crashes"])[-1]
        older = older_release_in(self.package)
        return older and f"it runs tcprov {older}, which lacks this release's repairs"


def find(environment: Environment) -> Hook | None:
    pth, module, _ = _files(environment.site)
    if not pth.exists() and not module.exists():
        return None
    source = system.read_text(module)
    try:
        # In every release, the last line is a call whose one argument is the config.
        config = dict(ast.literal_eval(source.splitlines()[-1].partition("(")[2][:-1]))
    except (ValueError, TypeError, SyntaxError, IndexError):
        config = {}
    return Hook(environment, source, config)


def _files(site: Path) -> list[Path]:
    return [site / "tcprov-hook.pth", site / f"{MODULE}.py", site / "tcprov-hook.start"]


def _remove_bytecode(site: Path) -> None:
    for bytecode in site.glob(f"__pycache__/{MODULE}.*.pyc"):
        bytecode.unlink(missing_ok=True)
    with suppress(OSError):
        (site / "__pycache__").rmdir()


def install(python: str, options: Mapping[str, str]) -> Hook:
    environment = Environment.of(python)
    site, imported = environment.site, environment.package
    is_own = bool(imported and os.path.samefile(imported, OWN_PACKAGE))
    config = {
        "format": 1,
        "is_own": is_own and environment.prefix == sys.prefix,
        "python": sys.executable,
        "package": OWN_PACKAGE,
        "options": dict(options),
    }
    if environment.prefix != sys.prefix and lasting_copy.is_needed():
        config["python"], config["package"] = lasting_copy.make(site, Path(OWN_PACKAGE).parent)
    elif not sys.prefix.startswith(str(site)):
        lasting_copy.remove(site)
    pth, module, start = _files(site)
    source = f"{Path(startup.__file__).read_text('ascii')}\n\nstart_hook({config!a})\n"
    system.write_atomically(module, source)
    _remove_bytecode(site)
    # The bytecode is written now, because the hook's users may be unable to, and every start would
    # then compile it.
    subprocess.run([python, "-I", "-S", "-m", "py_compile", module], check=False)
    system.write_atomically(pth, _PTH)
    system.write_atomically(start, _START)
    return Hook(environment, source, config)


def remove(environment: Environment) -> list[Path]:
    """Remove the hook, and return the files that it had."""
    site = environment.site
    files = [path for path in _files(site) if path.exists()]
    for path in files:
        path.unlink()
    if files:
        _remove_bytecode(site)
        lasting_copy.remove(site)
    return files
