"""Compile the smoke test's Triton kernels for one GPU, and run them if the GPU is here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tcprov.detect.facts import Gpu
from tcprov.process.children import Child, Runner

from .failure import Failure, first_failure, wrong_values

REQUIRED = ("add", "softmax")


@dataclass(frozen=True)
class KernelResults:
    failures: Mapping[str, Failure]
    launched: Sequence[str]  # the kernels that ran, with right values or wrong
    used: str | None  # the ptxas that Triton resolved
    ptx: Sequence[str] | None  # the .version and .target that Triton wrote

    @property
    def fatal(self) -> Failure | None:
        return next((self.failures[n] for n in ("start", *REQUIRED) if n in self.failures), None)


class KernelTest:
    """A run of the test kernels. It starts at once, and `results` waits for it.

    `stand_in` names a variable, and the version of a fake ptxas to put in it.
    """

    def __init__(
        self,
        runner: Runner,
        gpu: Gpu,
        kernels: Sequence[str],
        env: Mapping[str, str | None],
        launcher: Literal["torch", "libcuda"] | None = None,
        stand_in: tuple[str, str] | None = None,
    ) -> None:
        self._runner, self._kernels = runner, list(kernels)
        self._env = {**env, **runner.empty_caches()}
        self._request = {
            "gpu": gpu.capability,
            "device": gpu.index,
            "launcher": launcher,
            "stand_in": stand_in,
        }
        if launcher == "libcuda" and gpu.index is not None:
            # The probe asks the GPU itself, so that it can start before the GPU has been detected.
            self._request["gpu"] = None
        self._child = self._start()
        self._results: KernelResults | None = None

    def _start(self) -> Child:
        request = {**self._request, "kernels": self._kernels}
        return self._runner.probe("try_kernels", request, self._env)

    def cancel(self) -> None:
        self._child.cancel()

    def results(self) -> KernelResults:
        self._results = self._results or self._collect()
        return self._results

    def _collect(self) -> KernelResults:
        failures: dict[str, Failure] = {}
        launched, used, ptx = [], None, None
        while True:
            result = self._child.result()
            for event in result.events:
                name = event["event"]
                if "wrong" in event:
                    launched.append(name)
                if event.get("wrong"):
                    failures[name] = wrong_values(name, event["wrong"])
                ptx = event.get("ptx", ptx)
                if name == "used":
                    used = event["path"]
            failure = first_failure(result)
            if failure:
                failures[failure.step] = failure
            results = KernelResults(failures, launched, used, ptx)
            if not failure or results.fatal or failure.step == self._kernels[-1]:
                return results
            # The failure may have killed the interpreter, so the rest get a new one.
            self._kernels = self._kernels[self._kernels.index(failure.step) + 1 :]
            self._child = self._start()
