"""Refuse a check that would not fit in the host's memory.

A GPU's allocator raises an error when it is full. Linux kills the program instead.
"""

from __future__ import annotations

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from .nodes import all_nodes, example_tensors

_SPARE = 0.8  # the share of the free memory that a check may use
# On the CPU a check holds the saved inputs, one copy of them, and up to three sets of gradients.
_COPIES_ON_CPU = 5
_OUTPUT_COPIES = 8  # three sets of outputs, their gradients, and what comparing them takes


def refuse_if_too_large(module: Any, input_bytes: int) -> None:
    """Raise MemoryError if the check would need more of the host's memory than is free."""
    calls = [node for node in all_nodes(module) if node.op.startswith("call_")]
    sizes = {
        node: sum(map(_bytes_in, filter(_is_new_on_cpu, example_tensors(node)))) for node in calls
    }
    is_on_cpu = sum(map(bool, sizes.values())) > len(calls) / 4
    needed = input_bytes * (_COPIES_ON_CPU if is_on_cpu else 1)
    outputs = next(iter(reversed(module.graph.nodes))).all_input_nodes
    needed += _OUTPUT_COPIES * sum(sizes.get(node, 0) for node in outputs)
    if any(tensor.requires_grad for node in calls for tensor in example_tensors(node)):
        needed += 2 * sum(sizes.values())  # the program and the check both keep their activations
    else:
        needed += 3 * max(sizes.values(), default=0)  # two operands and a result
    if needed > _SPARE * free_bytes():
        raise MemoryError


def _is_new_on_cpu(fake: Any) -> bool:
    return bool(fake.device.type == "cpu" and not fake._is_view())


def _bytes_in(fake: Any) -> int:
    """Return a fake tensor's size at the first call. A size that depends on data counts as 1."""
    sizes = (size if isinstance(size, int) else size.node.hint or 1 for size in fake.shape)
    return int(math.prod(sizes) * fake.element_size())


def free_bytes() -> float:
    """Return the memory that the machine has left, or its cgroup if that has less."""
    amounts = [math.inf]
    with suppress(OSError, LookupError):
        amounts.append(1024 * _number_after("MemAvailable:", Path("/proc/meminfo")))
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                own = Path("/sys/fs/cgroup", controllers, path.lstrip("/"))
                amounts += map(_left_in_cgroup, [own, *own.parents])
    return min(amounts)


def _left_in_cgroup(folder: Path) -> float:
    """Read a cgroup of version 2, or else of version 1. Cached files do not count as used."""
    for limit, used in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
        with suppress(OSError, LookupError, ValueError):  # the limit may be the word "max"
            return int((folder / limit).read_text()) - _number_after(used, folder / "memory.stat")
    return math.inf


def _number_after(name: str, file: Path) -> int:
    return int(re.findall(rf"(?m)^{name}\s+(\d+)", file.read_text())[0])
