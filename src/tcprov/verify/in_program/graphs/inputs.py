"""Keep the inputs of a call as they were before it, and make fresh copies of them for each run.

They are kept in the host's memory, so that the program's own call has all of the GPU's.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, Callable, NamedTuple, Sequence

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from .. import storages
from ..skipping import Skip

_PLAIN_VALUES = (type(None), bool, int, float, complex, str, torch.dtype, torch.device)
# A Maker builds a copy of one tensor. It is given the copy of each storage, by that one's key.
Maker = Callable[["dict[Any, Any]"], Any]


def tensors_in(values: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def is_wrapper(tensor: Any) -> bool:
    """Return whether a tensor is of a subclass that holds its values in inner tensors."""
    return bool(is_traceable_wrapper_subclass(tensor))


def plain_parts(tensor: Any, path: str = "") -> dict[str, Any]:
    """Return the ordinary tensors that hold a tensor's values, by their attributes' path."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    if not isinstance(tensor, torch.Tensor):
        return {}
    if tensor.layout == torch.sparse_coo:
        return {f"{path}.values": tensor._values()}
    if not is_wrapper(tensor):
        return {path: tensor} if tensor.layout == torch.strided and not tensor.is_nested else {}
    inner = {f"{path}.{name}": getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]}
    parts = (plain_parts(part, at) for at, part in inner.items() if isinstance(part, torch.Tensor))
    return {at: part for found in parts for at, part in found.items()}


def refuse_uncopyable(value: Any) -> None:
    if not isinstance(value, _PLAIN_VALUES):
        raise Skip(f"it uses a {type(value).__name__}, which cannot be copied")


class Copies(NamedTuple):
    """One fresh copy of a call's inputs."""

    arguments: list[Any]
    held: dict[str, Any]  # the tensors that the graph holds itself, by their names
    # For each tensor that needs a gradient, by its position, the leaf that collects the gradient.
    leaves: dict[int, Any]


class Snapshot:
    """The inputs of one call. `save` must run before the program changes them."""

    def __init__(self, arguments: Sequence[Any], held: dict[str, Any]) -> None:
        values = [list(arguments), held]
        if any(tensor.is_nested for tensor in tensors_in(values)):
            raise Skip("it takes a nested tensor, which cannot be copied")
        for value in tree_leaves(values):
            if not isinstance(value, torch.Tensor):
                refuse_uncopyable(value)
        self.values = tree_map(lambda leaf: leaf, values)  # the call may empty a list among them
        self.tensors = tensors_in(values)
        self._storages: dict[Any, Any] = {}
        self._buffers: list[tuple[Any, storages.Buffer, list[Any]]] = []
        self._makers: dict[int, Maker] = {}
        self._is_leaf: dict[int, bool] = {}  # only for the tensors that need a gradient
        self._views: dict[int, tuple[int, tuple[Any, ...]]] = {}
        shared = _shared_bases(self.tensors)
        for tensor in self.tensors:
            if id(tensor._base) in shared and tensor.requires_grad:
                self._views[id(tensor)] = id(tensor._base), _layout_of(tensor)
                tensor = tensor._base
            self._makers[id(tensor)] = self._maker_of(tensor)
            if tensor.requires_grad:
                self._is_leaf[id(tensor)] = tensor.is_leaf

    @property
    def size(self) -> int:
        return sum(storage.nbytes() for storage in self._storages.values())

    def save(self) -> None:
        for device in {key[0] for key in self._storages}:
            own = (storage for key, storage in self._storages.items() if key[0] == device)
            for group in storages.overlapping_groups(own):
                keys = list(map(_key_of, group))
                self._buffers.append((device, storages.copied(group, "cpu"), keys))

    def _maker_of(self, tensor: Any) -> Maker:
        """Note all that describes a tensor now, since the call may change its shape."""
        if is_wrapper(tensor):
            names, context = tensor.__tensor_flatten__()
            makers = {name: self._maker_of(getattr(tensor, name)) for name in names}
            build, outer = type(tensor).__tensor_unflatten__, (tensor.size(), tensor.stride())
            return lambda made: build(
                {n: make(made) for n, make in makers.items()}, context, *outer
            )
        _refuse_unusual(tensor)
        key, dtype, layout = _key_of(tensor.untyped_storage()), tensor.dtype, _layout_of(tensor)
        is_conj, is_neg = tensor.is_conj(), tensor.is_neg()
        self._storages[key] = tensor.untyped_storage()

        def make(made: dict[Any, Any]) -> Any:
            size, stride, offset = layout
            copy = torch.empty(0, dtype=dtype, device=key[0]).set_(made[key], offset, size, stride)
            torch._C._set_conj(copy, is_conj)
            torch._C._set_neg(copy, is_neg)
            return copy

        return make

    def copies(self) -> Copies:
        made = {}
        for device, (contents, origin), keys in self._buffers:
            storage = contents.to(device, copy=True).untyped_storage()
            made.update({key: storage[key[1] - origin : key[2] - origin] for key in keys})
        tensors, leaves = {}, {}
        with torch.enable_grad():
            for own, make in self._makers.items():
                tensors[own] = make(made)
                if own in self._is_leaf:
                    leaves[own] = tensors[own].requires_grad_()
                    if not self._is_leaf[own]:
                        tensors[own] = _NotALeaf.apply(leaves[own], [make(made)])
            for own, (base, layout) in self._views.items():
                tensors[own] = tensors[base].as_strided(*layout)
        by_position = {}
        for position, tensor in enumerate(self.tensors):
            owner = self._views[id(tensor)][0] if id(tensor) in self._views else id(tensor)
            if owner in leaves:
                by_position[position] = leaves.pop(owner)
        values = tree_map_only(torch.Tensor, lambda tensor: tensors[id(tensor)], self.values)
        return Copies(values[0], values[1], by_position)


class _NotALeaf(torch.autograd.Function):  # type: ignore[misc]
    """Passes a tensor's gradient on to a leaf. Unlike the leaf, that tensor may be changed."""

    @staticmethod
    def forward(context: Any, leaf: Any, tensors: list[Any]) -> Any:
        return tensors[0]

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return gradient, None


def _key_of(storage: Any) -> tuple[Any, int, int]:
    return (storage.device, *storages.range_of(storage))


def _layout_of(tensor: Any) -> tuple[Any, ...]:
    return tensor.size(), tensor.stride(), tensor.storage_offset()


def _shared_bases(tensors: Sequence[Any]) -> set[int]:
    """Return the bases of which several inputs are views. Gradients pass between such inputs."""
    bases = Counter(
        id(tensor if tensor._base is None else tensor._base)
        for tensor in {id(tensor): tensor for tensor in tensors}.values()
        if tensor.requires_grad and not is_wrapper(tensor)
        if tensor._base is None
        or (tensor._base.requires_grad and tensor._base.dtype == tensor.dtype)
    )
    return {base for base, count in bases.items() if count > 1}


def _refuse_unusual(tensor: Any) -> None:
    if not isinstance(tensor, torch.Tensor):
        refuse_uncopyable(tensor)
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise Skip("it is called inside a transform of torch.func")
    if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
        raise Skip(f"it uses a {type(tensor).__name__}, which cannot be copied")
    if tensor.layout != torch.strided or tensor.is_quantized:
        raise Skip("it takes a sparse or quantized tensor, which cannot be copied")
    if tensor.device.type not in ("cpu", "cuda"):
        raise Skip(f"it takes a tensor on the device {tensor.device.type}")
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise Skip("the memory of one of its tensors has been freed, as FSDP does")
