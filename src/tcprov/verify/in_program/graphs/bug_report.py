"""Save what torch's maintainers need to study a graph, and none of its inputs' values."""

from __future__ import annotations

import platform
import sys
from typing import Any, Sequence

import torch

from .. import records
from .graph import Graph


def save(graph: Graph, tensors: Sequence[Any], names: Sequence[str]) -> str | None:
    """Write the graph's files, and return their folder, or None if they cannot be written."""
    devices = {tensor.device for tensor in tensors}
    facts = {
        "source": graph.identity["source"],
        "torch": torch.__version__,
        "Triton": getattr(sys.modules.get("triton"), "__version__", None),
        "Python": platform.python_version(),
        "CPU": torch.backends.cpu.get_cpu_capability(),
        "GPU": [torch.cuda.get_device_name(device) for device in devices if device.type == "cuda"],
        "options": graph.patches,
        "grad mode": torch.is_grad_enabled(),
        "autocast": {
            kind: torch.get_autocast_dtype(kind)
            for kind in ("cpu", "cuda")
            if torch.is_autocast_enabled(kind)
        },
        "inputs": "".join(f"\n  {name}: {_without_values(t)}" for name, t in zip(names, tensors)),
    }
    files = {
        "graph.py": graph.module.print_readable(print_output=False),
        "details.txt": "".join(f"{name}: {value}\n" for name, value in facts.items()),
    }
    return records.save_files(graph.identity["name"], graph.identity["hash"], files)


def _without_values(tensor: Any) -> str:
    layout = f"shape {tuple(tensor.shape)}, strides {tensor.stride()}"
    kind = f"{type(tensor).__name__} of {tensor.dtype} on {tensor.device}"
    return f"{kind}, {layout}, requires_grad={tensor.requires_grad}"
