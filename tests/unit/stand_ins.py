"""A Context with nothing downloaded: probes give canned answers, and tools are shell scripts."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import lab
from machine import script

from tcprov import manifest
from tcprov.checks.context import Context
from tcprov.detect.facts import Driver, Gpu, Machine, Python, Torch, Triton
from tcprov.download.downloader import Downloader
from tcprov.download.store import Store
from tcprov.engine import run_checks
from tcprov.engine.quick_test import QuickTest
from tcprov.model import Request
from tcprov.options.declared import Options
from tcprov.process.children import Result, Runner
from tcprov.smoke.cuda_utils import CudaUtilsBuilds
from tcprov.smoke.torch_runs import TorchBuildProbe

KNOWN = manifest.load(str(lab.MANIFEST))
H100 = Gpu(90, "H100", 0)


def passed(step, **fields):
    return [{"event": "begin", "step": step}, {"event": step, **fields}]


def failed(step, error):
    return passed(step, error=error)


def _kernels(request, env):
    values = {"wrong": 0} if request["launcher"] else {}
    return [event for name in request["kernels"] for event in passed(name, **values)]


def _torch(request, env):
    if request["backend"] is None:
        return passed("build", archs=["sm_80", "sm_90"])
    return passed("compile", gpu=request["devices"][0][1], wrong=0)


HEALTHY = {
    "try_kernels": _kernels,
    "try_torch": _torch,
    "try_cuda_utils": lambda request, env: passed("cuda_utils", name=None),
}


@dataclass(frozen=True)
class CannedRunner(Runner):
    answers: dict = field(default_factory=dict)

    def probe(self, script, request, env=None, **_):
        events = self.answers[script](request, {**self.environ, **(env or {})})
        return SimpleNamespace(result=lambda: Result(0, "", tuple(events)), cancel=lambda: None)


def ptxas(path, release):
    """Answers as that release does, and assembles nothing."""
    tool = KNOWN.find("ptxas", "x86_64", release)
    version = ".".join(map(str, tool.version))
    return str(script(path, f'echo "V{version} {sorted(tool.targets)}"'))


def compiler(path, fault=None):
    """Writes an empty output, or fails with `fault`."""
    write = 'while [ $# -gt 1 ]; do [ "$1" = -o ] && : > "$2"; shift; done; exit 0'
    return str(script(path, f"echo 'error: {fault}' >&2; exit 1" if fault else write))


class World:
    """A healthy H100 with torch 2.9 and Triton 3.5, offline. Tests change one thing at a time."""

    def __init__(self, folder):
        self.folder = folder
        self.bundled = folder / "site/triton/backends/nvidia/bin/ptxas"
        ptxas(self.bundled, (12, 8))
        for name in ("gcc", "g++"):
            compiler(folder / "bin" / name)
        script(folder / "include/python3.11/Python.h", "")
        script(folder / "site/triton/__init__.py", "")
        (folder / "scratch").mkdir()
        self.env = {"PATH": f"{folder}/bin", "HOME": str(folder), "TMPDIR": f"{folder}/scratch"}
        self.answers, self.options, self.request = dict(HEALTHY), {}, {}
        self.torch = Torch(f"{folder}/site/torch", "2.9.0", (2, 9), (12, 8))
        self.triton = Triton(
            f"{folder}/site/triton",
            "3.5.1",
            (3, 5),
            libcuda_folders=(),
            includes=(f"{folder}/site/include",),
        )
        python = Python((3, 11, 0), "3.11", str(folder), f"{folder}/include/python3.11", ())
        driver = Driver((12, 8), (H100,), str(script(folder / "driver/libcuda.so.1", "")))
        self.machine = Machine("x86_64", python, driver, (H100,), target_driver=(12, 8))

    def change(self, **facts):
        self.machine = replace(self.machine, **facts)

    def allow_quick_test(self):
        """Add the files from which tcprov learns, without an import, that torch is ordinary."""
        for name in ("__init__.py", "_dynamo/eval_frame.py"):
            script(self.folder / "site/torch" / name, "")
        script(self.folder / "site/torch/lib/libtorch_python.so", "sm_80 sm_90\0")
        self.request["smoke_test"] = "quick"

    def context(self):
        options = {"offline": True, "no_system": True, "cache_dir": f"{self.folder}/cache"}
        request = Request(Options(**{**options, **self.options}), self.env, **self.request)
        runner = CannedRunner(
            "python", self.env, f"{self.folder}/scratch", 60, answers=self.answers
        )
        machine = replace(self.machine, torch=self.torch, triton=self.triton)
        downloader = Downloader(request, Store.of(request), str(self.folder))
        probes = TorchBuildProbe(runner, {}), CudaUtilsBuilds(runner)
        return Context(request, KNOWN, runner, downloader, machine, *probes)


def with_quick_test(context):
    """Run the main checks as a program's first start does."""
    return run_checks.run_main_checks(context, QuickTest(context.request, context.runner))


def summary(result):
    """The findings as `severity code`, and the features that are broken."""
    findings = [f"{finding.severity} {finding.code}" for finding in result.findings]
    return findings, {fault.feature for fault in result.faults}
