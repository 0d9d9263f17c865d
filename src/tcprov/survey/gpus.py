"""The driver and the visible GPUs, from libcuda in a child.

Search order: the dynamic loader's own choice, TRITON_LIBCUDA_PATH, LD_LIBRARY_PATH, then the
folders that WSL, containers and distributions use.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tcprov.process.children import Runner

from .facts import Driver, Gpu

SONAME = "libcuda.so.1"
STUB_LIBRARY = 34
_USUAL_FOLDERS = (
    "/usr/lib/wsl/lib",
    "/usr/local/nvidia/lib64",
    "/usr/local/nvidia/lib",
    "/.singularity.d/libs",
    "/run/opengl-driver/lib",
    "/usr/lib64-nvidia",
    "/usr/lib/{machine}-linux-gnu",
    "/usr/lib/{machine}-linux-gnu/nvidia/current",
    "/usr/lib/{machine}-linux-gnu/nvidia",
    "/usr/lib/{machine}-linux-gnu/tegra",
    "/usr/lib64",
    "/usr/lib",
)


def _library_paths(environ: Mapping[str, str]) -> tuple[str, ...]:
    named = [environ.get("TRITON_LIBCUDA_PATH", ""), *environ.get("LD_LIBRARY_PATH", "").split(":")]
    usual = [folder.format(machine=os.uname().machine) for folder in _USUAL_FOLDERS]
    folders = [folder for folder in named + usual if os.path.isabs(folder)]
    return tuple(dict.fromkeys(os.path.join(folder, SONAME) for folder in folders))


def _ask(runner: Runner, library: str) -> Driver:
    result = runner.probe("list_gpus", {"library": library}, flags=["-S"]).result()
    answer = result.event("driver")
    if answer is None:
        return Driver(failure=result.ending, timed_out=result.stopped == "timeout")
    if "error" in answer:
        return Driver()
    if answer["status"] == STUB_LIBRARY:
        return Driver(loader_fault=f"a stub ({answer['path']}) is found in its place")
    version = answer["version"]
    cuda = (version // 1000, version % 1000 // 10) if version else None
    gpus = tuple(Gpu(*gpu) for gpu in answer["gpus"])
    return Driver(cuda, gpus, answer["path"], answer["status"])


def find_driver(runner: Runner) -> Driver:
    paths = _library_paths(runner.environ)
    first = driver = _ask(runner, SONAME)
    if not first.library and not first.failure:
        answers = (_ask(runner, path) for path in paths if os.path.exists(path))
        real = next((answer for answer in answers if answer.library), None)
        if real:
            fault = first.loader_fault or "its folder is not on the dynamic loader's path"
            driver = replace(real, loader_fault=fault)
    return replace(driver, searched=paths)


def to_serve(driver: Driver, archs: Sequence[int]) -> tuple[Gpu, ...]:
    """One GPU of each compute capability. A visible one that matches --arch stands for it."""
    visible: dict[int, Gpu] = {}
    for gpu in driver.gpus:
        visible.setdefault(gpu.capability, gpu)
    return tuple(visible.get(capability, Gpu(capability)) for capability in archs or visible)
