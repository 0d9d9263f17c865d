"""Run the kernels of `new_gpu_kernels`, and print each one's error against torch as JSON.

With the argument `time`, print the milliseconds that the warp-specialised matmul takes instead.
"""

import json
import sys
from pathlib import Path

import torch
import triton

sys.path.append(str(Path(__file__).parents[2] / "programs"))
import new_gpu_kernels as kernels

triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
torch.manual_seed(0)


def fp8(scale=None):
    a, b = torch.randn(2, 128, 128, device="cuda").to(torch.float8_e4m3fn)
    out = torch.empty(128, 128, device="cuda")
    if scale is None:
        kernels.fp8[(1,)](a, b, out)
        return out, a.float() @ b.float()
    scales = torch.full((128, 4), 127 + scale, dtype=torch.uint8, device="cuda")
    kernels.scaled[(1,)](a, scales, b, scales, out, "e4m3", 128, 4)
    return out, a.float() @ b.float() * 4**scale


def warp_specialised(size=1024):
    a, b, out = torch.randn(3, size, size, device="cuda").half()

    def launch():
        kernels.warp_specialised[size // 128, size // 256](a, b, out, size)

    launch()
    return out, a.float() @ b.float().T, launch


def error(run):
    try:
        found, expected = run()[:2]
    except Exception as failure:
        return str(failure)
    return ((found - expected).abs().max() / expected.abs().max()).item()


if sys.argv[1:]:
    print(triton.testing.do_bench(warp_specialised(8192)[2], rep=500, return_mode="median"))
else:
    runs = {"fp8": fp8, "mxfp8": lambda: fp8(1), "warp-specialised": warp_specialised}
    print("\n" + json.dumps({name: error(run) for name, run in runs.items()}))
