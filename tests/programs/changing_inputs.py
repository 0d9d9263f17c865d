"""Compare torch.compile with eager where CUDA graphs go wrong, and check that a seed is obeyed.

    python changing_inputs.py DEVICE

It knows nothing of tcprov, and fails with an AssertionError.
"""

import sys

import torch
from torch.utils.checkpoint import checkpoint

device = sys.argv[1]


def accumulate(wrap):
    """An integer and the batch size change, and the gradients of all steps add up."""
    torch.manual_seed(0)
    net = torch.nn.Linear(4, 4).to(device)
    function = wrap(lambda x, step: (net(x).sin() * step).sum())
    losses = []
    for step in range(2, 10):
        loss = function(torch.randn(2 + step // 7, 4).to(device), step)
        loss.backward()
        losses.append(loss.item())
    return losses, net.weight.grad


def seeded_steps():
    net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Dropout(0.5)).to(device)
    function = torch.compile(lambda x: checkpoint(net, x, use_reentrant=False).square().sum())
    x = torch.ones(8, 64, device=device)
    for seed in (0, 0, 0, 0, 1):
        torch.manual_seed(seed)
        net.zero_grad()
        loss = function(x)
        loss.backward()
        # This holds only if the backward pass has drawn the same mask as the forward pass.
        layer = net[0]
        twice = sum((weight * weight.grad).sum() for weight in (layer.weight, layer.bias))
        torch.testing.assert_close(twice, 2 * loss, rtol=1e-3, atol=0)
        yield loss.item()


torch.testing.assert_close(accumulate(torch.compile), accumulate(lambda f: f), rtol=1e-4, atol=1e-4)
*same, other = seeded_steps()
assert len(set(same)) == 1 and other != same[0], (same, other)
