"""Vary the values that torch leaves open: uninitialised memory, ties, and writes to one place."""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence

import torch

from . import inputs, operations

_UNINITIALISED = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
# These may pick any of several equal values. The number is the position of their argument `dim`.
_BREAKING_TIES = {"topk": 2, "kthvalue": 2, "sort": 1, "argsort": 1, "median": 1, "mode": 1}


def fill_uninitialised(node: Any, results: Sequence[Any], is_junk: bool) -> None:
    """Fill the result of `torch.empty` and its like, with zeros or else with something else."""
    if operations.name_of(node) in _UNINITIALISED:
        for result in results:
            result.data.fill_(_junk_for(result) if is_junk else 0)


def _junk_for(tensor: Any) -> float:
    return math.nan if tensor.is_floating_point() else 1


def may_break_ties(node: Any) -> bool:
    is_chosen = node.kwargs.get("stable") or "out" in node.kwargs
    return operations.name_of(node) in _BREAKING_TIES and not is_chosen


def call_shuffled(
    node: Any, arguments: Any, named: Any, call: Callable[..., Any], generator: Any
) -> Any:
    """Call an operation such as `topk` on shuffled values, so that it breaks ties otherwise."""
    position, values = _BREAKING_TIES[operations.name_of(node)], next(iter(arguments), None)
    dim = named.get("dim", arguments[position] if len(arguments) > position else -1)
    if not isinstance(values, torch.Tensor) or not values.dim() or type(dim) is not int:
        return call(node, arguments, named)
    with torch._C._DisableFuncTorch():
        order = torch.randperm(values.size(dim), generator=generator, device="cpu").to(
            values.device
        )
    result = call(node, (values.index_select(dim, order), *arguments[1:]), named)
    if isinstance(result, tuple):
        pair = (result[0], order[result[1]])
        return pair if type(result) is tuple else type(result)(pair)
    return order[result] if operations.name_of(node) == "argsort" else result


def swap_repeated_writes(node: Any, arguments: Any, named: Any, result: Any) -> None:
    """Where one operation wrote several values to a place, put one that lost. Any may win."""
    name = operations.plain_name_of(node)
    if named or len(arguments) < 3 or not isinstance(arguments[-1], torch.Tensor):
        return
    values = arguments[-1].detach()
    if name in ("setitem", "index_put") and inputs.tensors_in(arguments[1]):
        index = tuple(arguments[1]) if name == "index_put" else arguments[1]
        places = _positions(arguments[0])[index]
    elif name == "scatter":
        places = _positions(arguments[0]).gather(arguments[1], arguments[2])
        values = values[tuple(map(slice, places.shape))]
    elif name == "index_copy":
        places = _positions(arguments[0]).index_select(arguments[1], arguments[2])
    else:
        return
    target = (arguments[0] if result is None else result).data
    if places.unique().numel() < places.numel():
        values, places = (t.flatten() for t in torch.broadcast_tensors(values.to(target), places))
        has_lost = target.flatten()[places] != values
        target[torch.unravel_index(places[has_lost], target.shape)] = values[has_lost]


def _positions(tensor: Any) -> Any:
    return torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)
