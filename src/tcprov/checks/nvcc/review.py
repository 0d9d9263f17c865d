"""Tell `doctor` whether each installed library can use the toolkit that it would find."""

from __future__ import annotations

import os

from tcprov.checks.context import Context
from tcprov.detect import compilers, toolkits
from tcprov.detect.facts import Toolkit
from tcprov.report import Finding, info, warning
from tcprov.versions import dotted

from . import layout, smoke_test
from .needs import Library, Needs, find, unknown_gpus

_FILES = {
    "cuobjdump": "bin/cuobjdump",
    "cublas": "lib64/libcublas.so",
    "curand-headers": "include/curand.h",
    "profiler-headers": "include/cuda_profiler_api.h",
    "curand": "lib64/libcurand.so",
}
_COMMAND = "start it with `tcprov run --nvcc -- ...`, or run `tcprov hook install --nvcc` once."


def review(context: Context) -> list[Finding]:
    needs = find(context)
    if not needs.libraries:
        return []
    home = toolkits.chosen_home(context.request.environ)
    answer = context.runner.run(f"{home}/bin/nvcc", "--version", limit=toolkits.ANSWER_SECONDS)
    toolkit = Toolkit(home, toolkits.reported_version(answer.output), "toolkit")
    shared = _fault(context, needs, toolkit)
    findings = []
    for library in needs.libraries:
        fault = shared or _own_fault(context, needs, toolkit, library)
        start = f"{library.name} builds kernels with nvcc, and"
        if fault:
            findings.append(warning("nvcc-needed", f"{start} cannot here: {fault}.", _COMMAND))
        else:
            message = f"{start} can use nvcc {dotted(toolkit.version)} in {home}."
            findings.append(info("nvcc-needed", message))
    return findings


def _fault(context: Context, needs: Needs, toolkit: Toolkit) -> str | None:
    environ, nvcc = context.request.environ, f"nvcc {dotted(toolkit.version)} in {toolkit.home}"
    if not toolkit.version:
        return f"it finds none (it looks in {toolkit.home})"
    if not needs.is_of_its_major(toolkit.version):
        return f"{nvcc} does not suit CUDA {dotted(needs.cuda)}"
    if unknown_gpus(context, toolkit.version):
        return f"{nvcc} does not know {unknown_gpus(context, toolkit.version)[0]}"
    if toolkit.home != "/usr" and not layout.has_own_headers(toolkit):
        return f"{nvcc} lacks the headers of its own release"
    if not compilers.on_path((environ.get("CXX", "").split() or ["c++"])[0], environ):
        return "there is no C++ compiler"
    if context.request.smoke_test != "none":
        return smoke_test.attempt(context, toolkit.home, toolkit.version, environ.get("CC")).fault
    return None


def _own_fault(context: Context, needs: Needs, toolkit: Toolkit, library: Library) -> str | None:
    rejection_reason = needs.rejection_reason(library, toolkit.version)
    if rejection_reason:
        return f"it {rejection_reason}, and finds {dotted(toolkit.version)}"
    for piece in library.uses:
        if piece == "ninja":
            if not compilers.on_path("ninja", context.request.environ):
                return "ninja is not on PATH"
        elif toolkit.home != "/usr" and not os.path.exists(f"{toolkit.home}/{_FILES[piece]}"):
            return f"{toolkit.home} lacks {_FILES[piece]}"
    return None
