"""Say what torch was built for; or, on each device, compare a backend with eager."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import types
from typing import Any

import probe_io

request = probe_io.request
_USE_TRITON = (
    *("utils._triton", "_inductor.codegen.triton", "_inductor.triton_heuristics"),
    *("_inductor.runtime.triton_heuristics", "_inductor.runtime.triton_helpers"),
)


def build() -> dict[str, Any]:
    import torch

    # torch.cuda.get_arch_list() is empty wherever there is no GPU.
    flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    cuda = str(getattr(getattr(torch, "version", None), "cuda", ""))
    numbers = [int(part) for part in cuda.split(".") if part.isdecimal()]
    return {"archs": (flags or "").split(), "refusal": refusal(), "cuda": numbers}


def refusal() -> str | None:
    """What torch.compile says of a Python that is newer than it."""
    import torch

    try:
        # From 2.2 the check comes first, so with no model the slow import of Dynamo is spared.
        torch.compile(model if torch.__version__ < "2.2" else None, backend="eager")
    except Exception as error:
        return str(error) if isinstance(error, RuntimeError) and "Python" in str(error) else None
    return None


def model(x: Any) -> Any:
    return (x * 2 + 1).softmax(-1)


def forward_and_backward(function: Any, device: str) -> list[Any]:
    import torch

    torch.manual_seed(0)
    x, weights = torch.randn(2, 8, 64).to(device)
    y = function(x.requires_grad_())
    y.backward(weights)
    return [y.detach().cpu(), x.grad.cpu()]


def eager(device: str) -> None:
    forward_and_backward(model, device)


def compiled(device: str, gpu: int | None) -> dict[str, Any]:
    import torch
    import torch._dynamo

    torch._dynamo.reset()
    backend = request["backend"]
    if os.environ.get("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS") == "0":
        config: Any = importlib.import_module("torch._inductor.config")
        if hasattr(config, "cpp_cache_precompile_headers"):
            config.cpp_cache_precompile_headers = False  # as the guard does, for an older torch
    function = torch.compile(model, backend=backend, fullgraph=True)
    # CUDA graphs warm up, then record, and only then replay.
    for _ in range(3 if backend == "cudagraphs" else 1):
        results = forward_and_backward(function, device)
    pairs = zip(results, forward_and_backward(model, device))
    wrong = sum(int((~torch.isclose(a, b, rtol=1e-3, atol=1e-5)).sum()) for a, b in pairs)
    if backend == "inductor" and not torch._inductor.metrics.generated_kernel_count:
        raise RuntimeError("Inductor generated no kernel")
    return {"gpu": gpu, "wrong": wrong}


def ask_inductor() -> None:
    """With no GPU: all that Inductor takes from Triton before it needs one."""
    import torch._inductor.compile_fx

    for name in _USE_TRITON:
        if os.path.exists(f"{os.path.dirname(torch.__file__)}/{name.replace('.', '/')}.py"):
            importlib.import_module(f"torch.{name}")
    utilities = vars(sys.modules.get("torch.utils._triton", torch))
    if "triton_hash_with_backend" in utilities:
        utilities["triton_backend"] = lambda: types.SimpleNamespace(hash=str)
        utilities["triton_hash_with_backend"]()


def main() -> None:
    if request["backend"] is None:
        probe_io.step("build", build)
        return
    if request["only_asks"]:
        probe_io.step("inductor", ask_inductor)
        return
    for device, gpu in request["devices"]:
        if not probe_io.step("eager", functools.partial(eager, device)):
            return
        is_compiled = request["backend"] != "eager"
        if is_compiled and not probe_io.step("compile", functools.partial(compiled, device, gpu)):
            return


probe_io.run(main)
