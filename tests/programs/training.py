"""Compiled work on which a careless fallback goes wrong. It knows nothing of tcprov.

    python training.py DEVICE [CASE...]

The last line is JSON: each case's outputs and gradients, and how many graphs Inductor compiled.
"""

import json
import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

DEVICE = sys.argv[1]
RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])


def random(*shape):
    return torch.randn(*shape).to(DEVICE)


def numbers(*tensors):
    return [None if t is None else t.detach().flatten()[:64].tolist() for t in tensors]


def trained(model, *inputs, steps=3):
    """Three steps, since CUDA graphs warm up, then record, and only then replay."""
    compiled = torch.compile(model.to(DEVICE))
    for _ in range(steps):
        model.zero_grad()
        output = compiled(*inputs)
        output.square().mean().backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    return {
        "values": numbers(output, *gradients, *model.buffers()),
        "keys": [*compiled.state_dict()],
    }


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: self.linear(x).sin(), lambda x: x.cos(), (x,))


class BiasedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(128))
        self.projection = nn.Linear(16, 16)

    def forward(self, x):
        from torch.nn.attention.flex_attention import flex_attention

        def add_bias(score, batch, head, query, key):
            return score + self.bias[key]

        x = self.projection(x)
        return flex_attention(x, x, x, score_mod=add_bias)


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))

    def forward(self, x):
        return checkpoint(self.block, x, use_reentrant=False).sin()


def cond():
    return trained(Branching(), random(4, 8).abs())


def flex():
    return trained(BiasedAttention(), random(1, 2, 128, 16))


def checkpointing():
    return trained(Checkpointed(), random(4, 8))


def batch_norm():
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh())
    return trained(model, random(16, 8))


def optimizer():
    model, x = nn.Linear(8, 2).to(DEVICE), random(4, 8)
    adam = torch.optim.Adam(model.parameters(), 0.1)
    step = torch.compile(lambda: adam.step())
    for _ in range(3):
        adam.zero_grad()
        model(x).square().mean().backward()
        step()
    return {"values": numbers(*model.parameters()), "keys": [*adam.state_dict()]}


def checkpoint_kinds():
    from torch.utils.checkpoint import CheckpointPolicy, create_selective_checkpoint_contexts

    def policy(context, operation, *arguments, **named):
        is_kept = operation == torch.ops.aten.mm.default
        return CheckpointPolicy.MUST_SAVE if is_kept else CheckpointPolicy.PREFER_RECOMPUTE

    def contexts():
        return create_selective_checkpoint_contexts(policy)

    return {
        "plain": {"use_reentrant": False},
        "reentrant": {"use_reentrant": True},
        "selective": {"use_reentrant": False, "context_fn": contexts},
    }


def dropout():
    """Backends draw different random numbers, so this case is judged by itself."""

    def block(x):
        return nn.functional.dropout(x * x, 0.5)

    wrong = {}
    for kind, how in checkpoint_kinds().items():
        compiled = torch.compile(lambda x, how=how: checkpoint(block, x, **how) + 0)
        for _ in range(3):
            x = torch.ones(4096, device=DEVICE, requires_grad=True)
            y = compiled(x)
            y.sum().backward()
            assert 1500 < (y == 0).sum() < 2600
            wrong[kind] = wrong.get(kind, 0) + int((x.grad != 2 * y).sum())
    return {"wrong": wrong}


def memory():
    """How many tensors of the input's size are kept for the backward pass."""

    def block(x):
        for _ in range(6):
            x = (x @ x).tanh()
        return x

    def kept(function):
        sizes = []
        x = (random(64, 64) / 8).requires_grad_()
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: sizes.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            y = function(x)
        y.sum().backward()
        return sum(sizes) // x.numel()

    checkpointed = torch.compile(lambda x: checkpoint(block, x, use_reentrant=False) + 0)
    return {"kept": kept(checkpointed), "otherwise": kept(torch.compile(block))}


def own_backend():
    seen = []
    torch.compile(lambda x: x + 1, backend=lambda graph, _: seen.append(1) or graph)(random(2))
    return {"values": [seen], "keys": []}


def main():
    cases = [batch_norm, optimizer, own_backend]
    if RELEASE >= (2, 5):  # torch 2.0 compiles none of these, even on a healthy machine
        cases += [checkpointing, dropout, memory]
    if RELEASE >= (2, 8):
        cases.append(cond)
    if DEVICE == "cuda":  # on the CPU, flex attention has no backward pass
        cases.append(flex)
    results = {}
    for case in cases:
        if case.__name__ in sys.argv[2:] or not sys.argv[2:]:
            torch.manual_seed(0)
            results[case.__name__] = case()
    stats = torch._dynamo.utils.counters["stats"]
    modules = sys.modules["torch._inductor.codecache"].PyCodeCache if has_inductor() else None
    loaded = getattr(modules, "modules", None) or getattr(modules, "cache", ())
    print(json.dumps({"cases": results, "graphs": stats["unique_graphs"], "inductor": len(loaded)}))


def has_inductor():
    return "torch._inductor.codecache" in sys.modules


if __name__ == "__main__":
    main()
