"""Decide which calls of a graph are checked.

Those are its first call, a few with other Python numbers or shapes, and one after the weights have
changed, since weights that start at zero hide faults.
"""

from __future__ import annotations

import weakref
from typing import Any, Iterator, Sequence

import torch

from .. import storages
from . import inputs
from .graph import Graph

_MOST_VARIANTS = 4  # calls with different Python numbers or shapes, which includes the first
_EARLY_CALLS = 8  # the weights are looked at before each of these calls
_SAMPLED_BYTES = 256


class Schedule:
    def __init__(self, graph: Graph) -> None:
        self.calls = 0
        self._graph = graph
        self._varying = [at for at, fake in enumerate(graph.fake_inputs) if _may_vary(fake)]
        self._variants: set[tuple[Any, ...]] = set()
        self._weights: list[tuple[Any, Any]] = []  # each is a weak reference with a sample
        self.is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True

    def may_be_due(self, arguments: Sequence[Any]) -> bool:
        """Count a call, and return whether `claim` must be asked. This runs at every call."""
        if self.is_stopped:
            return False
        self.calls += 1
        return self._is_new(arguments) or self._looks_at_weights()

    def _variant(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        with torch._C.DisableTorchFunction():
            return tuple(_varying_part(arguments[at]) for at in self._varying)

    def _is_new(self, arguments: Sequence[Any]) -> bool:
        if not self._variants:
            return True
        has_room = len(self._variants) < _MOST_VARIANTS
        return has_room and self._variant(arguments) not in self._variants

    def _looks_at_weights(self) -> bool:
        # Reading the weights waits for the GPU, so that is done ever more rarely. With a power of
        # two, one look falls into the second step, however many calls a step makes.
        is_power_of_two = self.calls & (self.calls - 1) == 0
        return bool(self._weights) and (self.calls <= _EARLY_CALLS or is_power_of_two)

    def claim(self, arguments: Sequence[Any]) -> bool:
        """Return whether this call, which has real tensors, is to be checked."""
        if not self._variants:
            self.calls = 1  # under DDP, a call with fake tensors came first
            tensors = inputs.tensors_in([arguments, self._graph.held_tensors()])
            self._weights = [(weakref.ref(s), _sample(s)) for s in _weights_behind(tensors)]
            has_stepped = False
        else:
            has_stepped = any(not _is_unchanged(*weight) for weight in self._weights)
        if has_stepped:
            self._weights = []
        is_new = self._is_new(arguments)
        if is_new:
            self._variants.add(self._variant(arguments))
        return is_new or has_stepped


def _may_vary(fake: Any) -> bool:
    """Return whether an input is a Python number, or a tensor with a dynamic shape."""
    if isinstance(fake, torch.Tensor):
        return _is_number(fake) or any(isinstance(size, torch.SymInt) for size in fake.shape)
    return isinstance(fake, (torch.SymInt, torch.SymFloat, torch.SymBool))


def _is_number(tensor: Any) -> bool:
    """Return whether a tensor looks like those in which Dynamo passes a Python number."""
    is_scalar = tensor.dim() == 0 and tensor.device.type == "cpu" and not tensor.requires_grad
    return is_scalar and tensor.dtype in (torch.float64, torch.int64)


def _varying_part(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.item() if type(value) is torch.Tensor and _is_number(value) else tuple(value.shape)


def _weights_behind(tensors: Sequence[Any]) -> Iterator[Any]:
    """Yield the storage of each trainable tensor that is among these, or that led to them."""
    weights = [tensor for tensor in tensors if tensor.requires_grad and tensor.is_leaf]
    nodes, seen = [] if weights else [tensor.grad_fn for tensor in tensors], set()
    while nodes:
        node = nodes.pop()
        if node is not None and node not in seen:
            seen.add(node)
            weights += [node.variable] if hasattr(node, "variable") else []
            nodes += [earlier for earlier, _ in node.next_functions]
    for weight in weights:
        yield from (part.untyped_storage() for part in inputs.plain_parts(weight).values())


def _sample(storage: Any) -> Any:
    stride = storage.nbytes() // _SAMPLED_BYTES | 1  # an odd stride meets every byte of a float
    return storages.bytes_of(storage)[::stride].to("cpu", copy=True)


def _is_unchanged(reference: Any, sample: Any) -> bool:
    storage = reference()
    # A storage that has been freed belonged to an ordinary input, and not to a weight.
    return storage is None or torch.equal(_sample(storage), sample)
