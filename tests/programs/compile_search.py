"""Compile some kernels of the search for sm_90, and print the PTX and cubin hash of each.

python compile_search.py SEEDS
"""

import hashlib
import json
import runpy
import sys
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget

sys.path.append(str(Path(__file__).parents[1] / "gpu/search"))
import kernel_families


def compiled(kernel):
    path = Path(f"{kernel.name}.py")
    if not path.exists():  # a cubin holds the time of its source file
        path.write_text(kernel.source)
    pointer = "*" + kernel.type.replace("uint", "u").replace("int", "i")
    source = triton.compiler.ASTSource(
        runpy.run_path(str(path))[kernel.name],
        {"A": pointer, "B": pointer, "Out": pointer, "N": "constexpr"},
        {"N": kernel.block},
        {(number,): [["tt.divisibility", 16]] for number in range(3)},
    )
    asm = triton.compile(source, GPUTarget("cuda", 90, 32)).asm
    return {"ptx": asm["ptx"], "cubin": hashlib.sha256(asm["cubin"]).hexdigest()}


if __name__ == "__main__":
    seeds, families = range(int(sys.argv[1])), kernel_families.FAMILIES
    kernels = [kernel_families.generate(family, seed) for family in families for seed in seeds]
    print(json.dumps({kernel.name: compiled(kernel) for kernel in kernels}))
