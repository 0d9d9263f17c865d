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


@triton.jit
def packed_add(out):
    """Canary: becomes two add.s16x2 that share a constant, which a faulty ptxas drops from one."""
    n = tl.reshape(tl.arange(0, 256), (1, 32, 8))
    row = tl.arange(0, 32)[None, :, None]
    tl.store(out + n, tl.where(row % 2 == 1, (n * 9 + 1) % 1000, n), mask=n % 2 == 0)
