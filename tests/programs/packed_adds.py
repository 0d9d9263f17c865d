"""Compile a kernel with a packed add for some GPUs, and print what its machine code holds.

    python packed_adds.py NVDISASM CAPABILITY...

It knows nothing of tcprov, and needs no GPU.
"""

import hashlib
import json
import subprocess
import sys
import tempfile

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def packed(out):
    values = tl.load(out + tl.arange(0, 128))
    ptx: tl.constexpr = "add.s16x2 $0, $1, $2;"
    sums = tl.inline_asm_elementwise(ptx, "=r,r,r", [values, values * 3], tl.int32, True, 1)
    tl.store(out + tl.arange(0, 128), sums)


@triton.jit
def plain(out):
    tl.store(out + tl.arange(0, 128), tl.arange(0, 128))


def compiled(kernel, capability):
    by_name = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 2)
    source = triton.compiler.ASTSource(kernel, {"out" if by_name else 0: "*i32"})
    return triton.compile(source, GPUTarget("cuda", capability, 32))


def disassembly(kernel, nvdisasm):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [nvdisasm, "-c", file.name]
        return subprocess.run(command, capture_output=True, check=True, text=True).stdout


def describe(nvdisasm, capability):
    kernel = compiled(packed, capability)
    return {
        "is_packed": "16x2" in disassembly(kernel, nvdisasm),
        "ptx": kernel.asm["ptx"],
        "original_ptx": getattr(kernel.metadata, "tcprov_original_ptx", None),
        "plain_cubin": hashlib.sha256(compiled(plain, capability).asm["cubin"]).hexdigest(),
    }


if __name__ == "__main__":
    print(json.dumps([describe(sys.argv[1], int(gpu)) for gpu in sys.argv[2:]]))
