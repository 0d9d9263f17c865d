"""Compile the smoke kernels for one GPU and, if it is here, run them and check their values."""

from __future__ import annotations

import functools
import glob
import os
import re
from pathlib import Path
from typing import Any

import probe_io
import triton_releases

request = probe_io.request
TYPES = {
    "add": ["*fp32", "*fp32", "*fp32"],
    "softmax": ["*fp32", "*fp32"],
    "dot": ["*fp16", "*fp16", "*fp32"],
    "packed_add": ["*i32"],
}
WARPS = {"packed_add": 1}


def example(name: str) -> tuple[list[Any], Any]:
    """Inputs and the right output, worked out on the CPU so that none of torch's kernels load."""
    import torch

    torch.manual_seed(0)
    x, y = torch.randn(2, 4096)
    if name == "add":
        return [x, y], (x + y)[:1024]
    if name == "softmax":
        return [x], x[:1024].softmax(0)
    if name == "dot":
        x, y = x.view(64, 64).half(), y.view(64, 64).half()
        return [x, y], x.float() @ y.float()
    n = torch.arange(256, dtype=torch.int32)
    return [], torch.where(n % 16 >= 8, (n * 9 + 1) % 1000, n) * (n % 2 == 0)


def launch(name: str, kernel: Any) -> dict[str, Any]:
    import torch

    torch.cuda.set_device(request["device"])
    inputs, expected = example(name)
    out = torch.zeros_like(expected).cuda()
    kernel[(1,)](*(tensor.cuda() for tensor in inputs), out, num_warps=WARPS.get(name, 4))
    tolerance = 1e-2 if name == "dot" else 1e-5
    close = torch.isclose(out.cpu().float(), expected.float(), rtol=1e-4, atol=tolerance)
    return {"wrong": int((~close).sum())}


def attempt(name: str) -> dict[str, Any]:
    import smoke_kernels

    kernel = getattr(smoke_kernels, name)
    if request["device"] is not None:
        return launch(name, kernel)
    triton_releases.compile_for(kernel, TYPES[name], request["gpu"], WARPS.get(name, 4))
    stem = f"{glob.escape(os.environ['TRITON_CACHE_DIR'])}/*/{name}"
    if not any(map(os.path.getsize, glob.glob(stem + ".cubin"))):
        raise RuntimeError("ptxas failed to write a cubin")
    ptx = "".join(Path(path).read_text() for path in glob.glob(stem + ".ptx"))
    header = re.search(r"\.version (\d+\.\d+)\s+\.target (\w+)", ptx)
    return {"ptx": header and header.groups()}


def main() -> None:
    if request["stand_in"]:
        variable, version = request["stand_in"]
        os.environ[variable] = triton_releases.stand_in_ptxas(version)
    for name in request["kernels"]:
        if not probe_io.step(name, functools.partial(attempt, name)):
            return
        if name == request["kernels"][0]:
            probe_io.emit("used", path=triton_releases.resolved_ptxas_or_none(request["gpu"]))


probe_io.run(main)
