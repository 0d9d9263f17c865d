"""cuda.h, with which Triton builds its launchers."""

from __future__ import annotations

import os

from tcprov.report import error
from tcprov.survey import compilers

from . import hints
from .context import Context, Outcome, lost, watching


def check(context: Context) -> Outcome:
    machine, triton = context.machine, context.machine.serves_triton
    if not triton:
        return Outcome()
    toolkit = context.env.get("CUDA_HOME", "/usr/local/cuda")
    older = [f"{triton.folder}/third_party/cuda/include", f"{toolkit}/include"]
    folders = list(triton.includes or (*older, f"{triton.folder}/backends/nvidia/include"))
    headers = [f"{folder}/cuda.h" for folder in folders]
    outcome = watching(*headers, kind="exists")
    if any(map(os.path.isfile, headers)):
        return outcome
    source, env = '#include "cuda.h"\n', context.probe_env
    compiler = machine.c_compiler
    if compiler and not compilers.build_fault(context.runner, compiler, source=source, env=env):
        return outcome
    requirement = hints.triton_requirement(machine.torch, context.manifest)
    missing = error(
        "cuda-header-missing",
        f"{triton} builds its launcher with cuda.h, which is missing from its folders.",
        f"pip install --force-reinstall --no-deps {requirement} "
        "(conda: conda install cuda-cudart-dev cuda-driver-dev)",
    )
    return outcome + lost(missing, "triton")
