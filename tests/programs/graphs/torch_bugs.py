"""Bugs of torch 2.14.1 on the CPU, each with its number in PyTorch's tracker. See cases.py."""

import torch
import torch.nn.functional as F
from cases import case, main, random, trained


@case
def ignored_term():  # 196596
    def ignored_term(unused, a, b):
        return torch.addmm(unused, a, b, beta=0)

    trained(ignored_term, torch.full((1, 3), torch.nan), random(1, 5), random(5, 3))


@case
def softmax_axis():  # 196468
    def softmax_axis(query, key, value):
        return torch.matmul(query, key.transpose(-2, -1)).div(2.0).softmax(dim=-2).matmul(value)

    trained(softmax_axis, *(random(1, 2, 4, 8) for _ in range(3)))


@case
def redrawn_mask():  # 190758
    def redrawn_mask(x, weight):
        return F.dropout(x * weight, 0.5)

    with torch._functorch.config.patch(activation_memory_budget=0.0):
        trained(redrawn_mask, random(64), random(64, requires_grad=True))


@case
def floor_division():  # 197895
    def floor_division(a, b):
        return a // b

    trained(floor_division, torch.arange(1.0, 5), torch.full((4,), 0.1))


@case
def widened_type():  # 191308
    def widened_type(a, b):
        return a.bmm(b)

    trained(widened_type, random(2, 1, 4).char(), random(2, 4, 3).char())


if __name__ == "__main__":
    main()
