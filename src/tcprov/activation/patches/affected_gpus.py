"""Tell whether this process may see a GPU that needs the workarounds, without initialising CUDA.

The patch of Triton knows each kernel's target, and does not ask. The keys of Inductor and vLLM are
made once for the whole process, so they need this answer.
"""

from __future__ import annotations

import os
import sys
import zlib
from collections.abc import Mapping

from .. import UNAFFECTED_VARIABLE, host_fingerprint
from . import workarounds


def may_be_affected() -> bool:
    """Return False only if it is certain that no visible GPU has a fault with a workaround."""
    is_initialised = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
    if is_initialised and is_initialised():
        return are_affected()
    return os.environ.get(UNAFFECTED_VARIABLE) != fingerprint(os.environ)


def are_affected() -> bool:
    """Ask torch whether a visible GPU needs workarounds. This initialises CUDA."""
    torch = sys.modules["torch"]
    gpus = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    return not torch.version.hip and any(workarounds.for_gpu(10 * a + b) for a, b in gpus)


def fingerprint(environ: Mapping[str, str]) -> str:
    """Identify what decides the visible GPUs, since a job may carry variables to another node."""
    text = ascii((host_fingerprint(None, environ), environ.get("LD_LIBRARY_PATH")))
    return f"{zlib.crc32(text.encode()):08x}"
