"""Compile two functions that a seeded search found to be wrong on an H100, under torch 2.11."""

import torch


def wrong_in_inductor(a, b):
    """This is seed 1100117. It only moves values."""
    rows, columns = torch.arange(256, device="cuda")[:, None], torch.arange(256, device="cuda")
    woven = torch.stack([b[:, ::2], b[:, 1::2]], -1).flatten(1)
    is_near = ((rows % 256).clamp(12, 253) - columns).abs() <= 3
    return torch.where(is_near, woven[:, (255 - columns) // 4], a)


def wrong_in_ptxas(a, b):
    """This is seed 600082. It is right with the workarounds."""
    first = torch.minimum(-b, a)
    least = torch.minimum(torch.minimum(first, b), first)
    masked = ~(least.to(torch.int32) + 31).to(a.dtype) & b
    return masked * masked


torch.manual_seed(0)
floats = torch.randn(2, 256, 256, device="cuda", dtype=torch.bfloat16)
integers = torch.randint(-30000, 30000, (2, 4096, 64), device="cuda", dtype=torch.int16)
for function, inputs in ((wrong_in_inductor, floats), (wrong_in_ptxas, integers)):
    torch.compile(function)(*(tensor.clone() for tensor in inputs))
