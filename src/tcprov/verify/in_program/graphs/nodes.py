"""Walk the nodes of a graph that Dynamo has captured."""

from __future__ import annotations

from typing import Any, Callable, Iterator

import torch
from torch.utils._pytree import tree_leaves


def all_nodes(module: Any) -> Iterator[Any]:
    """Yield the nodes of a graph, and those of its subgraphs."""
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            yield from part.graph.nodes


def change_nodes(module: Any, change: Callable[[Any], None]) -> None:
    """Apply a change to each node of a graph and of its subgraphs."""
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                change(node)
            part.recompile()


def example_tensors(node: Any) -> list[Any]:
    """Return the fake tensors that a node gave while Dynamo traced it."""
    leaves = tree_leaves(node.meta.get("example_value"))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
