"""An nvcc for torch.utils.cpp_extension: a toolkit that is here and fits, else a download."""

from __future__ import annotations

import glob
import os
import tempfile
from pathlib import Path

from tcprov.engine.job import Job
from tcprov.manifest import Tool, Version
from tcprov.parts.ptxas.explain import air_gap_hint
from tcprov.report import error, warning
from tcprov.smoke import error_text
from tcprov.supply.errors import SupplyError
from tcprov.supply.store import short_hash
from tcprov.survey import compilers, host, toolkits
from tcprov.survey.facts import Toolkit
from tcprov.warm.parsing import dotted

from .hints import install_command

_SOURCE = "#include <cuda_fp16.h>\n__global__ void twice(float *x) { *x *= 2; }\n"
_HOST_PATTERNS = ("g++", "g++-[0-9]*", "*-conda*-linux-gnu-g++", "clang++", "clang++-[0-9]*")


def repair(job: Job) -> None:
    torch, settings = job.packages.torch, job.settings
    wanted = (torch and torch.cuda) or job.target_driver[:1] or settings.driver_cuda or ()
    folders = compilers.search_folders(job.packages.python, settings.environ, settings.no_system)
    hosts = list(compilers.candidates(folders, _HOST_PATTERNS))
    install_cxx = install_command("c++", host.distribution_family())
    if not hosts:
        message = "nvcc needs a C++ compiler for the host's code, and there is none."
        return job.findings.append(error("nvcc-host-compiler", message, install_cxx))
    here = toolkits.find_toolkits(job.runner, job.packages.python, settings.no_system)
    fitting = [t for t in here if t.version[: len(wanted[:1])] == wanted[:1] and _has_runtime(t)]
    current = _torchs_choice(job)
    fitting.sort(key=lambda t: (t.home != current, t.version[: len(wanted)] != wanted))
    for toolkit in fitting:
        fault, ccbin = _host_compiler(job, toolkit, hosts)
        if not fault:
            return _adopt(job, toolkit, ccbin, wanted)
    try:
        tool = _release(job, wanted)
        toolkit = Toolkit(str(job.supplier.install(tool).parent.parent), tool.version, "cache")
    except (SupplyError, ValueError) as failure:
        job.may_pass = True
        hint = air_gap_hint(tool) if isinstance(failure, SupplyError) else None
        message = f"No nvcc for CUDA {dotted(wanted)} is here, and none can be had: {failure}."
        return job.findings.append(error("nvcc-unavailable", message, hint))
    is_planned = not os.path.exists(toolkit.home)
    fault, ccbin = (None, None) if is_planned else _host_compiler(job, toolkit, hosts)
    if fault:
        job.may_pass = True
        message = f"{tool} compiles with none of the C++ compilers here: {fault}."
        hint = f"install an older g++ ({install_cxx}-12), and run `tcprov ensure --nvcc --refresh`."
        return job.findings.append(error("nvcc-host-compiler", message, hint))
    _adopt(job, toolkit, ccbin, wanted)


def _release(job: Job, wanted: Version) -> Tool:
    """torch's own minor release if there is one: another of that major only draws a warning."""
    try:
        return job.manifest.find("nvcc", job.machine, wanted)
    except ValueError:
        return job.manifest.find("nvcc", job.machine, wanted[:1])


def _has_runtime(toolkit: Toolkit) -> bool:
    home = glob.escape(toolkit.home)
    patterns = (f"{home}/include/cuda_runtime.h", f"{home}/targets/*/include/cuda_runtime.h")
    return any(map(glob.glob, patterns))


def _torchs_choice(job: Job) -> str:
    environ = job.settings.environ
    nvcc = compilers.on_path("nvcc", environ)
    guess = os.path.dirname(os.path.dirname(nvcc)) if nvcc else "/usr/local/cuda"
    return os.path.normpath(environ.get("CUDA_HOME") or environ.get("CUDA_PATH") or guess)


def _host_compiler(job: Job, toolkit: Toolkit, hosts: list[str]) -> tuple[str | None, str | None]:
    """Why nothing compiles; else the compiler to name, if torch's own choice will not do."""
    source = Path(tempfile.mkdtemp(dir=job.runner.scratch), "test.cu")
    source.write_text(_SOURCE)
    targets = [f"-gencode=arch=compute_{gpu.capability},code={gpu.arch}" for gpu in job.gpus]
    command = [f"{toolkit.home}/bin/nvcc", *targets, "-c", str(source), "-o", f"{source}.o"]
    default = job.env.get("CC", job.settings.environ.get("CC"))  # torch passes CC on to nvcc
    faults = []
    for ccbin in (default, *hosts):
        result = job.runner.run(*command, *(["-ccbin", ccbin] if ccbin else []), env=job.env)
        if result.ok:
            return None, None if ccbin == default else ccbin
        faults.append(error_text.cause(result.output, result.last_words))
    return faults[0], None


def _with_library_headers(job: Job, toolkit: Toolkit) -> str:
    """A tree of links that adds what torch's headers include (cusparse.h) and libcudart.so."""
    sites = [glob.escape(site) for site in job.packages.python.path]
    wheels = [path for site in sites for path in sorted(glob.glob(f"{site}/nvidia/*/include"))]

    def fill(folder: Path) -> None:
        for name in ("bin", "nvvm"):
            (folder / name).symlink_to(f"{toolkit.home}/{name}")
        sources = {
            "include": [f"{toolkit.home}/include", *wheels],
            "lib64": [f"{toolkit.home}/lib"],
        }
        for name, parents in sources.items():
            (folder / name).mkdir()
            for path in (path for parent in parents for path in Path(parent).glob("*")):
                for link in (
                    path.name,
                    path.name.partition(".so.")[0] + ".so" * (".so." in path.name),
                ):
                    if not os.path.lexists(folder / name / link):
                        (folder / name / link).symlink_to(path)

    name = f"cuda-home-{dotted(toolkit.version)}-{short_hash(toolkit.home, wheels)}"
    return str(job.store.build(name, fill))


def _adopt(job: Job, toolkit: Toolkit, ccbin: str | None, wanted: Version) -> None:
    environ, nvcc = job.settings.environ, f"nvcc {dotted(toolkit.version)}"
    home = (
        _with_library_headers(job, toolkit)
        if toolkit.origin in ("cache", "wheel")
        else toolkit.home
    )
    job.watch(f"{toolkit.home}/bin/nvcc", f"{home}/bin/nvcc", ccbin)
    if os.path.realpath(home) != os.path.realpath(_torchs_choice(job)):
        job.env["CUDA_HOME"] = home
        problem = f"torch.utils.cpp_extension would find no working nvcc for CUDA {dotted(wanted)}."
        job.fix("nvcc-missing", problem.replace(" for CUDA .", "."), f"{nvcc} in {home}")
    if ccbin:
        job.env["NVCC_APPEND_FLAGS"] = (
            f"{environ.get('NVCC_APPEND_FLAGS', '')} -ccbin {ccbin}".strip()
        )
        job.fix("nvcc-host-compiler", f"{nvcc} does not accept the default C++ compiler.", ccbin)
    if job.settings.arch and "TORCH_CUDA_ARCH_LIST" not in environ:
        archs = (f"{gpu // 10}.{gpu % 10}" for gpu in job.settings.arch)
        job.env["TORCH_CUDA_ARCH_LIST"] = ";".join(archs)
    if job.packages.torch and not compilers.on_path("ninja", environ):
        message = "torch.utils.cpp_extension builds with ninja, which is not on PATH."
        job.findings.append(warning("nvcc-ninja-missing", message, "pip install ninja"))
