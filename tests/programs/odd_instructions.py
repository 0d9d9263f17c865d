"""Compile kernels whose inline assembly uses the rewritten instructions in unusual ways.

python odd_instructions.py launch        launches them, so that `tcprov verify` can judge
python odd_instructions.py CAPABILITY    only compiles them, and prints each one's PTX
"""

import json
import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

# Each form changes `t`, which starts as the first input. `p` is true for some of the values, and
# `low`, `high` and `wide` are spare registers.
FRAME = """{{
    .reg .pred p; .reg .b16 low, high; .reg .b32 t; .reg .b64 wide;
    mov.b32 t, $1; setp.lt.s32 p, $2, 0;
    {}
    mov.b32 $0, t;
}}"""
IN_HALVES = "mov.b32 {{low, high}}, t; {} mov.b32 t, {{low, high}};"
FORMS = (
    "@p neg.s32 t, t;",
    "@!p abs.s32 t, t;",
    "neg.s32 t, 5; @p abs.s32 t, -7; add.s32 t, t, $1;",
    "@p add.u16x2 t, $2, t;",
    "add.s16x2 t, t, t; @!p min.s16x2 t, t, $2;",
    "max.u16x2 t, /* t, t; */ $2, t; // neg.s32 t, t;",
    "@p bra SKIP; neg.s32 t, t; SKIP: abs.s32 t, t;",
    IN_HALVES.format("@p neg.s16 low, low; @!p abs.s16 high, low;"),
    IN_HALVES.format("@p min.s16 low, low, -3; max.u16 high, 0x100, high;"),
    IN_HALVES.format("abs.s16 low, -32768; @p max.s16 high,high,low;"),
    "mov.b64 wide, {$2, t}; @p abs.s64 wide, wide; mov.b64 {_, t}, wide;",
)
# tcprov leaves these alone. The first needs sm_120 and ptxas 13.3.
UNKNOWN_FORMS = ("add.s16x2.sat t, t, $2;", "min.relu.s16x2 t, t, $2; max.s16x2.relu t, t, $1;")


@triton.jit
def apply(first, second, out, PTX: tl.constexpr):
    n = tl.arange(0, 1024)
    inputs = [tl.load(first + n), tl.load(second + n)]
    tl.store(out + n, tl.inline_asm_elementwise(PTX, "=r,r,r", inputs, tl.int32, True, 1))


def ptx_of(form, capability):
    types = {"first": "*i32", "second": "*i32", "out": "*i32", "PTX": "constexpr"}
    source = triton.compiler.ASTSource(apply, types, {"PTX": FRAME.format(form)})
    return triton.compile(source, GPUTarget("cuda", capability, 32)).asm["ptx"]


def launch():
    import torch

    torch.manual_seed(0)
    first, second = torch.randint(-(2**31), 2**31, (2, 1024), dtype=torch.int32, device="cuda")
    first[:64], first[64:128], second[::5] = -(2**31), 0x8000, 0
    for form in FORMS:
        apply[(1,)](first, second, torch.empty_like(first), FRAME.format(form))


if __name__ == "__main__":
    if sys.argv[1] == "launch":
        launch()
    else:
        gpu = int(sys.argv[1])
        known, unknown = ({f: ptx_of(f, gpu) for f in forms} for forms in (FORMS, UNKNOWN_FORMS))
        print(json.dumps({"known": known, "unknown": unknown}))
