"""Compile kernels that ptxas gets wrong, and print the faults that their machine code shows.

    python machine_code.py NVDISASM CAPABILITY...

It knows nothing of tcprov's patch, and needs no GPU.
"""

import json
import re
import runpy
import sys
from pathlib import Path

import triton
import triton.language as tl
from packed_adds import compiled, disassembly, packed

SMOKE_KERNELS = runpy.run_path(
    str(Path(__file__).parents[2] / "src/tcprov/probes/smoke_kernels.py")
)


@triton.jit
def largest(out):
    n = tl.arange(0, 128)
    x, y, z = tl.load(out + n), tl.load(out + 128 + n), tl.load(out + 256 + n)
    tl.store(out + n, tl.maximum(tl.maximum(x, y), z))


@triton.jit
def largest_with_negation(out):
    n = tl.arange(0, 128)
    x, y, z = tl.load(out + n), tl.load(out + 128 + n), tl.load(out + 256 + n)
    tl.store(out + n, tl.maximum(tl.maximum(x, -y), z))


def faults(nvdisasm, capability):
    def code(kernel):
        return re.findall(r"\*/\s+(.*);", disassembly(compiled(kernel, capability), nvdisasm))

    def holds(kernel, pattern):
        return bool(re.search(pattern, "\n".join(code(kernel))))

    is_shown = {
        "packed-add": holds(packed, "16x2"),
        "dropped-negation": code(largest_with_negation) == code(largest),
        # A 32-bit abs is stored, and nothing cuts it to 16 bits afterwards.
        "lowest-int16": holds(SMOKE_KERNELS["lowest_int16"], r"IABS(?![\s\S]*PRMT)"),
        # The comparison is gone, and with it the choice between two values.
        "lowest-int64": not holds(SMOKE_KERNELS["lowest_int64"], "ISETP"),
        # The maximum also writes predicates.
        "fused-comparison": holds(SMOKE_KERNELS["fused_comparison"], r"VIMNMX\S* .*\bP\d"),
    }
    return [name for name in is_shown if is_shown[name]]


if __name__ == "__main__":
    print(json.dumps({gpu: faults(sys.argv[1], int(gpu)) for gpu in sys.argv[2:]}))
