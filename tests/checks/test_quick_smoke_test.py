"""Every way in but `ensure` leaves torch out of the smoke test, where nothing is unusual."""

import json
from dataclasses import replace

import lab
import pytest
import ways
from machine import QUICKER, codes, script

from tcprov.detect.facts import Torch
from tcprov.detect.torch_binary import archs_in_binary
from tcprov.model import Request
from tcprov.options.declared import Options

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
        {"options": Options(nvcc=True)},
        {"refresh": True},
        {"options": Options(arch=(90,))},
        {"environ": {"WORLD_SIZE": "2"}},
        {"environ": {"SLURM_STEP_NUM_TASKS": "8"}},
        {"environ": {"TORCHINDUCTOR_FREEZING": "1"}},
    ],
)
def test_options_and_variables_that_call_for_the_full_test(unusual):
    environ = {"WORLD_SIZE": "1", "TRITON_CACHE_DIR": "/x", "TORCH_HOME": "/y"}
    plain = Request(Options(), environ)
    assert plain.allowing_quick_test().smoke_test == "quick"
    assert replace(plain, **unusual).allowing_quick_test().smoke_test == "full"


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


@pytest.mark.parametrize("way", ["run", pytest.param("env", marks=pytest.mark.slow)])
def test_run_and_env_take_the_quick_test_and_pass_the_guard_on(cpu, way):
    refusing = 'case "$*" in *C10_USING*) echo "error: no" >&2; exit 1;; esac'
    script(cpu.folder / "bin/g++", f'{refusing}; PATH=/usr/bin exec /usr/bin/g++ "$@"')
    script(cpu.folder / "bin/openssl", 'exec /usr/bin/openssl "$@"')
    cpu.env.update(PATH=cpu.folder / "bin", TCPROV_OFFLINE="1")
    (cpu.folder / "train.py").write_text(TRAIN)
    run = ways.start(cpu, way, "train.py")
    assert run.stderr.index("passed their tests") < run.stderr.index("aot_eager")
    assert run.stdout == f"{json.dumps([3.0] * 4)} 48.0\n"


def test_a_program_that_activates_under_run_keeps_the_guard_for_its_children(cpu):
    source = "import os, tcprov; print(tcprov.activate().status, 'TCPROV_GUARD' in os.environ)"
    assert cpu.tcprov("run", cpu.python, "-c", source).stdout == "ready True\n"
    assert cpu.program(source).stdout == "ready False\n"


def test_installing_vllm_brings_the_full_test(cpu):
    assert "passed their tests" in cpu.tcprov("run", "true").stderr
    (lab.site_packages(cpu.python) / "vllm-0.35.0.dist-info").mkdir()  # as an editable install has
    assert "matched eager" in cpu.tcprov("run", "true").stderr


# The stand-in for the driver runs no kernel, so the test counts those that compiled as having run.
KERNELS_RUN = """
    from dataclasses import replace
    from tcprov.smoke.kernels import KernelTest
    results = KernelTest.results
    KernelTest.results = lambda test: replace(results(test), launched=["add", "softmax", "dot"])
"""


@pytest.mark.essential
def test_the_first_start_of_an_image_with_repairs_takes_the_quick_test(cpu, mounts):
    (
        cpu.install("3.8.0", "2.14.1", breakable=True, name="image") / "backends/nvidia/bin/ptxas"
    ).unlink()
    cpu.env.update(CC="/gone/cc")
    built = cpu.ensure("--strict", "--arch", "8.0 9.0", "--driver-cuda", "13.0", code=0)
    assert "compiler-missing" in codes(built, "fixed")

    cpu.add_gpus(90, triton=lab.triton("3.8.0")[0] / "triton")
    read_only = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    cpu.prefix = [lab.program("unshare"), "-rm", "sh", "-c", read_only, str(cpu.cache)]
    cpu.env.update(cpu.patching(KERNELS_RUN), USER="another", TCPROV_OFFLINE="1")
    run = cpu.tcprov("run", "-v", "printenv", "CC", "TRITON_PTXAS_PATH", "TCPROV_GUARD")
    compiler, ptxas, guard = run.stdout.splitlines()
    assert [compiler, ptxas] == [built["env"][name] for name in ("CC", "TRITON_PTXAS_PATH")]
    assert json.loads(guard)["is_quick"] and "try_kernels" in run.stderr
    assert "try_torch" not in run.stderr
    assert "Testing" not in cpu.tcprov("run", "true").stderr


@pytest.mark.slow
def test_a_request_for_nvcc_gets_the_full_test_of_inductor(no_cxx):
    """This g++ passes the quick test, and nothing that Inductor builds."""
    refusing = 'case "$*" in *C10_USING*) echo "error: no" >&2; exit 1;; esac'
    script(no_cxx.folder / "bin/g++", f'{refusing}; PATH=/usr/bin exec /usr/bin/g++ "$@"')
    script(no_cxx.folder / "bin/openssl", 'exec /usr/bin/openssl "$@"')
    no_cxx.env.update(PATH=no_cxx.folder / "bin", TCPROV_OFFLINE="1")
    source = "import tcprov; print(tcprov.activate(nvcc=True).status)"
    assert no_cxx.program(source).stdout == "fallback\n"
