"""Launch the smoke test's kernels that show faults of ptxas, as a plain Triton program does.

It prints the names of those that gave wrong values.
"""

import runpy
from pathlib import Path

import torch

kernels = runpy.run_path(str(Path(__file__).parents[3] / "src/tcprov/probes/smoke_kernels.py"))
for name, right_value in kernels["RIGHT_VALUES"].items():
    out = torch.zeros(128, dtype=torch.int32, device="cuda")
    kernels[name][(1,)](out)
    if out.tolist() != list(map(right_value, range(128))):
        print(name)
