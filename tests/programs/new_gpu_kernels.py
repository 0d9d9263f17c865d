"""The kernels that newer GPUs are bought for. It shares no code with tcprov.

    python new_gpu_kernels.py CAPABILITY

This compiles each kernel for that GPU, and prints what became of it as JSON.
"""

import json
import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def block(pointer, rows: tl.constexpr, columns: tl.constexpr):
    return pointer + columns * tl.arange(0, rows)[:, None] + tl.arange(0, columns)[None, :]


@triton.jit
def fp8(a, b, out):
    tl.store(block(out, 128, 128), tl.dot(tl.load(block(a, 128, 128)), tl.load(block(b, 128, 128))))


@triton.jit
def scaled(a, a_scale, b, b_scale, out, kind: tl.constexpr, packed: tl.constexpr, n: tl.constexpr):
    left, right = tl.load(block(a, 128, packed)), tl.load(block(b, packed, 128))
    left_scale, right_scale = tl.load(block(a_scale, 128, n)), tl.load(block(b_scale, 128, n))
    tl.store(block(out, 128, 128), tl.dot_scaled(left, left_scale, kind, right, right_scale, kind))


@triton.jit
def warp_specialised(a, b, out, size):
    left = tl.make_tensor_descriptor(a, [size, size], [size, 1], [128, 64])
    right = tl.make_tensor_descriptor(b, [size, size], [size, 1], [256, 64])
    result = tl.make_tensor_descriptor(out, [size, size], [size, 1], [128, 256])
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 256
    total = tl.zeros((128, 256), tl.float32)
    for k in tl.range(tl.cdiv(size, 64), warp_specialize=True):
        total = tl.dot(left.load([row, k * 64]), right.load([column, k * 64]).T, total)
    result.store([row, column], total.to(tl.float16))


def _scaled(values, scales, **constants):
    return scaled, [values, scales, values, scales, "*fp32"], constants


KERNELS = {
    "fp8": (fp8, ["*fp8e4nv", "*fp8e4nv", "*fp32"], {}),
    "mxfp8": _scaled("*fp8e4nv", "*u8", kind="e4m3", packed=128, n=4),
    "mxfp4": _scaled("*u8", "*u8", kind="e2m1", packed=64, n=4),
    "nvfp4": _scaled("*u8", "*fp8e4nv", kind="e2m1", packed=64, n=8),
    "warp-specialised": (warp_specialised, ["*fp16"] * 3 + ["i32"], {}),
}


def compiled(name, capability):
    kernel, types, constants = KERNELS[name]
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    source = triton.compiler.ASTSource(kernel, signature, constants)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32))


def outcome(name, capability):
    """Return the matrix instruction that the kernel uses, or the error."""
    try:
        ptx = compiled(name, capability).asm["ptx"]
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return next(word for word in ("tcgen05.mma", "wgmma", "mma.sync", "fma") if word in ptx)


if __name__ == "__main__":
    names = sys.argv[2:] or KERNELS
    print("\n" + json.dumps({name: outcome(name, int(sys.argv[1])) for name in names}))
