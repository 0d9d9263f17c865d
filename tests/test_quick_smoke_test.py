"""activate() and the hook leave torch out of the smoke test, where nothing is unusual."""

import json
from dataclasses import replace

import lab
import pytest
from machine import QUICKER, script

from tcprov.detect.facts import Torch
from tcprov.detect.torch_binary import archs_in_binary
from tcprov.model import Options, Request

ACTIVATE = """
import logging, sys, tcprov
logging.getLogger("tcprov").setLevel("DEBUG")
logging.basicConfig()
print(tcprov.activate().proof)
"""
TRAIN = """
import sys, torch
if sys.argv[1:]:
    import tcprov
    assert tcprov.activate().proof == "compiled"
torch.manual_seed(0)
model = torch.nn.Linear(4, 4)
torch.compile(model)(torch.ones(3, 4)).backward(torch.ones(3, 4))
print(model.bias.grad.tolist(), model.weight.grad.sum().item())
"""


@pytest.fixture
def cpu(machine):
    machine.install("3.8.0", "2.14.1")
    return machine


def test_the_quick_test_imports_no_torch_and_never_serves_ensure(cpu):
    run = cpu.program(ACTIVATE)
    assert run.stdout == "compiled\n" and "try_torch" not in run.stderr
    assert "Testing" not in cpu.program(ACTIVATE).stderr
    cpu.env.update(QUICKER)
    report = cpu.ensure()
    assert report["is_cold"] and report["proof"] == "ran"
    del cpu.env["TORCHINDUCTOR_VEC_ISA_OK"]
    run = cpu.program(ACTIVATE)
    assert run.stdout == "ran\n" and "Testing" not in run.stderr


@pytest.mark.parametrize(
    "unusual",
    [
        {"options": Options(strict=True)},
        {"options": Options(fallback="none")},
        {"refresh": True},
        {"options": Options(arch=(90,))},
        {"environ": {"WORLD_SIZE": "2"}},
        {"environ": {"SLURM_STEP_NUM_TASKS": "8"}},
        {"environ": {"TORCHINDUCTOR_FREEZING": "1"}},
    ],
)
def test_options_and_variables_that_call_for_the_full_test(unusual):
    environ = {"WORLD_SIZE": "1", "TRITON_CACHE_DIR": "/x", "TORCH_HOME": "/y"}
    plain = Request(Options(), environ, accepts_quick_test=True)
    assert plain.allows_quick_test and not replace(plain, **unusual).allows_quick_test


@pytest.mark.parametrize("release", ["2.14.1", "2.8.0"])
def test_the_gpus_that_torch_has_code_for_are_read_from_its_library(machine, release):
    machine.install(torch=release)
    said = machine.program("import torch; print(torch._C._cuda_getArchFlags())").stdout.split()
    torch = Torch(f"{lab.torch(release)[0]}/torch", release, (), None)
    assert list(archs_in_binary(torch)) == said and "sm_90" in said


def test_a_backward_graph_is_saved_where_the_quick_test_missed_the_fault(cpu):
    """This g++ builds anything but Inductor's code, and the forward graph has none of that."""
    refusing = 'case "$*" in *C10_USING*) echo "error: no" >&2; exit 1;; esac'
    script(cpu.folder / "bin/g++", f'{refusing}; PATH=/usr/bin exec /usr/bin/g++ "$@"')
    script(cpu.folder / "bin/openssl", 'exec /usr/bin/openssl "$@"')
    cpu.env.update(PATH=cpu.folder / "bin", TCPROV_OFFLINE="1")
    assert "in backward" in cpu.program(TRAIN, code=1).stderr
    run = cpu.program(TRAIN, "guarded")
    assert run.stdout == f"{json.dumps([3.0] * 4)} 48.0\n" and "aot_eager" in run.stderr


def test_a_request_for_nvcc_gets_the_full_test_of_inductor(no_cxx):
    """This g++ passes the quick test, and nothing that Inductor builds."""
    refusing = 'case "$*" in *C10_USING*) echo "error: no" >&2; exit 1;; esac'
    script(no_cxx.folder / "bin/g++", f'{refusing}; PATH=/usr/bin exec /usr/bin/g++ "$@"')
    script(no_cxx.folder / "bin/openssl", 'exec /usr/bin/openssl "$@"')
    no_cxx.env.update(PATH=no_cxx.folder / "bin", TCPROV_OFFLINE="1")
    source = "import tcprov; print(tcprov.activate(nvcc=True).status)"
    assert no_cxx.program(source).stdout == "fallback\n"
