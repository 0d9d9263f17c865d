"""The README's example of a miscompile. It computes on integers, so it must equal eager exactly."""

import torch


def largest(x, y, z):
    return torch.maximum(torch.maximum(x, -y), z)


torch.manual_seed(0)
x, y, z = torch.randint(-1000, 1000, (3, 1024, 1024), dtype=torch.int32, device="cuda")
wrong = torch.compile(largest)(x, y, z) != largest(x, y, z)
print(f"{wrong.sum()} of {wrong.numel()} values are wrong")
