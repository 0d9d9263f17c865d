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


# Each kernel below shows one fault of ptxas, and activation/patches/workarounds.py names it. They
# are written in PTX, since each Triton release makes those instructions from other sources.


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


@triton.jit
def dropped_negation(out):
    """Takes the largest of three values. ptxas then forgets that the second is negated."""
    n = tl.arange(0, 128)
    ptx: tl.constexpr = """{
        .reg .b32 first, second, third, larger;
        xor.b32 first, $1, 85; mul.lo.s32 second, $1, $1; xor.b32 third, $1, 42;
        neg.s32 second, second; max.s32 larger, first, second; max.s32 $0, larger, third;
    }"""
    tl.store(out + n, tl.inline_asm_elementwise(ptx, "=r,r", [n], tl.int32, True, 1))


@triton.jit
def lowest_int16(out):
    """Widens the abs of a 16-bit value. For -32768, which is its own abs, ptxas gives 32768."""
    n = tl.arange(0, 128)
    ptx: tl.constexpr = """{
        .reg .b16 half; .reg .b32 shifted;
        shl.b32 shifted, $1, 14; cvt.u16.u32 half, shifted; abs.s16 half, half;
        cvt.s32.s16 $0, half;
    }"""
    tl.store(out + n, tl.inline_asm_elementwise(ptx, "=r,r", [n], tl.int32, True, 1))


@triton.jit
def lowest_int64(out):
    """Asks whether a 64-bit abs is negative. ptxas says no even for -2**63, its own abs."""
    n = tl.arange(0, 128)
    ptx: tl.constexpr = """{
        .reg .b64 wide; .reg .pred is_negative;
        cvt.u64.u32 wide, $1; shl.b64 wide, wide, 62; abs.s64 wide, wide;
        setp.lt.s64 is_negative, wide, 0; selp.b32 $0, 7, $1, is_negative;
    }"""
    tl.store(out + n, tl.inline_asm_elementwise(ptx, "=r,r", [n], tl.int32, True, 1))


@triton.jit
def fused_comparison(out):
    """Asks whether a packed maximum equals its second operand. ptxas says no if both are equal."""
    n = tl.arange(0, 128)
    ptx: tl.constexpr = """{
        .reg .b16 low, high; .reg .b32 pair, zeros; .reg .pred is_zero;
        and.b32 pair, $1, 3; mul.lo.s32 pair, pair, 65537; mov.b32 zeros, 0;
        max.s16x2 pair, pair, zeros; mov.b32 {low, high}, pair;
        setp.eq.s16 is_zero, high, 0; selp.b32 $0, 7, pair, is_zero;
    }"""
    tl.store(out + n, tl.inline_asm_elementwise(ptx, "=r,r", [n], tl.int32, True, 1))


# The value that each of those kernels must store at the position n.
RIGHT_VALUES = {
    "packed_add": lambda n: n + 254,
    "packed_add_pair": lambda n: 3 * n + 254 + (n + 255) * 65536,
    "dropped_negation": lambda n: max(n ^ 85, -n * n, n ^ 42),
    "lowest_int16": lambda n: (0, 16384, -32768, 16384)[n % 4],
    "lowest_int64": lambda n: 7 if n % 4 == 2 else n,
    "fused_comparison": lambda n: n % 4 * 65537 or 7,
}
