"""A Windows job object, which ends a child and its own children when tcprov closes it or dies."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32")
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = ctypes.c_void_p
_EXTENDED_LIMITS = 9
_KILL_ON_CLOSE = struct.pack("<16xI124x", 0x2000)  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
_SET_QUOTA_AND_TERMINATE = 0x0101
_NO_ERROR_BOXES = 0x8003


class Job:
    def __init__(self, process_id: int) -> None:
        job = ctypes.c_void_p(_kernel.CreateJobObjectW(None, None))
        _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, _KILL_ON_CLOSE, len(_KILL_ON_CLOSE))
        process = ctypes.c_void_p(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, process_id))
        _kernel.AssignProcessToJobObject(job, process)
        _kernel.CloseHandle(process)
        self._open = [job]

    def close(self) -> None:
        """End the job. Several threads may call this, and only the first has an effect."""
        with suppress(IndexError):
            _kernel.CloseHandle(self._open.pop())

    @staticmethod
    @contextmanager
    def crashing_quietly() -> Iterator[None]:
        """Keep a child that is started in this block from showing a dialog box when it crashes."""
        former = _kernel.SetErrorMode(_NO_ERROR_BOXES)
        try:
            yield
        finally:
            _kernel.SetErrorMode(former)
