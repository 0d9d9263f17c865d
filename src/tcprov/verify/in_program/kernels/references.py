"""Build each kernel's reference, for a large kernel while Triton is still compiling it.

ptxas takes seconds for a kernel such as flex attention's, with or without optimisation, so the two
runs overlap. The compile may happen in one of Inductor's workers, so the cubin is passed as a file.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from typing import Any

from .. import records
from . import assemble
from .kernel import Kernel

_LARGE_PTX = 50_000  # characters; ptxas needs less than a tenth of a second for a smaller kernel


def add_stages_with_reference(
    original: Any, backend: Any, stages: dict[str, Any], *arguments: Any, **named: Any
) -> None:
    """Make Triton's last stage, which runs ptxas, build the reference too."""
    original(backend, stages, *arguments, **named)
    make_cubin = stages["cubin"]

    def make_both(ptx: str, metadata: dict[str, Any]) -> Any:
        if len(ptx) < _LARGE_PTX:
            return make_cubin(ptx, metadata)
        thread = threading.Thread(target=_build_early, args=[Kernel("", dict(metadata), "", ptx)])
        thread.start()
        try:
            return make_cubin(ptx, metadata)
        finally:
            thread.join()

    stages["cubin"] = make_both


def _build_early(kernel: Kernel) -> None:
    # After any failure the check builds the reference itself, and reports what goes wrong.
    with suppress(Exception):
        assembly = assemble.reference(kernel)
        path = _early_path(assembly)
        with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as folder:
            os.replace(assemble.build(assembly, folder), path)


def _early_path(assembly: assemble.Assembly) -> str:
    name = hashlib.sha256(ascii(assembly).encode()).hexdigest()
    return os.path.join(records.settings().folder, records.RECORDS_FOLDER, f"{name}.cubin")


def cubin_of(kernel: Kernel, folder: str) -> str:
    """Put the reference's cubin into `folder`, and return its path."""
    assembly = assemble.reference(kernel)
    if len(kernel.ptx) >= _LARGE_PTX:
        with suppress(OSError):  # the kernel came from a cache, or another rank has taken the file
            return str(shutil.move(_early_path(assembly), folder))
    return assemble.build(assembly, folder)
