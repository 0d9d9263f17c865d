"""Recognise compiled files that a killed job or a full disk has cut short."""

from __future__ import annotations

import json
import os
import struct
import time
from contextlib import suppress

_ELF_HEADER = struct.Struct("<4s28xQQ6xHHHH")
_ELF_MAGIC = b"\x7fELF"


def is_whole_elf(path: str) -> bool:
    """Return whether the file still has the tables of segments and sections that lie at its end."""
    with open(path, "rb") as file:
        header = file.read(_ELF_HEADER.size).ljust(_ELF_HEADER.size)
        size = os.fstat(file.fileno()).st_size
    magic, segments, sections, segment_size, segment_count, section_size, section_count = (
        _ELF_HEADER.unpack(header)
    )
    end = max(segments + segment_size * segment_count, sections + section_size * section_count)
    return bool(magic == _ELF_MAGIC and end <= size)


def is_cut_short(path: str) -> bool:
    """Return whether this is a library, an object file, a cubin or JSON that cannot be whole."""
    try:
        if path.endswith(".json"):
            with open(path, "rb") as file:
                json.load(file)
        return path.endswith((".so", ".o", ".cubin")) and not is_whole_elf(path)
    except OSError:
        return False
    except ValueError:
        return True


def set_aside_if_damaged(entry: str, seconds_unchanged: float = 0) -> bool:
    """Rename the folder of one kernel if it holds a damaged file, so that it is built again.

    Return whether it did. A file that changed in the last `seconds_unchanged` may still be growing.
    """
    with suppress(OSError):
        for name in os.listdir(entry):
            path = os.path.join(entry, name)
            if is_cut_short(path):
                status = os.stat(path)
                if not seconds_unchanged or time.time() - status.st_mtime > seconds_unchanged:
                    # All ranks choose the same name, so a late one cannot move the new build too.
                    os.rename(entry, f"{entry}.damaged-{status.st_mtime_ns}")
                    return True
    return False
