"""Compile seeded slicing functions, and print those whose result differs from eager's.

    python slicing.py FIRST COUNT [--files]

The functions only copy values or add once, so they must equal eager exactly. Their index
arithmetic is the kind that LLVM packs into the adds that ptxas miscompiles.
"""

import json
import random
import re
import sys

import torch
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.utils import run_and_get_code

DTYPES = ("uint8", "int8", "int16", "float16", "bfloat16", "float32")
# Each of these is wrong with some Triton and ptxas: family, step, rows, width, stop, dtype.
KNOWN = (
    ("weave", 7, 8192, 32, 32, "uint8"),
    ("weave", 3, 1024, 96, 92, "float16"),
    ("add", 3, 4096, 16, 8, "bfloat16"),
)


def case(number):
    if number < len(KNOWN):
        return KNOWN[number]
    choose = random.Random(number)
    width = choose.choice((16, 24, 32, 48, 64, 96, 128))
    stop = choose.choice((width, width - 4, width // 2))
    step, rows = choose.randint(3, 7), choose.choice((1024, 4096, 8192))
    return ("weave", "add")[number % 2], step, rows, width, stop, choose.choice(DTYPES)


def function_of(family, step, stop):
    def weave(x):
        y = x[0].clone()
        for i in range(1, step):
            y[..., i:stop:step] = x[i, ..., i:stop:step]
        return y

    def add(x):
        y = x[0].clone()
        y[..., 1:stop:step] += x[1, ..., 1:stop:step]
        y[..., 2:stop:step] = x[1, ..., 2:stop:step]
        return y

    return weave if family == "weave" else add


def files_if_wrong(number):
    """Return the source files of the function's kernels if its result is wrong, or else None."""
    family, step, rows, width, stop, dtype = case(number)
    torch.manual_seed(number)
    x = torch.randint(0, 60, (step, rows, width), device="cuda").to(getattr(torch, dtype))
    function = function_of(family, step, stop)
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=False)
    if "--files" not in sys.argv:
        return None if torch.equal(compiled(x), function(x)) else []
    y, [code] = run_and_get_code(compiled, x)  # this bypasses Inductor's cache of graphs
    return None if torch.equal(y, function(x)) else re.findall(r"# kernel path: (.*)", code)


def main(first, count):
    # Until its workers are ready, Inductor compiles in this process.
    AsyncCompile.wait_pool_ready()
    files = {number: files_if_wrong(number) for number in range(first, first + count)}
    files = {number: paths for number, paths in files.items() if paths is not None}
    kernels = torch._inductor.metrics.generated_kernel_count
    uses_workers = AsyncCompile.use_process_pool()
    wrong = {"wrong": list(map(case, files)), "files": list(files.values())}
    print(json.dumps({**wrong, "kernels": kernels, "uses_workers": uses_workers}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]))
