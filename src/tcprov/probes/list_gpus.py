"""Ask one libcuda for its CUDA version and the visible GPUs."""

from __future__ import annotations

import ctypes
from typing import Any

import probe_io
import this_system

COMPUTE_MODE, CAPABILITY_MAJOR, CAPABILITY_MINOR = 20, 75, 76


def ask() -> dict[str, Any]:
    cuda = ctypes.CDLL(probe_io.request["library"])

    def number(function: Any, *arguments: int) -> int:
        value = ctypes.c_int()
        function(ctypes.byref(value), *arguments)
        return value.value

    status = cuda.cuInit(0)
    gpus = []
    for index in range(0 if status else number(cuda.cuDeviceGetCount)):
        device = number(cuda.cuDeviceGet, index)
        name = ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), device)
        major, minor, mode = (
            number(cuda.cuDeviceGetAttribute, attribute, device)
            for attribute in (CAPABILITY_MAJOR, CAPABILITY_MINOR, COMPUTE_MODE)
        )
        gpus.append([major * 10 + minor, name.value.decode(errors="replace"), index, mode != 0])
    version = number(cuda.cuDriverGetVersion)
    return {
        "status": status,
        "version": version,
        "gpus": gpus,
        "path": this_system.drivers_path(cuda._handle),
    }


probe_io.run(lambda: probe_io.step("driver", ask))
