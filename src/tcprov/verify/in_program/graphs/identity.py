"""Name a graph, and find the places in the user's code that it comes from."""

from __future__ import annotations

import hashlib
import os
import re
import sysconfig
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)')
_TORCH_AND_TCPROV = tuple(
    f"{f}{os.sep}" for f in (Path(torch.__file__).parent, Path(__file__).parents[3])
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_DECORATOR = re.compile(r"_*(wrap|inner|decorat|call)")
_compiles: Counter[str] = Counter()


class _Frame(NamedTuple):
    file: str
    line: object
    function: str

    def __str__(self) -> str:
        return f"{os.path.normpath(self.file)}:{self.line}"

    @property
    def is_users(self) -> bool:
        is_library = "-packages" in self.file or self.file.startswith(_STANDARD_LIBRARY)
        return not is_library and not self.file.startswith((*_TORCH_AND_TCPROV, "<frozen"))


def identity_of(module: Any) -> dict[str, Any]:
    """Return the fields that name a graph in its records. Call this while the graph is compiled."""
    frames = [frame for node in module.graph.nodes for frame in _frames_of(node)]
    named = (frame for frame in frames if not _DECORATOR.match(frame.function))
    callers = (_Frame(f.filename, f.lineno, f.name) for f in reversed(traceback.extract_stack()))
    caller = next((frame for frame in callers if frame.is_users), None)
    start = next(named, None) or next(iter(frames), None) or _traced_function()
    # A graph of nothing but torch's own code, such as an optimizer's, is known by its caller.
    is_torchs = start.file.startswith(_TORCH_AND_TCPROV)
    source = str(caller if is_torchs and caller else start)
    return {
        "hash": _digest(f"{source} {[(node.name, node.op) for node in module.graph.nodes]}"),
        "name": re.sub(r"^(torch_dynamo_resume_in_)+(.*?)(_at_\d+)+$", r"\2", start.function),
        "source": source,
        "called_from": caller and str(caller),
    }


def _traced_function() -> _Frame:
    with suppress(AttributeError):
        code = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().f_code
        return _Frame(code.co_filename, code.co_firstlineno, code.co_name)
    return _Frame("unknown", 0, "unknown")


def make_unique(identity: dict[str, Any]) -> None:
    """Change the hash if this process has compiled the same code before. All ranks count alike."""
    _compiles[identity["hash"]] += 1
    identity["hash"] = _digest(f"{identity['hash']} {_compiles[identity['hash']]}")


def output_sources(module: Any) -> list[str | None]:
    """Return the file and line at which each output is computed."""
    outputs = tree_leaves(next(iter(reversed(module.graph.nodes))).args)
    stacks = (_frames_of(node) if isinstance(node, torch.fx.Node) else [] for node in outputs)
    return [str(frames[-1]) if frames else None for frames in stacks]


def _frames_of(node: Any) -> list[_Frame]:
    """Return the frames outside torch that led to a node, with the outermost first."""
    trace = node.meta.get("stack_trace") if node.op.startswith("call_") else None
    frames = (_Frame(*found) for found in _FRAME.findall(trace or ""))
    return [frame for frame in frames if not frame.file.startswith(_TORCH_AND_TCPROV)]


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()
