"""Detect the driver and the visible GPUs, by loading libcuda in a child process.

The search order is the dynamic loader's own choice, TRITON_LIBCUDA_PATH, LD_LIBRARY_PATH, the
folders that WSL, containers and distributions use, and then all that ldconfig lists.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tcprov.process.children import Runner
from tcprov.system import native

from .facts import Driver, Gpu

SONAME = native.DRIVER_LIBRARY
STUB_LIBRARY, NO_DEVICE = 34, 100
_ERRORS = {
    803: "the kernel's driver and libcuda are of different versions",
    804: "the forward-compatibility libcuda does not support this GPU",
    802: "the NVSwitch fabric is not up",
}


def _library_paths(environ: Mapping[str, str]) -> tuple[str, ...]:
    folders = filter(os.path.isabs, native.driver_folders(environ))
    return tuple(dict.fromkeys(os.path.join(folder, SONAME) for folder in folders))


def ask(runner: Runner, library: str, env: Mapping[str, str | None] | None = None) -> Driver:
    result = runner.probe("list_gpus", {"library": library}, env, flags=["-S"]).result()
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


def does_not_start(driver: Driver) -> bool:
    return bool(driver.failure) or driver.status not in (0, NO_DEVICE)


def why_it_fails(driver: Driver) -> str:
    if driver.failure:
        return f"asking it {driver.failure}"
    return f"error {driver.status}: {_ERRORS.get(driver.status, 'see `nvidia-smi`')}"


def find_driver(runner: Runner) -> Driver:
    paths = _library_paths(runner.environ)
    first = ask(runner, SONAME)
    if first.timed_out or (first.library and not does_not_start(first)):
        return replace(first, searched=paths)
    listing = runner.run(*native.LIBRARY_LISTER).output if native.LIBRARY_LISTER else ""
    listed = re.findall(rf"=> (/.*/{SONAME})$", listing, re.M)
    others = {
        os.path.realpath(path): path for path in reversed([*paths, *listed]) if os.path.exists(path)
    }
    others.pop(first.library or "", None)
    fault = first.loader_fault or "its folder is not on the dynamic loader's path"
    if does_not_start(first):
        fault = (
            f"{first.library or 'another'} comes first, and does not start ({why_it_fails(first)})"
        )
    best = first
    for path in reversed(others.values()):
        other = ask(runner, path)
        if other.library and not does_not_start(other):
            return replace(other, loader_fault=fault, searched=paths)
        if other.library and not does_not_start(best):
            best = other  # the user must hear of a driver that is there but does not start
    return replace(best, searched=paths)


def to_serve(driver: Driver, archs: Sequence[int]) -> tuple[Gpu, ...]:
    """Return one GPU of each compute capability: a visible one if there is one that matches."""
    visible: dict[int, Gpu] = {}
    for gpu in driver.gpus:
        visible.setdefault(gpu.capability, gpu)
    return tuple(visible.get(capability, Gpu(capability)) for capability in archs or visible)


def lasting_name(library: str) -> str:
    """Return the library's path without its version, which survives updates and suits all nodes."""
    plain = os.path.join(os.path.dirname(library), SONAME)
    return plain if os.path.exists(plain) and os.path.samefile(plain, library) else library
