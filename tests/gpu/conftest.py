import os

import lab
import pytest
from gpu_lab import strip
from machine import script


@pytest.fixture
def gpu(machine):
    inherited = ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX")
    machine.env.update({name: os.environ[name] for name in inherited if name in os.environ})
    machine.python = str(lab.environment(machine.folder / "env", [], with_tcprov=True))
    machine.env["TORCHINDUCTOR_COMPILE_THREADS"] = "2"  # tests run side by side
    return machine


@pytest.fixture
def stripped(gpu):
    strip(gpu)
    return gpu


@pytest.fixture
def outdated(gpu):
    gpu.env["TRITON_PTXAS_PATH"] = str(lab.ptxas("11.8"))
    return gpu


@pytest.fixture
def no_gxx(gpu):
    gpu.env["PATH"] = script(gpu.folder / "bin/gcc", 'PATH=/usr/bin exec gcc "$@"').parent
    return gpu
