"""Build Triton's own C module as Triton does, and import it. Every first launch does the same."""

from __future__ import annotations

import glob
import importlib.util
import os
import tempfile
from typing import Any

import probe_io
import triton_releases

request = probe_io.request


def stand_in_libcuda() -> str:
    """Any shared library will do to link against, though not to be loaded in the driver's place."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = [line.split()[-1] for line in maps]
    libc = next(path for path in paths if os.path.basename(path).startswith(("libc.", "libc-")))
    folder = tempfile.mkdtemp()
    for name in ("libcuda.so", "libcuda.so.1"):
        os.symlink(libc, os.path.join(folder, name))
    return folder


def build() -> dict[str, Any]:
    try:
        triton_releases.build_helper(None if request["with_driver"] else stand_in_libcuda())
    except ImportError as error:
        if request["with_driver"] or "undefined symbol: cu" not in str(error):
            raise
    cache = os.environ["TRITON_CACHE_DIR"]
    built = glob.glob(f"{glob.escape(cache)}/*/*.so")
    return {"name": os.path.relpath(built[0], cache) if built else None}


def load() -> None:
    spec: Any = importlib.util.spec_from_file_location("cuda_utils", request["load"])
    spec.loader.exec_module(importlib.util.module_from_spec(spec))


probe_io.run(lambda: probe_io.step("helper", load if request.get("load") else build))
