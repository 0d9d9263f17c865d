"""The recipes for the downloads from which a toolkit is made."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from tcprov.download.recipe import Recipe
from tcprov.manifest import Artifact, Tool

_HEADER_PACKAGES = re.compile(r"runtime|cudart|crt|cccl")


def _place(artifact: Artifact, path: str) -> str | None:
    """Return a member's path within a toolkit, without the folders that its package adds.

    A wheel has nvidia/cu13/bin, an archive TOP/bin, and a conda package bin and
    targets/ARCH/include.
    """
    top, _, inner = path.partition("/")
    if artifact.kind == "conda" and top != "targets":
        return path
    if top not in ("nvidia", "targets"):
        return inner
    inner = inner.partition("/")[2]
    is_link_to_top = top == "targets" and inner in ("nvvm", "bin/nvcc")
    return None if is_link_to_top else inner


def _add_link_names(tool: Tool, folder: Path) -> None:
    if (folder / "lib").is_dir():
        (folder / "lib64").symlink_to("lib")
        for library in list(folder.glob("lib/lib*.so.*")):
            stem, _, version = library.name.partition(".so.")
            for name in (f"{stem}.so", f"{stem}.so.{version.split('.')[0]}"):
                if not os.path.lexists(library.with_name(name)):
                    library.with_name(name).symlink_to(library.name)


NVCC = Recipe("nvcc", "bin/nvcc", _place, _add_link_names)
NVCC_HEADERS = Recipe(
    "nvcc-headers", "include/cuda_runtime.h", _place, _add_link_names, "the headers of CUDA"
)
CUOBJDUMP = Recipe("cuobjdump", "bin/cuobjdump", _place)
CURAND = Recipe("curand", "lib/libcurand.so.10", _place, title="curand for CUDA")
CURAND_HEADERS = Recipe(
    "curand-headers", "include/curand.h", _place, title="curand's headers for CUDA"
)
LIBRARY_HEADERS = Recipe(
    "library-headers", "include/cublas_v2.h", _place, title="the libraries' headers for CUDA"
)
PROFILER_HEADERS = Recipe(
    "profiler-headers",
    "include/cuda_profiler_api.h",
    _place,
    title="the profiler's header for CUDA",
)
NINJA = Recipe("ninja", "bin/ninja", _place)
RECIPES = (NVCC, CUOBJDUMP, CURAND, CURAND_HEADERS, LIBRARY_HEADERS, PROFILER_HEADERS, NINJA)


def headers_of(nvcc: Tool) -> Tool:
    """Return a tool that holds only the header packages of that nvcc release."""
    options = (
        tuple(part for part in option if _HEADER_PACKAGES.search(part.filename))
        for option in nvcc.options
    )
    return replace(nvcc, name=NVCC_HEADERS.tool, options=tuple(filter(None, options)))
