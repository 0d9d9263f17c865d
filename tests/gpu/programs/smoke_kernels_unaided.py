"""Launch the smoke test's kernels with packed adds as a plain Triton program does.

It prints the number of wrong values that each gave.
"""

import runpy
from pathlib import Path

import torch

kernels = runpy.run_path(str(Path(__file__).parents[3] / "src/tcprov/probes/smoke_kernels.py"))
n = torch.arange(128, dtype=torch.int32)
for name, expected in {
    "packed_add": n + 254,
    "packed_add_pair": 3 * n + 254 + (n + 255) * 65536,
}.items():
    out = torch.zeros_like(n, device="cuda")
    kernels[name][(1,)](out)
    print((out.cpu() != expected).sum().item())
