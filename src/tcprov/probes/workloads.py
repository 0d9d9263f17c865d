"""The work that `tcprov bench` times. Each workload returns a function and its arguments."""

from __future__ import annotations

import inspect
import os
import runpy
import sys
from typing import Any

import torch


class NoSuchFunction(Exception):
    pass


def small_matmuls(device: str) -> tuple[Any, list[Any]]:
    weights = list(torch.randn(32, 64, 64, device=device) / 6)

    def chain(x: Any) -> Any:
        for weight in weights:
            x = torch.tanh(x @ weight / 2)
        return x

    return chain, [torch.randn(16, 64, device=device)]


def pointwise(device: str) -> tuple[Any, list[Any]]:
    def chain(x: Any) -> Any:
        return (torch.sigmoid(x * 2 + 1) * x.cos() - x.abs().sqrt()).relu() + x

    return chain, [torch.randn(1 << (24 if device == "cuda" else 20), device=device)]


def transformer(device: str) -> tuple[Any, list[Any]]:
    width, tokens = (1024, 512) if device == "cuda" else (128, 64)
    # The block stays in training mode, or torch would take a fused path that leaves nothing to
    # compile.
    block = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, 0.0, "gelu", batch_first=True)
    return block.to(device), [torch.randn(8, tokens, width, device=device)]


def users_own(target: str, device: str) -> tuple[Any, list[Any]]:
    """Load FILE:FUNCTION, which returns (callable, arguments) or a callable, or is the work."""
    path, _, name = target.rpartition(":")
    sys.path.insert(0, os.path.dirname(path))
    names = runpy.run_path(path)
    if not callable(names.get(name)):
        raise NoSuchFunction
    function = names[name]
    arguments = [device] if inspect.signature(function).parameters else []
    made = function(*arguments)
    if isinstance(made, tuple) and len(made) == 2 and callable(made[0]):
        return made[0], list(made[1]) if isinstance(made[1], (list, tuple)) else [made[1]]
    return (made, []) if callable(made) else (function, arguments)


def make(name: str, device: str) -> tuple[Any, list[Any]]:
    torch.manual_seed(0)
    built_in = {"matmuls": small_matmuls, "pointwise": pointwise, "transformer": transformer}
    return built_in[name](device) if name in built_in else users_own(name, device)
