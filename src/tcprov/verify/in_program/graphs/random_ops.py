"""Put fixed numbers in place of a graph's random ones, for a second opinion.

Under `fallback_random`, Inductor draws eager's numbers, but it may hand them to other elements. It
can swap two independent draws, or change the order of a tensor's memory, as it does for
convolutions. Fixed numbers depend only on the node and on the element's position.
"""

from __future__ import annotations

import zlib
from typing import Any, Callable

import torch

from . import operations

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d")
_TAKING_A_SIZE = ("rand", "randn")
_TAKING_A_TENSOR = ("rand_like", "randn_like", "bernoulli", "normal", "poisson")
_IN_PLACE = ("bernoulli_", "uniform_", "normal_", "exponential_")
_PERIOD = 101  # a prime, so that the numbers do not repeat with a tensor's rows


def is_replaceable(node: Any) -> bool:
    """Return whether a node is one of torch's common random operations, on ordinary tensors."""
    name = operations.name_of(node)
    is_torchs = node.op == "call_method" or any(
        node.target is getattr(module, name, None) for module in (torch, torch.nn.functional)
    )
    takes_tensor = bool(node.args) and _is_ordinary(node.args[0])
    is_known = name in (*_DROPOUTS, *_TAKING_A_TENSOR, *_IN_PLACE) and takes_tensor
    return is_torchs and _is_ordinary(node) and (is_known or name in _TAKING_A_SIZE)


def _is_ordinary(node: Any) -> bool:
    example = getattr(node, "meta", {}).get("example_value")
    return isinstance(example, torch._subclasses.FakeTensor)


def draws_in_memory_order(node: Any) -> bool:
    """Return whether AOTAutograd, too, hands a node's numbers to other elements than eager."""
    is_in_place = operations.name_of(node) in _IN_PLACE and is_replaceable(node)
    return is_in_place and not node.meta["example_value"].is_contiguous()


def replace_in(node: Any) -> None:
    if is_replaceable(node):
        stand_in = _stand_in(operations.name_of(node), zlib.crc32(node.name.encode()))
        node.op, node.target = "call_function", stand_in


def _stand_in(name: str, key: int) -> Callable[..., Any]:
    def fractions(like: Any) -> Any:
        """Return numbers between 0 and 1 in the shape of a tensor."""
        positions = torch.arange(like.numel(), device=like.device).view(like.shape)
        return ((positions * 7 + key % _PERIOD) % _PERIOD + 1) / 128

    def fixed_dropout(input: Any, p: float = 0.5, *others: Any, **named: Any) -> Any:
        settings = {**dict(zip(("training", "inplace"), others)), **named}
        if not (p and settings.get("training", settings.get("train", True))):
            return input
        is_kept = fractions(input) > 0.125
        return input.mul_(is_kept) if settings.get("inplace") else input * is_kept

    def fixed_numbers(*arguments: Any, **named: Any) -> Any:
        if name in _IN_PLACE:
            result = arguments[0]
        elif name in _TAKING_A_SIZE:
            result = torch.empty(*arguments, **named)
        else:
            result = torch.empty_like(arguments[0], **(named if name.endswith("like") else {}))
        numbers = fractions(result)
        return result.copy_(numbers > 0.375 if name.startswith("bernoulli") else numbers)

    return fixed_dropout if name in _DROPOUTS else fixed_numbers
