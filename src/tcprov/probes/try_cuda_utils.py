"""Build Triton's cuda_utils module and import it, as every first kernel launch does."""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import os
from typing import Any

import probe_io
import this_system
import triton_releases

request = probe_io.request


def build() -> dict[str, Any]:
    try:
        triton_releases.build_cuda_utils(
            None if request["with_driver"] else this_system.folder_to_link_with()
        )
    except ImportError as error:
        if request["with_driver"] or this_system.DRIVER_IS_MISSING not in str(error):
            raise
    cache = os.environ["TRITON_CACHE_DIR"]
    built = glob.glob(f"{glob.escape(cache)}/*/*.so")
    return {"name": os.path.relpath(built[0], cache) if built else None}


def load() -> None:
    spec: Any = importlib.util.spec_from_file_location("cuda_utils", request["load"])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # A module that Python 3.13 built loads under an older one, and then raises SystemError as it
    # parses its arguments. These end in a wrong type, so that a sound module stops there too.
    with contextlib.suppress(TypeError):
        module.load_binary("kernel", b"", None, None)


probe_io.run(lambda: probe_io.step("cuda_utils", load if request.get("load") else build))
