"""Launch the kernels of some seeds. `tcprov verify` is the judge, and names each by its seed.

tcprov verify -- python launch_kernels.py FIRST COUNT [FAMILY...]
python launch_kernels.py FIRST COUNT [FAMILY...] --print
"""

import argparse
import runpy
import tempfile
from pathlib import Path

from kernel_families import FAMILIES, SIZE, generate


def launch(kernel, seed, folder):
    import torch
    from inputs import random_tensor

    path = Path(folder, f"{kernel.name}.py")  # Triton reads a kernel's source from its file
    path.write_text(kernel.source)
    function = runpy.run_path(str(path))[kernel.name]
    torch.manual_seed(seed)
    a, b = (random_tensor((SIZE,), kernel.type, "cuda") for _ in range(2))
    function[(SIZE // kernel.block,)](a, b, a.clone(), kernel.block)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int, help="the number of seeds in each family")
    parser.add_argument("families", nargs="*", default=FAMILIES, help=", ".join(FAMILIES))
    parser.add_argument("--print", action="store_true", help="only print the kernels")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(chosen.first, chosen.first + chosen.count):
            for family in chosen.families:
                kernel = generate(family, seed)
                if chosen.print:
                    print(kernel.source)
                else:
                    launch(kernel, seed, folder)


if __name__ == "__main__":
    main()
