"""Describe a compiled kernel and one launch of it, whichever launcher the program uses."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Callable, Mapping, Sequence

from ....activation.patches.triton_backend import ORIGINAL_PTX

# A Runner launches one assembly of a kernel with the given arguments, on the program's grid.
Runner = Callable[[Sequence[Any]], None]


@dataclass(frozen=True)
class Kernel:
    hash: str
    metadata: Mapping[str, Any]
    ir: str  # its TTIR, or for a Gluon kernel its TTGIR
    ptx: str  # the PTX that ptxas was given

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def original_ptx(self) -> str:
        """The PTX as Triton wrote it, before any rewrite of tcprov's."""
        return str(self.metadata.get(ORIGINAL_PTX, self.ptx))

    @property
    def capability(self) -> int:
        """The compute capability that the PTX was written for."""
        return int(re.findall(r"(?m)^\.target sm_(\d+)", self.ptx)[0])

    @property
    def source(self) -> str | None:
        """The file and line at which the kernel is defined."""
        place = re.search(r'^#loc\d* = loc\("([^"]+)":(\d+)', self.ir, re.M)
        return f"{place[1]}:{place[2]}" if place else None

    @property
    def has_atomics(self) -> bool:
        return bool(re.search(r"\btt\.(atomic_|descriptor_reduce)", self.ir))


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, int, int]
    stream: int
    arguments: Sequence[Any]
    types: Sequence[Any]  # Triton's type of each argument, such as "*fp16"; a tuple's is a tuple
    run: Runner  # launches the program's own assembly
    load: Callable[[str], Runner]  # loads another assembly from a cubin file
