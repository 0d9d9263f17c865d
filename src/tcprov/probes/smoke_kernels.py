"""The smoke test's Triton kernels. Triton 2.0 takes any annotation for constexpr, so none here."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out):
    n = tl.arange(0, 1024)
    tl.store(out + n, tl.load(x + n) + tl.load(y + n))


@triton.jit
def softmax(x, out):
    n = tl.arange(0, 1024)
    powers = tl.exp(tl.load(x + n))  # no tl.max, which in Triton 2.1 imports torch
    tl.store(out + n, powers / tl.sum(powers, axis=0))


@triton.jit
def dot(x, y, out):
    n = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out + n, tl.dot(tl.load(x + n), tl.load(y + n)))


# These two are written in PTX, since each Triton release makes packed adds from other sources.


@triton.jit
def packed_add(out):
    """Reads one half of a packed sum. ptxas 12.4 to 13.0 then drop the constant."""
    n = tl.arange(0, 128)
    ptx: tl.constexpr = """{
        .reg .b16 low, high; .reg .b32 pair, constant;
        cvt.u16.u32 high, $1; mov.b16 low, 0; mov.b32 pair, {low, high};
        mov.b32 constant, 0xfe0000; add.s16x2 pair, pair, constant;
        mov.b32 {low, high}, pair; cvt.u32.u16 $0, high;
    }"""
    tl.store(out + n, tl.inline_asm_elementwise(ptx, "=r,r", [n], tl.int32, True, 1))


@triton.jit
def packed_add_pair(out):
    n = tl.arange(0, 128)
    ptx: tl.constexpr = """{
        .reg .b16 low, high; .reg .b32 pair, constant;
        cvt.u16.u32 high, $1; mov.b32 pair, {high, high};
        mov.b32 constant, 0xff00fe; add.s16x2 pair, pair, constant;
        mov.b32 {low, high}, pair; mul.lo.s16 high, high, low; cvt.u32.u16 $0, high;
    }"""
    tl.store(out + n, tl.inline_asm_elementwise(ptx, "=r,r", [n], tl.int32, True, 1))
