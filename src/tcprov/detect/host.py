"""Detect the Linux distribution, a container, and other copies of Python's headers."""

from __future__ import annotations

import glob
import os
import platform
from collections.abc import Iterator, Mapping

from tcprov import system

from .facts import Python

_HEADER_PREFIXES = (
    "/usr",
    "/usr/local",
    "/opt/*",
    "/opt/*/envs/*",
    "/opt/python/*",
    "{home}/.pyenv/versions/*",
    "{home}/.local/share/uv/python/*",
    "{home}/.conda/envs/*",
    "{home}/*conda*",
    "{home}/*conda*/envs/*",
    "{home}/m*forge*",
    "{home}/m*forge*/envs/*",
    "{home}/micromamba/envs/*",
)


def distribution_family() -> str | None:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return None
    names = f"{release['ID']} {release.get('ID_LIKE', '')}".split()
    known = ("debian", "fedora", "rhel", "suse", "alpine", "arch")
    return next((family for family in known if family in names), None)


def is_container(environ: Mapping[str, str]) -> bool:
    marks = ("NVIDIA_VISIBLE_DEVICES", "APPTAINER_CONTAINER", "KUBERNETES_SERVICE_HOST")
    files = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
    return any(name in environ for name in marks) or any(map(os.path.exists, files))


def header_folders(python: Python, environ: Mapping[str, str], no_system: bool) -> Iterator[str]:
    """Yield the folders with a Python.h whose name, such as python3.13t, matches this Python."""
    on_path = [os.path.dirname(folder) for folder in environ.get("PATH", "").split(os.pathsep)]
    named = [python.prefix, environ.get("CONDA_PREFIX", ""), *on_path]
    prefixes = [glob.escape(prefix) for prefix in named if os.path.isabs(prefix)]
    if not no_system:
        home = glob.escape(system.home(environ) or "/")
        prefixes += [prefix.format(home=home) for prefix in _HEADER_PREFIXES]
    for prefix in dict.fromkeys(prefixes):
        for header in sorted(glob.glob(f"{prefix}/include/python{python.abi}/Python.h")):
            yield os.path.dirname(header)
