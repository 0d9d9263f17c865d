"""Find the folders that may hold CUDA's programs.

The search order is NVIDIA's wheels, the conda prefix, CUDA_HOME, PATH, and the usual folders.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping

from tcprov.process.children import Runner
from tcprov.report import Origin
from tcprov.versions import Version

from .compilers import on_path
from .facts import Python, Toolkit

USUAL_PARENTS = ("/usr/local", "/opt")
_USUAL_PATTERNS = (
    *(f"{parent}/cuda*/bin" for parent in USUAL_PARENTS),
    "/usr/lib/cuda/bin",
    "/opt/nvidia/hpc_sdk/*/*/cuda/*/bin",
)
ANSWER_SECONDS = 20


def wheel_folders(python: Python, name: str) -> list[str]:
    """Return the folder of this name, such as `bin` or `include`, in each of NVIDIA's wheels."""
    patterns = (f"{glob.escape(site)}/nvidia/*/{name}" for site in python.path)
    return [folder for pattern in patterns for folder in sorted(glob.glob(pattern))]


def environment_folders(python: Python) -> list[tuple[str, Origin]]:
    """Return the served environment's folders of programs, each with its origin."""
    wheels = wheel_folders(python, "bin")
    return [*((folder, "wheel") for folder in wheels), (f"{python.prefix}/bin", "conda")]


def system_folders(environ: Mapping[str, str]) -> list[tuple[str, Origin]]:
    homes: dict[str, Origin] = {
        "CONDA_PREFIX": "conda",
        "CUDA_HOME": "CUDA_HOME",
        "CUDA_PATH": "CUDA_HOME",
    }
    folders = [
        (f"{environ[name]}/bin", origin) for name, origin in homes.items() if environ.get(name)
    ]
    folders += [(folder, "PATH") for folder in environ.get("PATH", "").split(os.pathsep)]
    folders += [(folder, "toolkit") for usual in _USUAL_PATTERNS for folder in glob.glob(usual)]
    return [(folder, origin) for folder, origin in folders if os.path.isabs(folder)]


def chosen_home(environ: Mapping[str, str]) -> str:
    """Return the folder in which torch and the libraries that run nvcc look for a toolkit."""
    nvcc = on_path("nvcc", environ)
    guess = os.path.dirname(os.path.dirname(nvcc)) if nvcc else "/usr/local/cuda"
    return os.path.normpath(environ.get("CUDA_HOME") or environ.get("CUDA_PATH") or guess)


def reported_version(text: str) -> Version:
    """Return the version in the --version text of ptxas or nvcc, or () if it has none."""
    match = re.search(r"\bV(\d+)\.(\d+)\.(\d+)", text) or re.search(r"release (\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else ()


def find_toolkits(runner: Runner, python: Python, no_system: bool) -> list[Toolkit]:
    folders = environment_folders(python) + ([] if no_system else system_folders(runner.environ))
    found: dict[str, Toolkit] = {}
    for folder, origin in folders:
        nvcc = os.path.realpath(os.path.join(folder, "nvcc"))
        if os.path.isfile(nvcc) and nvcc not in found:
            version = reported_version(runner.run(nvcc, "--version", limit=ANSWER_SECONDS).output)
            home = os.path.dirname(os.path.normpath(folder))
            if not os.path.isdir(f"{home}/nvvm"):
                home = os.path.dirname(os.path.dirname(nvcc))
            found[nvcc] = Toolkit(home, version, origin)
    return [toolkit for toolkit in found.values() if toolkit.version]
