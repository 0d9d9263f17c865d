"""Keep a graph that Dynamo has captured, with all that is needed to compile it again."""

from __future__ import annotations

import copy
import re
import sys
import warnings
from contextlib import suppress
from typing import Any, Sequence

import torch
from torch.utils._pytree import tree_map_only

from ....activation.guard.graphs import copy_of
from . import random_ops, skips
from .nodes import all_nodes, change_nodes

_CONFIGS = ("torch._inductor.config", "torch._functorch.config")


class Graph:
    """A copy of the graph as Dynamo captured it. Inductor changes the one that it is given."""

    def __init__(self, identity: dict[str, Any], module: Any, compile_fx: Any, named: Any) -> None:
        self.identity, self.compile_fx = identity, compile_fx
        self.module = copy_of(module)
        for node in all_nodes(self.module):
            node.meta.pop("grapharg", None)  # it would keep the first call's tensors alive
        self.custom_ops = sorted(set(skips.custom_ops(module)))
        self.patches: dict[str, Any] = dict(named.get("config_patches") or {})
        self.decompositions = named.get("decompositions")
        # A backend of the user's may have changed these just for its call of Inductor.
        self.settings = {name: settings_in(sys.modules[name]) for name in _CONFIGS}
        self._earlier_hits = _cache_hits()
        self.cached_function: Any = None  # the program's function, if AOTAutograd's cache held it
        self.has_fixed_numbers = False
        self.fake_mode: Any = None
        self.fake_inputs: list[Any] = []
        self.compiled_again: dict[Any, Any] = {}  # the functions that its checks have compiled

    def note_compile(self, inputs: Sequence[Any], compiled: Any) -> None:
        """Take note of the program's compile, which has just ended."""
        if _cache_hits() > self._earlier_hits:
            self.cached_function = compiled
        # With these fake inputs, a later compile has the program's own dynamic shapes.
        self.fake_mode = torch._guards.detect_fake_mode(inputs)

        def fake(tensor: Any) -> Any:
            if torch._subclasses.fake_tensor.is_fake(tensor):
                return tensor
            return torch._dynamo.utils.to_fake_tensor(tensor, self.fake_mode)

        self.fake_inputs = tree_map_only(torch.Tensor, fake, list(inputs))

    def fix_random_numbers(self) -> None:
        """Make every later copy of the graph use fixed numbers in place of random ones."""
        self.has_fixed_numbers = True
        self.compiled_again.clear()

    def held_tensors(self) -> dict[str, Any]:
        """Return the tensors that the graph holds itself, such as a compiled optimizer's state."""
        return {**dict(self.module.named_parameters()), **dict(self.module.named_buffers())}

    def holding(self, tensors: dict[str, Any]) -> Any:
        """Return a copy of the graph to run, which holds these tensors and not the program's."""
        replacements = {id(own): tensors[name] for name, own in self.held_tensors().items()}
        module = _with_tensors(copy_of(self.module), replacements)
        if self.has_fixed_numbers:
            change_nodes(module, random_ops.replace_in)
        return module

    def input_names(self) -> list[str]:
        """Return the name of each argument, in the program's own words if Dynamo knows them."""
        return [_name_of(node) for node in self.module.graph.nodes if node.op == "placeholder"]


def _cache_hits() -> int:
    return int(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])


def settings_in(config: Any) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # reading a deprecated setting warns
        return {name: getattr(config, name) for name in config._config}


def _with_tensors(module: Any, replacements: dict[int, Any]) -> Any:
    """Return a shallow copy of a tree of modules, with some of its tensors replaced."""
    if not isinstance(module, torch.fx.GraphModule):  # `copy_of` has copied those already
        module = copy.copy(module)
    for table in ("_parameters", "_buffers"):
        tensors = vars(module)[table].items()
        vars(module)[table] = {name: replacements.get(id(own), own) for name, own in tensors}
    children = module._modules.items()
    module._modules = {
        name: child and _with_tensors(child, replacements) for name, child in children
    }
    return module


def _name_of(placeholder: Any) -> str:
    with suppress(AttributeError):
        name = placeholder._dynamo_source.name
        name = name() if callable(name) else name  # it is a method in older releases
        name = re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", name)
        return re.sub(r"\b[LG]\['(\w+)'\]", r"\1", name)
    return str(placeholder.name)
