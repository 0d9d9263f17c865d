"""The table of the faults of ptxas that tcprov works around.

The patch of Triton, the cache keys, the smoke test and `doctor` all read this table.
"""

from __future__ import annotations

from typing import Callable, NamedTuple

from . import ptx


class Workaround(NamedTuple):
    name: str
    summary: str  # what goes wrong, as `doctor -v` shows it
    first_gpu: int  # the lowest compute capability that has the fault
    rewrite: Callable[[str], str]
    revision: int  # it goes into cache keys, so raise it whenever the rewrite's output changes
    kernels: tuple[str, ...]  # those in probes/smoke_kernels.py that show the fault
    source: str


# The rewrites run in this order. That of `abs` writes a `max`, which the last one must see.
WORKAROUNDS = (
    Workaround(
        name="packed-add",
        summary="two 16-bit additions in one instruction can give a wrong sum",
        first_gpu=90,
        rewrite=ptx.split_packed_adds,
        revision=1,
        kernels=("packed_add", "packed_add_pair"),
        source="triton-lang/triton#11581",
    ),
    Workaround(
        name="dropped-negation",
        summary="an integer loses its minus sign in a chain of minima or maxima",
        first_gpu=90,
        rewrite=ptx.hide_negations,
        revision=1,
        kernels=("dropped_negation",),
        source="found by tcprov's search; probably pytorch/pytorch#190973",
    ),
    Workaround(
        name="lowest-int16",
        summary="the negation or abs of -32768 does not wrap around in 16 bits",
        first_gpu=90,
        rewrite=ptx.hide_negations,
        revision=1,
        kernels=("lowest_int16",),
        source="found by tcprov's search; also m057 in SemiAnalysisAI/FuzzX",
    ),
    Workaround(
        name="lowest-int64",
        summary="the abs of the lowest 64-bit integer is taken for positive in a comparison",
        first_gpu=90,
        rewrite=ptx.hide_64_bit_abs,
        revision=1,
        kernels=("lowest_int64",),
        source="found by tcprov's search",
    ),
    Workaround(
        name="fused-comparison",
        summary="comparing the result of a 16-bit minimum or maximum can give the wrong answer",
        first_gpu=90,
        rewrite=ptx.hide_minima_and_maxima,
        revision=1,
        kernels=("fused_comparison",),
        source="found by tcprov's search",
    ),
)
FIRST_GPU = min(workaround.first_gpu for workaround in WORKAROUNDS)
KERNELS = tuple(kernel for workaround in WORKAROUNDS for kernel in workaround.kernels)
# This text stands for the whole table in cache keys and in the files that torch saves.
TAG = " ".join(f"{workaround.name}.{workaround.revision}" for workaround in WORKAROUNDS)


def for_gpu(capability: int) -> list[Workaround]:
    return [workaround for workaround in WORKAROUNDS if capability >= workaround.first_gpu]


def rewrite(source: str, capability: int) -> str:
    """Return the PTX with every workaround that this GPU needs."""
    for workaround in for_gpu(capability):
        source = workaround.rewrite(source)
    return source
