"""Refuse the kernels that cannot safely run on copies of their arguments."""

from __future__ import annotations

import re

from ..skipping import Skip
from .kernel import Kernel, Launch

_STRING = r'"((?:[^"\\]|\\.)*)"'
_INLINE_ASSEMBLY = re.compile(rf"\bttg?\.\w*inline_asm {_STRING}")
_ESCAPE = re.compile(r"\\[0-9A-Fa-f]{2}")  # MLIR writes a line end in a string as \0A
_MEMORY_INSTRUCTION = re.compile(
    r"\b(ldu?|st|atom|red|cp|multimem|prefetchu?|discard|applypriority|tensormap|mbarrier"
    r"|tex|tld4|su(ld|st|red)|wmma\.(load|store))\s*\.|\bcall\b"
)
_EXTERNAL_CALL = re.compile(rf"\btt\.extern_\w+ .*\bsymbol = {_STRING}")
_MATH_LIBRARY = "__nv_"  # the functions of NVIDIA's libdevice only compute


def refuse_unsafe(kernel: Kernel, launch: Launch) -> None:
    """Raise Skip if the kernel could reach memory other than the copies, or hang on them."""
    ir, metadata = kernel.ir, kernel.metadata
    if not ir or not kernel.ptx:
        raise Skip("Triton's cache does not hold its TTIR and PTX")
    if "tt.int_to_ptr" in ir or "!tt.ptr<!tt.ptr" in ir:
        raise Skip("it makes pointers from numbers, which may lead outside the copies")
    if any(not symbol.startswith(_MATH_LIBRARY) for symbol in _EXTERNAL_CALL.findall(ir)):
        raise Skip("it calls an external function, which may reach memory outside the copies")
    if any(_MEMORY_INSTRUCTION.search(_ESCAPE.sub(" ", s)) for s in _INLINE_ASSEMBLY.findall(ir)):
        raise Skip("its inline assembly touches memory")
    if _takes_descriptor(kernel, launch):
        raise Skip("it takes a tensor descriptor from the host, which points at the real tensor")
    if metadata.get("launch_cooperative_grid"):
        raise Skip("it is a cooperative launch")
    if _may_wait_for_others(kernel):
        raise Skip("it may wait for another stream or GPU, which would never write to the copies")
    if metadata.get("instrumentation_mode") or metadata.get("profile_scratch_size"):
        raise Skip("a profiler or sanitiser has instrumented it")


def _may_wait_for_others(kernel: Kernel) -> bool:
    ir = kernel.ir
    reads_afresh = re.search(r"isVolatile = true|cacheModifier = cv|tt\.atomic_.*\bsys,", ir)
    # A kernel that also releases a lock or sets a flag is taken to wait only for its own threads.
    only_polls = "tt.atomic_" in ir and "tt.atomic_rmw exch" not in ir
    return "tt.atomic_poll" in ir or ("scf.while" in ir and bool(reads_afresh or only_polls))


def _takes_descriptor(kernel: Kernel, launch: Launch) -> bool:
    is_argument = re.search(r"tensordesc|nvTmaDesc", repr(launch.types)) or re.search(
        r"tt\.func public .*(tensordesc|nv_tma_desc)", kernel.ir
    )
    # Triton 3.3 also takes a descriptor that the host has copied into a tensor.
    is_in_tensor = "reinterpret_tensor_descriptor" in kernel.ir and "map_create" not in kernel.ir
    return bool(is_argument or is_in_tensor)
