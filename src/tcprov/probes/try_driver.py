"""Run one kernel through the libcuda that the loader finds. It is PTX, to test the JIT too."""

from __future__ import annotations

import struct

import libcuda_launch
import probe_io

_PTX = b""".version 7.0
.target sm_70
.address_size 64
.visible .entry answer(.param .u64 out) {
  .reg .b64 address;
  ld.param.u64 address, [out];
  st.global.u32 [address], 42;
  ret;
}
"""


def run() -> None:
    for index in probe_io.request["devices"]:
        result = libcuda_launch.Gpu(index).run(_PTX, "answer", 1, 0, [bytes(4)])
        if struct.unpack("i", result) != (42,):
            raise RuntimeError("a kernel gave a wrong value")


probe_io.run(lambda: probe_io.step("kernel", run))
