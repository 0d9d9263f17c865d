"""Launch a kernel that ptxas miscompiles on rank 1 alone, inside a compiled function."""

import os

import torch

from tcprov.probes import smoke_kernels


@torch.compile
def work(x):
    y = x * 2 + 1
    torch._dynamo.graph_break()
    if os.environ["RANK"] == "1":
        torch.compiler.disable(smoke_kernels.packed_add[(1,)], recursive=False)(y)
    return y


work(torch.zeros(128, dtype=torch.int32, device="cuda"))
