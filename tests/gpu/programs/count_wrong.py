"""Print how many values of the Hopper miscompile's kernel are wrong."""

import torch
import triton
import triton.language as tl


@triton.jit
def fill(target):
    values = tl.reshape(tl.arange(0, 256), (1, 32, 8))
    is_odd_row = tl.arange(0, 32)[None, :, None] % 2 == 1
    mixed = tl.where(is_odd_row, (values * 9 + 1) % 1000, values)
    tl.store(target + values, mixed, mask=values % 2 == 0)


target = torch.zeros(256, dtype=torch.int32, device="cuda")
fill[(1,)](target, num_warps=1)
expected = {n: (n * 9 + 1) % 1000 if n // 8 % 2 else n for n in range(0, 256, 2)}
print(sum(target[n].item() != value for n, value in expected.items()))
