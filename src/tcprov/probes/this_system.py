"""Hold what differs between Linux and Windows for probes, which cannot import `tcprov.system`."""

from __future__ import annotations

import os
import sys

if sys.platform == "win32":
    DRIVER_LIBRARY = "nvcuda.dll"
    INSTALL_SCHEME = "nt"
    DRIVER_IS_MISSING = "DLL load failed"
    STAND_IN_ENDING = ".bat"
    STAND_IN_PTXAS = """@echo off
if "%~1"=="--version" echo Cuda compilation tools, release {version}, V{version}.0
:next
if "%~1"=="" exit /b 0
if "%~1"=="-o" echo cubin> "%~2"
shift
goto next
"""

    def drivers_path(handle: int) -> str | None:
        import _winapi

        return _winapi.GetModuleFileName(handle)

    def folder_to_link_with() -> str | None:
        """Return None, since Triton brings its own import library."""
        return None

else:
    DRIVER_LIBRARY = "libcuda.so.1"
    INSTALL_SCHEME = "posix_prefix"  # Triton makes the same exception for Debian's scheme
    DRIVER_IS_MISSING = "undefined symbol: cu"
    STAND_IN_ENDING = ""
    STAND_IN_PTXAS = """#!/bin/sh
[ "$1" = --version ] && echo "Cuda compilation tools, release {version}, V{version}.0"
while [ $# -gt 1 ]; do [ "$1" = -o ] && echo cubin > "$2"; shift; done
exit 0
"""

    def _mapped() -> list[str]:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            return [line.split(None, 5)[-1].rstrip("\n") for line in maps]

    def drivers_path(handle: int) -> str | None:
        return next((path for path in _mapped() if "/libcuda.so" in path), None)

    def folder_to_link_with() -> str | None:
        """Return a folder with a fake libcuda, which can be linked against but is no driver."""
        import tempfile

        libc = next(p for p in _mapped() if os.path.basename(p).startswith(("libc.", "libc-")))
        folder = tempfile.mkdtemp()
        for name in ("libcuda.so", "libcuda.so.1"):
            os.symlink(libc, os.path.join(folder, name))
        return folder
