"""Children that import torch. That takes seconds, so what one has shown is not asked again."""

from __future__ import annotations

from tcprov.engine.job import Job
from tcprov.log import announce
from tcprov.parts import torch_code
from tcprov.parts import triton_install as package_faults
from tcprov.process.children import Child, Event, Result, Runner
from tcprov.report import error
from tcprov.warm.settings import Settings

from .failure import Failure, first_failure
from .kernels import fresh_caches

JIT_SECONDS = 3600
_CPU = (("cpu", None),)
_MAKE_CHECK_MOOT = ("probe-timeout", "gpu-busy", "torch-too-new-for-driver")


class TorchProbe:
    def __init__(self, settings: Settings, runner: Runner) -> None:
        self.archs: list[str] | None = None
        self._has_run = self._must_restart = False
        self._backend = "eager"
        self._child: Child | None = None
        if not settings.smoke:  # this import is the longest part of `doctor`, so it starts first
            self._child = runner.probe("try_torch", {"backend": "eager", "devices": []})

    def start(self, job: Job, backend: str) -> Child:
        torch = job.packages.torch
        gpus = job.visible_gpus if torch and torch.cuda else ()
        devices = [(f"cuda:{gpu.index}", gpu.capability) for gpu in gpus]
        env = {**job.repaired_env(), **fresh_caches(job), "TORCHINDUCTOR_COMPILE_THREADS": "1"}

        def on_event(child: Child, event: Event) -> None:
            if "archs" in event and torch_code.will_jit(job, event["archs"], gpus):
                child.deadline += JIT_SECONDS
                if torch_code.keep_results(job):
                    self._must_restart = True  # or the long wait would not be cached
                    child.kill()
                else:
                    announce("The driver is compiling torch's kernels, which can take minutes.")

        self._backend = backend
        request = {"backend": backend, "devices": devices or _CPU}
        self._child = job.runner.probe("try_torch", request, env, on_event)
        return self._child

    def finish(self, job: Job) -> tuple[Result, Failure | None]:
        """The result, and the failure of its compile step. Earlier ones become findings."""
        assert self._child is not None
        result = self._child.result()
        if self._must_restart:
            self._must_restart = False
            result = self.start(job, self._backend).result()
        self._child, self._has_run = None, True
        build = result.event("build") or {}
        self.archs = build.get("archs", self.archs)
        torch, failure = job.packages.torch, first_failure(result)
        if torch and build.get("refusal"):
            python = job.packages.python
            job.findings.append(package_faults.python_too_new(torch, python, build["refusal"]))
        if torch and torch.cuda and self.archs is not None:
            job.findings += package_faults.torch_code_faults(torch, self.archs, job.gpus)
            if torch_code.will_jit(job, self.archs, job.gpus):
                torch_code.keep_results(job)
        if not failure or failure.step == "compile":
            return result, failure
        inconclusive = failure.inconclusive()
        if inconclusive:
            job.findings.append(inconclusive)
        elif failure.step != "eager":
            job.findings.append(package_faults.torch_broken(failure.cause))
        elif not any(finding.code == "torch-no-code" for finding in job.findings):
            message = f"torch fails here even in eager mode: {failure.cause}."
            job.findings.append(error("eager-fails", message, "check the GPU with `nvidia-smi`."))
        return result, None

    def cancel(self) -> None:
        if self._child:
            self._child.cancel()
        self._child, self._must_restart = None, False

    def begin_build_check(self, job: Job) -> None:
        """Whether torch imports, runs, and has code for these GPUs; unless that is known."""
        is_moot = any(finding.code in _MAKE_CHECK_MOOT for finding in job.findings)
        if not (self._child or self._has_run or is_moot):
            self.start(job, "eager")

    def check_build(self, job: Job) -> None:
        self.begin_build_check(job)
        if self._child:
            self.finish(job)
