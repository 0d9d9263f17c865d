"""Read the GPUs that torch has code for out of its library, without importing it."""

from __future__ import annotations

import mmap
import re
from contextlib import suppress

from .facts import Torch

_ARCHS = re.compile(rb"(?:(?:sm|compute)_\d+[a-z]? ?)+\0")
_MAX_ARCHS_BYTES = 512


def archs_in_binary(torch: Torch) -> tuple[str, ...]:
    """Return what torch.cuda.get_arch_list() would, by finding that text in torch's library."""
    with (
        suppress(OSError, ValueError),
        open(f"{torch.folder}/lib/libtorch_python.so", "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        position = content.find(b" sm_")
        while position >= 0:
            start = max(0, position - _MAX_ARCHS_BYTES)
            for match in _ARCHS.finditer(content[start : position + _MAX_ARCHS_BYTES]):
                if match.start() < position - start < match.end():
                    return tuple(match[0][:-1].decode().split())
            position = content.find(b" sm_", position + 1)
    return ()
