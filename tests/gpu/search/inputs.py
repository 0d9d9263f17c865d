"""Seeded tensors whose values reach the corners of integer arithmetic."""

import torch

torch.set_num_threads(1)  # the search runs one process on each core


def random_tensor(shape, type_name, device):
    """Return integers of every magnitude, with many at the type's limits, or else normal floats."""
    dtype = getattr(torch, type_name)
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype).to(device)
    bits = dtype.itemsize * 8
    lowest = -(2 ** (bits - 1))
    values = torch.randint(lowest, -lowest - 1, shape) >> torch.randint(bits, shape)
    limits = torch.tensor([lowest, lowest + 1, -lowest - 1, -1, 0, 1])
    values = torch.where(torch.rand(shape) < 0.1, limits[torch.randint(len(limits), shape)], values)
    return values.to(getattr(torch, f"int{bits}")).view(dtype).to(device)
