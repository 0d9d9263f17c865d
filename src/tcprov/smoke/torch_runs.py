"""Run the probes that import torch. That takes seconds, so each is started early and read late."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tcprov.detect.facts import Gpu, Machine
from tcprov.log import announce
from tcprov.process.children import Child, Runner
from tcprov.report import Backend
from tcprov.versions import Version

from .failure import Failure, first_failure, wrong_values

JIT_SECONDS = 3600
_JETSONS = (53, 62, 72, 87, 101)
_CPU = (("cpu", None),)


@dataclass(frozen=True)
class TorchBuild:
    archs: tuple[str, ...] = ()
    refusal: str | None = None  # what torch.compile says of a Python that is newer than it
    failure: Failure | None = None
    cuda: Version = ()
    unguardable: str | None = None  # why the guard could not be installed in this torch

    def code_for(self, gpu: Gpu) -> Literal["cubin", "ptx"] | None:
        """Return the kind of code that torch has for this GPU.

        The driver must compile "ptx" first.
        """
        # This follows torch's own rule. From CUDA 13.2, Jetsons also run the code of their family.
        takes_only_its_own = gpu.capability in _JETSONS and self.cuda < (13, 2)
        kinds = set()
        for arch in self.archs:
            match = re.fullmatch(r"(sm|compute)_(\d+)([a-z]?)", arch)
            if not match:
                continue
            kind, built, suffix = match[1], int(match[2]), match[3]
            is_family = built // 10 == gpu.capability // 10
            if kind == "sm":
                in_reach = is_family and not takes_only_its_own and built not in _JETSONS
            else:
                in_reach = is_family or not suffix
            if built == gpu.capability or (built < gpu.capability and in_reach and suffix != "a"):
                kinds.add(kind)
        if "sm" in kinds:
            return "cubin"
        return "ptx" if kinds else None

    def lacks_code_for(self, gpu: Gpu) -> bool:
        return bool(self.archs) and not self.code_for(gpu)


class TorchBuildProbe:
    """Finds out whether torch imports, and what it was built for."""

    def __init__(self, runner: Runner, env: Mapping[str, str | None]) -> None:
        self._runner, self._env = runner, env
        self._child: Child | None = None

    def start(self) -> Child:
        self._child = self._child or self._runner.probe("try_torch", {"backend": None}, self._env)
        return self._child

    def answer(self) -> TorchBuild:
        result = self.start().result()
        build = result.event("build") or {}
        archs, cuda = tuple(build.get("archs", ())), tuple(build.get("cuda", ()))
        failure = first_failure(result)
        return TorchBuild(archs, build.get("refusal"), failure, cuda, build.get("unguardable"))


@dataclass(frozen=True)
class TorchRun:
    failure: Failure | None
    gpus_done: tuple[int, ...] = ()  # the compute capabilities on which it passed


class TorchTest:
    """Compares a backend with eager, on each GPU that torch can use, or else on the CPU.

    For a fallback, it then has the guard hand a graph to that backend.
    For a GPU that is not here, Inductor is only asked whether it accepts this Triton.
    """

    def __init__(
        self, runner: Runner, machine: Machine, backend: Backend, env: Mapping[str, str | None]
    ) -> None:
        devices = [(f"cuda:{gpu.index}", gpu.capability) for gpu in machine.torch_gpus]
        only_asks = backend == "inductor" and bool(machine.gpus) and not devices
        request = {"backend": backend, "devices": devices or _CPU, "only_asks": only_asks}
        env = {**env, **runner.empty_caches(), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        waits_for_driver = bool(devices) and machine.driver_compiles_torch
        if waits_for_driver:
            announce("The driver is compiling torch's kernels, which can take minutes.")
        extra_seconds = JIT_SECONDS if waits_for_driver else 0
        self._child = runner.probe("try_torch", request, env, extra_seconds=extra_seconds)

    def cancel(self) -> None:
        self._child.cancel()

    def result(self) -> TorchRun:
        result = self._child.result()
        compiled = [event for event in result.events if event["event"] == "compile"]
        wrong = sum(event.get("wrong", 0) for event in compiled)
        done = tuple(event["gpu"] for event in compiled if event.get("wrong") == 0)
        return TorchRun(wrong_values("compile", wrong) if wrong else first_failure(result), done)
