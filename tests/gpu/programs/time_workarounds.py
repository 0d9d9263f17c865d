"""Compile three workloads, and then time each once for every line on the standard input.

The first line of output has the number of each workload's kernels that tcprov rewrote. Each later
one has their milliseconds.
"""

import json
import os
import sys
from pathlib import Path

import torch
import triton
import triton.language as tl
from first_step import ON_GPU, training_step
from time_step import seconds
from torch.nn.attention.flex_attention import create_block_mask, flex_attention


def windowed_attention():
    def is_near(batch, head, query, key):
        return (query - key).abs() <= 256

    mask = create_block_mask(is_near, None, None, 4096, 4096)
    query = torch.randn(4, 16, 4096, 64, requires_grad=True, **ON_GPU)
    attend = torch.compile(flex_attention)
    return lambda: attend(query, query, query, block_mask=mask).sum().backward()


@triton.jit
def dequantise(packed, zero_points, scales, out, N: tl.constexpr):
    """Unpacks int4 weights, in a way that needs every rewrite."""
    group = tl.program_id(0)
    pairs = tl.load(packed + group * N + tl.arange(0, N)).to(tl.int16)
    nibbles = tl.interleave(pairs & 15, pairs >> 4 & 15)
    weights = tl.where((nibbles & 8) != 0, -(nibbles & 7), nibbles) + tl.load(zero_points + group)
    weights = tl.minimum(tl.maximum(weights, -7), 7).to(tl.float16)
    tl.store(out + group * 2 * N + tl.arange(0, 2 * N), weights * tl.load(scales + group))


def dequantising():
    groups, size = 65536, 1024
    packed = torch.randint(256, (groups, size), dtype=torch.uint8, device="cuda")
    zero_points = torch.randint(-2, 2, (groups,), dtype=torch.int16, device="cuda")
    scales = torch.rand(groups, dtype=torch.float16, device="cuda")
    out = scales.new_empty(groups, 2 * size)
    return lambda: dequantise[(groups,)](packed, zero_points, scales, out, size)


def rewritten_kernels():
    files = Path(os.environ["TRITON_CACHE_DIR"]).rglob("*.ptx")
    return sum("tcprov_" in file.read_text() for file in files)


def main():
    works, counts = [training_step(), windowed_attention(), dequantising()], []
    for work in works:
        seconds(work, 3)
        counts.append(rewritten_kernels() - sum(counts))
    print(json.dumps(counts), flush=True)
    for _ in sys.stdin:
        print(json.dumps([seconds(work, 20) * 1e3 for work in works]), flush=True)


if __name__ == "__main__":
    main()
