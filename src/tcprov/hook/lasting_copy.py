"""Copy tcprov for a hook, if it runs from a cache that `uvx` or `pipx run` will prune."""

from __future__ import annotations

import shutil
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from tcprov.system import native

NAME = "tcprov-hook.env"  # the dash and the dot keep this folder from being imported


def is_needed() -> bool:
    return any((folder / "CACHEDIR.TAG").exists() for folder in Path(sys.prefix).resolve().parents)


def make(parent: Path, site: Path) -> tuple[str, str]:
    """Copy the folder that holds tcprov and its dependencies into a new venv under `parent`.

    Return that venv's interpreter, and tcprov's folder in it.
    """
    final, inner = parent / NAME, Path(sysconfig.get_path("purelib")).relative_to(sys.prefix)
    with tempfile.TemporaryDirectory(prefix=".tcprov-", dir=parent) as staging:
        draft = Path(staging, NAME)
        venv.create(draft, symlinks=not native.EXE)
        shutil.copytree(site, draft / inner, dirs_exist_ok=True)
        remove(parent)
        draft.rename(final)
    return native.interpreters_in(str(final))[0], str(final / inner / "tcprov")


def remove(parent: Path) -> None:
    shutil.rmtree(parent / NAME, ignore_errors=True)
