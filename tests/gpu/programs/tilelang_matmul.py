"""Multiply two matrices with a TileLang kernel, and compare the result with torch's."""

import tilelang
import tilelang.language as tile
import torch

SHAPE, BLOCK = (256, 256), (64, 64)


@tile.prim_func
def matmul(
    a: tile.Tensor(SHAPE, "float16"),
    b: tile.Tensor(SHAPE, "float16"),
    out: tile.Tensor(SHAPE, "float16"),
):
    with tile.Kernel(4, 4, threads=128) as (column, row):
        left, right = tile.alloc_shared(BLOCK, "float16"), tile.alloc_shared(BLOCK, "float16")
        total = tile.alloc_fragment(BLOCK, "float32")
        tile.clear(total)
        for k in tile.Pipelined(4, num_stages=2):
            tile.copy(a[row * 64, k * 64], left)
            tile.copy(b[k * 64, column * 64], right)
            tile.gemm(left, right, total)
        tile.copy(total, out[row * 64, column * 64])


kernel = tilelang.compile(matmul, out_idx=[2], target={"kind": "cuda", "arch": "sm_90a"})
a, b = torch.randn(2, *SHAPE).half().cuda()
torch.testing.assert_close(kernel(a, b), a @ b, rtol=1e-2, atol=1e-2)
print("right")
