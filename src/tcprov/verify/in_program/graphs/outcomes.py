"""Collect all that one run of a graph leaves: outputs, inputs, gradients and shared memory."""

from __future__ import annotations

from typing import Any, Callable, Dict, Iterator, NamedTuple, Sequence

import torch
from torch.utils._pytree import tree_leaves

from .. import storages
from . import inputs


class Key(NamedTuple):
    """Names one result of a run."""

    kind: str  # "output", "input" or "gradient"
    position: int  # among the outputs, or among the input tensors
    path: str = ""  # the attribute of a tensor subclass that holds the values


Values = Dict[Key, Any]


class Outcome(NamedTuple):
    values: Values
    shared: set[tuple[Key, Key]]  # each output, with the results whose memory it overlaps


def _keyed(kind: str, values: dict[int, Any]) -> Values:
    found = {}
    for position, value in values.items():
        if isinstance(value, (bool, int, float)):
            value = torch.tensor(value, dtype=torch.float64 if type(value) is float else None)
        if isinstance(value, torch.Tensor):
            value = value.to_dense() if value.is_sparse else value
            for path, part in inputs.plain_parts(value).items():
                found[Key(kind, position, path)] = part.detach()
    return found


def of_forward(outputs: Any, tensors: Sequence[Any]) -> Outcome:
    """Return the outcome of a call, from its outputs and its input tensors."""
    values = _keyed("output", dict(enumerate(tree_leaves(outputs))))
    values.update(_keyed("input", dict(enumerate(tensors))))
    return Outcome(values, set(_overlaps(values)))


def _overlaps(values: Values) -> Iterator[tuple[Key, Key]]:
    ranges = [(*storages.range_of_view(t), key) for key, t in values.items() if t.numel()]
    open_ranges: list[tuple[int, Key]] = []
    for start, end, key in sorted(ranges):
        open_ranges = [(reach, other) for reach, other in open_ranges if reach > start]
        for _, other in open_ranges:
            later, earlier = max(key, other), min(key, other)
            if later.kind == "output" and values[key].device == values[other].device:
                yield later, earlier
        open_ranges.append((end, key))


def roots_of(outputs: Any, tensors: Sequence[Any], earlier: Sequence[Any]) -> Values:
    """Return the tensors from which a backward pass can start.

    Those are outputs, and inputs that the graph has changed. `earlier` holds the `grad_fn` that
    each input had before the call.
    """
    roots = {Key("output", at): value for at, value in enumerate(tree_leaves(outputs))}
    for at, (tensor, grad_fn) in enumerate(zip(tensors, earlier)):
        if tensor.grad_fn is not grad_fn:
            roots[Key("input", at)] = tensor
    return {key: root for key, root in roots.items() if getattr(root, "requires_grad", False)}


def of_backward(roots: Values, leaves: dict[int, Any], move: Callable[[Any], None]) -> Values:
    """Return the gradient of each leaf, for output gradients that are the same in every run."""
    gradients: Sequence[Any] = [None] * len(leaves)
    if roots and leaves:
        seeds = [_seeded_like(root, key, move) for key, root in roots.items()]
        with torch._C._DisableAutocast():  # as in a program that calls `backward` outside autocast
            gradients = torch.autograd.grad(
                list(roots.values()), list(leaves.values()), seeds, allow_unused=True
            )
    return _keyed(
        "gradient",
        {
            at: torch.zeros_like(leaf) if gradient is None else gradient
            for (at, leaf), gradient in zip(leaves.items(), gradients)
        },
    )


def _seeded_like(root: Any, key: Key, move: Callable[[Any], None]) -> Any:
    # A loss gets a number other than 1, or a backward pass that ignored it would seem right.
    gradient = torch.full_like(root, 0.75 - key.position % 4 / 8)
    for part in inputs.plain_parts(gradient).values():
        if part.numel() > 1 and (part.is_floating_point() or part.is_complex()):
            seed = 2 * key.position + (key.kind == "input")
            generator = torch.Generator(part.device).manual_seed(seed)
            dtype = torch.complex64 if part.is_complex() else torch.float32
            part.copy_(
                torch.randn(part.shape, generator=generator, dtype=dtype, device=part.device)
            )
            move(part)
    return gradient
