"""Run the cases of one file, and print all that each gave, so that two runs can be compared.

    python FILE [DEVICE] [CASE...]

A case compiles a function of its own name, by which its graph is found in the result of `verify`.
"""

import hashlib
import json
import sys

import torch
from torch.utils._pytree import tree_leaves

DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cpu"
_cases = {}


def case(function):
    _cases[function.__name__] = function
    return function


def random(*shape, **named):
    return torch.randn(shape, device=DEVICE, **named)


def trained(function, *inputs, **named):
    """Compile and call a function, and return its outputs with the gradients of its inputs."""
    outputs = torch.compile(function, **named)(*inputs)
    roots = [output for output in tree_leaves(outputs) if getattr(output, "requires_grad", False)]
    if roots:
        sum(root.sum() for root in roots).backward()
    return outputs, [x.grad for x in inputs if getattr(x, "is_leaf", False)]


def _digest(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    return hashlib.sha256(repr(value.detach().to_dense().tolist()).encode()).hexdigest()[:12]


def main():
    given = {}
    for name in sys.argv[2:] or _cases:
        torch.manual_seed(0)
        results = [_cases[name](), torch.rand(1), torch.rand(1, device=DEVICE)]
        given[name] = list(map(_digest, tree_leaves(results)))
    print(json.dumps(given))
