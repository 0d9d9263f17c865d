"""Run a cubin through libcuda alone, for an interpreter that has no torch to make tensors with."""

from __future__ import annotations

import ctypes
from typing import Any

import this_system

NOT_SUPPORTED = 801
_MAX_DYNAMIC_SHARED_BYTES = 8
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def capability(index: int) -> int:
    cuda = ctypes.CDLL(this_system.DRIVER_LIBRARY)
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    cuda.cuInit(0)
    cuda.cuDeviceGet(ctypes.byref(device), index)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return major.value * 10 + minor.value


class Gpu:
    def __init__(self, index: int) -> None:
        self.cuda = ctypes.CDLL(this_system.DRIVER_LIBRARY)
        device, context = ctypes.c_int(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(device), index)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)

    def check(self, function: str, status: int) -> None:
        if status == NOT_SUPPORTED:
            raise NotImplementedError(f"this driver does not support {function}")
        if status:
            text = ctypes.c_char_p()
            self.cuda.cuGetErrorString(status, ctypes.byref(text))
            raise RuntimeError(f"{function}: {(text.value or b'').decode()} (error {status})")

    def call(self, function: str, *arguments: Any) -> None:
        self.check(function, getattr(self.cuda, function)(*arguments))

    def upload(self, data: bytes) -> ctypes.c_uint64:
        address, size = ctypes.c_uint64(), ctypes.c_size_t(len(data))
        self.call("cuMemAlloc_v2", ctypes.byref(address), size)
        self.call("cuMemcpyHtoD_v2", address, data, size)
        return address

    def run(
        self, cubin: bytes, name: str, threads: int, shared: int, buffers: list[bytes]
    ) -> bytes:
        """Run the kernel in one block, and return what the last buffer holds afterwards."""
        module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(module), cubin)
        self.call("cuModuleGetFunction", ctypes.byref(kernel), module, name.encode())
        self.call("cuFuncSetAttribute", kernel, _MAX_DYNAMIC_SHARED_BYTES, shared)
        addresses = [self.upload(data) for data in buffers]
        # Newer Tritons add pointers to scratch memory, which these kernels do not use.
        values = [*addresses, *(ctypes.c_uint64() for _ in range(4))]
        parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        self.call("cuLaunchKernel", kernel, 1, 1, 1, threads, 1, 1, shared, None, parameters, None)
        self.call("cuCtxSynchronize")
        result = ctypes.create_string_buffer(len(buffers[-1]))
        self.call("cuMemcpyDtoH_v2", result, addresses[-1], ctypes.c_size_t(len(result)))
        return result.raw
