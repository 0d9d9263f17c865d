"""The README's example of a miscompile. It only copies values, so it must equal eager exactly."""

import torch


def weave(x):
    y = x[0].clone()
    y[..., 1::3] = x[1, ..., 1::3]
    y[..., 2::3] = x[2, ..., 2::3]
    return y


x = torch.randn(3, 1024, 96, dtype=torch.float16, device="cuda")
wrong = torch.compile(weave)(x) != weave(x)
print(f"{wrong.float().mean():.0%} of the values are wrong")
