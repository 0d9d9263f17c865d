"""The smoke test's Triton kernels. They have no annotations, which Triton 2.0 misreads."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out):
    n = tl.arange(0, 1024)
    tl.store(out + n, tl.load(x + n) + tl.load(y + n))


@triton.jit
def softmax(x, out):
    n = tl.arange(0, 1024)
    powers = tl.exp(tl.load(x + n))  # tl.max is avoided, since it imports torch in Triton 2.1
    tl.store(out + n, powers / tl.sum(powers, axis=0))


@triton.jit
def dot(x, y, out):
    n = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out + n, tl.dot(tl.load(x + n), tl.load(y + n)))


# These two are written in PTX, since each Triton release makes packed adds from other sources.


@triton.jit
def packed_add(out):
    """Reads one half of a packed sum. ptxas 12.9 and 13.0 then drop the constant."""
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
    """Reads one half each of two packed sums, beside a packed add of floats.

    ptxas 13.3 too then joins the two sums, but does not copy their operand into both halves.
    The floats are subnormal, so doubling them doubles their bits.
    """
    n = tl.arange(0, 128)
    ptx: tl.constexpr = """{
        .reg .b16 low, high, first, second; .reg .b32 pair, constant, sum;
        cvt.u16.u32 high, $1; mov.b16 low, 0; mov.b32 pair, {low, high};
        mov.b32 constant, 0xfe0000; add.s16x2 sum, pair, constant; mov.b32 {low, first}, sum;
        mov.b32 constant, 0xff0000; add.s16x2 sum, pair, constant; mov.b32 {low, second}, sum;
        add.f16x2 sum, $1, $1; mov.b32 pair, {first, second}; add.s32 $0, pair, sum;
    }"""
    tl.store(out + n, tl.inline_asm_elementwise(ptx, "=r,r", [n], tl.int32, True, 1))
