"""Load the libraries that a repair names. The loader read LD_LIBRARY_PATH at the start."""

from __future__ import annotations

import os

LINKS_PREFIX = "libcuda-"  # of the folders that tcprov puts first on LD_LIBRARY_PATH
COMPAT_PREFIX = "libcuda-compat-"


def wanted_folder(search_path: str | None) -> str | None:
    folder = (search_path or "").split(":")[0]
    return folder if os.path.basename(folder).startswith(LINKS_PREFIX) else None


def loaded() -> str | None:
    """`import torch` loads it, and a process cannot change its libcuda after that."""
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            return next(
                (line.split(None, 5)[5].strip() for line in maps if "/libcuda.so" in line), None
            )
    except OSError:
        return None


def preload() -> None:
    """This does not initialise CUDA. libcuda would take its helpers from the former path."""
    import ctypes

    folder = wanted_folder(os.environ.get("LD_LIBRARY_PATH"))
    if not folder or loaded():
        return
    helpers = sorted(name for name in os.listdir(folder) if name.startswith("libnvidia-"))
    for name in [*helpers, "libcuda.so.1"]:
        try:
            ctypes.CDLL(
                os.path.join(folder, name),
                ctypes.RTLD_LOCAL if name in helpers else ctypes.RTLD_GLOBAL,
            )
        except OSError:
            pass


def preload_curand() -> None:
    """Newer torch has none, and an extension may link against the one that tcprov fetched."""
    import ctypes

    for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
        if "/tools/curand-" in folder and os.path.isdir(folder):
            ctypes.CDLL(f"{folder}/libcurand.so.10")
