"""The smoke test's Triton kernels for one GPU: compiled, and run if the GPU is here."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tcprov.engine.job import Job
from tcprov.process.children import Child
from tcprov.survey.facts import Gpu

from .failure import Failure, first_failure

REQUIRED = ("add", "softmax")


@dataclass
class KernelResults:
    failures: dict[str, Failure] = field(default_factory=dict)
    passed: list[str] = field(default_factory=list)
    used: str | None = None  # the ptxas that Triton resolved
    ptx: Sequence[str] | None = None  # the .version and .target that Triton wrote

    @property
    def fatal(self) -> Failure | None:
        return next((self.failures[n] for n in ("start", *REQUIRED) if n in self.failures), None)


def fresh_caches(job: Job) -> dict[str, str]:
    """Without these, a ptxas that cannot compile anything may pass."""
    folder = tempfile.mkdtemp(dir=job.runner.scratch)
    return {"TRITON_CACHE_DIR": f"{folder}/triton", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}


class KernelTest:
    """Starts at once; `results` waits."""

    def __init__(
        self,
        job: Job,
        gpu: Gpu,
        kernels: Sequence[str],
        env: Mapping[str, str] | None = None,
        launches: bool = False,
        rehearse: tuple[str, str] | None = None,
    ) -> None:
        self._job, self._kernels = job, list(kernels)
        self._env = {**job.repaired_env(), **fresh_caches(job), **(env or {})}
        device = gpu.index if launches else None
        self._request = {"gpu": gpu.capability, "device": device, "rehearse": rehearse}
        self.child = self._start()

    def _start(self) -> Child:
        request = {**self._request, "kernels": self._kernels}
        return self._job.runner.probe("try_kernels", request, self._env)

    def results(self) -> KernelResults:
        results = KernelResults()
        while True:
            result = self.child.result()
            for event in result.events:
                name, wrong = event["event"], event.get("wrong", 0)
                if wrong:
                    results.failures[name] = Failure(
                        name, "", f"{wrong} wrong values", False, wrong
                    )
                elif name in self._kernels and "error" not in event:
                    results.passed.append(name)
                    results.ptx = event.get("ptx")
                elif name == "used":
                    results.used = event["path"]
            failure = first_failure(result)
            if failure:
                results.failures[failure.step] = failure
            if not failure or results.fatal or failure.step == self._kernels[-1]:
                return results
            # The failure may have killed the interpreter, so the rest get a new one.
            self._kernels = self._kernels[self._kernels.index(failure.step) + 1 :]
            self.child = self._start()
