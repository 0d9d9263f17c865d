"""Time one backend on one piece of work, or a large matmul with TF32 on and off."""

from __future__ import annotations

import os
import statistics
import time
from typing import Any, Callable

import probe_io

request = probe_io.request
SAMPLES = 15
SAMPLE_SECONDS = 0.02


def device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def timed(call: Callable[[], object], repeats: int) -> tuple[float, float]:
    """Return the seconds for each call until it returns, and until the GPU has finished too."""
    import torch

    synchronize = torch.cuda.synchronize if device() == "cuda" else int
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    launched = time.perf_counter()
    synchronize()
    return (launched - start) / repeats, (time.perf_counter() - start) / repeats


def gpu_seconds(call: Callable[[], object], launch: float) -> float:
    """Return the GPU's own time. It is held up while the call is queued, so it never idles."""
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(int((2 * launch + 1e-3) * 2e9))
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end) / 1e3)


def measure(call: Callable[[], object]) -> dict[str, Any]:
    timed(call, 3)
    # The calls must be too few to fill the launch queue, or GPU time would count as launch time.
    repeats = max(1, min(10, int(SAMPLE_SECONDS / timed(call, 2)[1])))
    launches, totals = zip(*(timed(call, repeats) for _ in range(SAMPLES)))
    low, median, high = statistics.quantiles(totals, n=4)
    launch = statistics.median(launches)
    times: dict[str, Any] = {"median_ms": median * 1e3, "spread_ms": (high - low) * 1e3}
    if device() == "cuda":
        on_gpu = statistics.median(gpu_seconds(call, launch) for _ in range(SAMPLES))
        times.update(launch_ms=launch * 1e3, gpu_ms=on_gpu * 1e3)
    return times


def tensors(value: Any) -> list[Any]:
    import torch

    leaves = torch.utils._pytree.tree_flatten(value)[0]
    numbers = (leaf for leaf in leaves if isinstance(leaf, (torch.Tensor, float, int)))
    return [torch.as_tensor(leaf).detach().to("cpu", torch.float64, copy=True) for leaf in numbers]


def relative_error(results: list[Any], expected: list[Any]) -> float:
    pairs = [(a, b) for a, b in zip(results, expected) if b.numel()]
    errors = [
        (a - b).nan_to_num().abs().max() / (b.nan_to_num().abs().max() + 1e-30) for a, b in pairs
    ]
    has_new_nan = any((a.isnan() != b.isnan()).any() for a, b in pairs)
    return 1.0 if has_new_nan else float(max(errors, default=0))


def time_work() -> dict[str, Any]:
    import torch
    import workloads

    backend = request["backend"]
    if device() == "cpu" and backend in ("cudagraphs", "reduce-overhead"):
        return {"skipped": "needs a GPU"}
    os.chdir(request["folder"])
    try:
        function, arguments = workloads.make(request["work"], device())
    except workloads.NoSuchFunction:
        return {"lacks_function": True}
    torch.set_grad_enabled(":" in request["work"])

    def seeded(work: Any) -> list[Any]:
        torch.manual_seed(0)
        return tensors(work(*arguments))

    expected, compiled, compile_seconds = seeded(function), function, 0.0
    if backend != "eager":
        import torch._inductor.config

        # Inductor then draws the same random numbers as eager mode.
        torch._inductor.config.fallback_random = True
        how = {"mode": backend} if backend == "reduce-overhead" else {"backend": backend}
        compiled = torch.compile(function, **how)
        # CUDA graphs warm up, then record, and only then replay.
        compile_seconds = 3 * timed(lambda: compiled(*arguments), 3)[1]
    error = relative_error(seeded(compiled), expected)
    times = measure(lambda: compiled(*arguments))
    return {**times, "compile_s": compile_seconds, "relative_error": error}


def time_tf32() -> dict[str, Any]:
    import torch

    if device() == "cpu" or torch.cuda.get_device_capability() < (8, 0):
        return {"skipped": "needs a GPU from Ampere on"}
    x, y = torch.randn(2, 4096, 4096, device="cuda")
    exact = tensors(x.double() @ y.double())
    torch.backends.cuda.matmul.allow_tf32 = request["backend"] == "tf32 on"
    return {**measure(lambda: x @ y), "relative_error": relative_error(tensors(x @ y), exact)}


def describe() -> dict[str, Any]:
    import torch

    name = torch.cuda.get_device_name() if device() == "cuda" else "CPU"
    return {"device": name, "torch": torch.__version__}


def main() -> None:
    if probe_io.step("setup", describe):
        probe_io.step("timing", time_tf32 if request["work"] == "tf32" else time_work)


probe_io.run(main)
