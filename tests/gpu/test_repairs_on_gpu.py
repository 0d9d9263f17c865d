"""The repairs, on a real GPU: Hopper, a CUDA 13 driver, and this interpreter's torch."""

import json
from contextlib import suppress
from pathlib import Path

import lab
import pytest
from gpu_lab import PROGRAMS, folder_of, import_first
from machine import QUICKER, codes, finding

from tcprov.activation.patches import workarounds

pytestmark = pytest.mark.gpu
ACTIVATE = "import tcprov; print(tcprov.activate().status)"


def trained(run):
    result = json.loads(run.stdout.splitlines()[-1])
    assert result["loss"] == pytest.approx(result["eager"], rel=1e-3)
    return result


def train_after(machine, code, **named):
    source = (
        f"import sys; sys.path.insert(0, {str(PROGRAMS)!r})\n{code}\nimport train; train.main()"
    )
    return machine.program(source, **named)


def test_a_healthy_install_gets_only_the_split(gpu):
    report = gpu.ensure("--strict", code=0)
    assert (report["status"], report["proof"]) == ("repaired", "ran")
    assert codes(report) == ["wrong-results"] and not gpu.index.requests
    run = gpu.program(ACTIVATE)
    assert (run.stdout, run.stderr) == ("repaired\n", "")


def test_a_variable_that_names_an_old_ptxas_is_overridden(outdated):
    assert "sm_90a" in outdated.run(outdated.python, PROGRAMS / "train.py", code=1).stderr
    report = outdated.ensure()
    assert (report["status"], report["proof"], report["downloaded_bytes"]) == ("repaired", "ran", 0)
    assert "TRITON_PTXAS_PATH" in finding(report, "ptxas-too-old-for-gpu")
    assert trained(train_after(outdated, ACTIVATE))["kernels"]


def test_no_ptxas_anywhere_is_repaired_from_the_wheel(stripped):
    run = train_after(stripped, ACTIVATE)
    assert run.stdout.startswith("repaired") and trained(run)["kernels"]
    assert 1e6 < stripped.index.sent < 12.5e6


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_held_to_a_missing_ptxas_it_trains_on_the_fallback(stripped, backend):
    run = train_after(
        stripped, ACTIVATE, env={"TCPROV_PTXAS": "bundled", "TCPROV_FALLBACK": backend}
    )
    result = trained(run)
    assert run.stdout.startswith("fallback") and not result["kernels"]
    assert result["aot_graphs"]
    assert "launches Triton kernels itself" in run.stderr


def test_activation_after_a_failed_compile(stripped):
    code = f"""
import train
try:
    train.main()
except Exception:
    print("failed")
{ACTIVATE}"""
    run = train_after(stripped, code)
    assert "failed\nrepaired\n" in run.stdout and trained(run)["kernels"]


def test_a_forked_child_can_use_cuda(outdated):
    run = outdated.program(f"""
        import os, torch
        {ACTIVATE}
        if os.fork() == 0:
            print(torch.ones(3, device="cuda").sum().item(), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "3.0" in run.stdout.split()


def test_a_warm_inductor_cache_is_not_reused_under_another_ptxas(gpu):
    assert trained(train_after(gpu, ""))["kernels"]
    hits = "; print(torch._dynamo.utils.counters['inductor']['fxgraph_cache_hit'])"
    source = f"import torch, train; train.main(){hits}"
    prelude = f"import sys; sys.path.insert(0, {str(PROGRAMS)!r})\n"
    assert int(gpu.program(prelude + source).stdout.split()[-1]) > 0
    late = "import torch._inductor.compile_fx, tcprov; tcprov.activate(ptxas='12.8')\n"
    assert int(gpu.program(prelude + late + source).stdout.split()[-1]) == 0


def test_stacked_faults_are_cured_by_one_call(stripped):
    (stripped.folder / "file").touch()
    unusable = stripped.folder / "file/cache"
    stripped.env.update(
        PATH="/nowhere", TRITON_CACHE_DIR=unusable, TORCHINDUCTOR_CACHE_DIR=unusable
    )
    stripped.run(stripped.python, PROGRAMS / "train.py", code=1)
    assert trained(train_after(stripped, ACTIVATE))["kernels"]
    cured = set(codes(stripped.ensure(), "fixed"))
    assert cured == {"ptxas-missing", "compiler-missing", "folder-unusable", "wrong-results"}


def test_a_shadowing_stub_of_libcuda_is_bypassed(gpu):
    stub = gpu.add_gpus(90, init="return 34", on_path=False, triton=folder_of("triton"))
    gpu.env["LD_LIBRARY_PATH"] = f"{stub}:{gpu.env.get('LD_LIBRARY_PATH', '')}"
    gpu.run(gpu.python, PROGRAMS / "train.py", code=1)
    assert trained(train_after(gpu, ACTIVATE))["kernels"]


def test_an_unchanged_script_is_served_by_run_and_by_the_hook(stripped):
    program = PROGRAMS / "train.py"
    assert "ptxas" in stripped.run(stripped.python, program, code=1).stderr
    stripped.tcprov("ensure", "--persist", "--arch", "80")  # as in an image built elsewhere
    assert trained(stripped.run(stripped.python, program))["kernels"]
    stripped.tcprov("hook", "remove")
    fresh = {"TORCHINDUCTOR_CACHE_DIR": stripped.folder / "fresh"}
    assert trained(stripped.tcprov("run", "--", stripped.python, program, env=fresh))["kernels"]


@pytest.mark.parametrize("name", ["gpt2", "liger"])
def test_other_peoples_programs(outdated, name):
    import_first(outdated, lab.layer("liger-kernel"))
    program = [outdated.python, PROGRAMS / f"{name}.py"]
    assert "sm_90a" in outdated.run(*program, code=1).stderr
    outdated.tcprov("hook", "install")
    assert "Now using ptxas" in outdated.run(*program).stderr


def test_forced_jit_repairs_the_drivers_cache(gpu):
    env = {"CUDA_FORCE_PTX_JIT": "1", "CUDA_CACHE_DISABLE": "1"}
    report = gpu.ensure(command="doctor", env=env, code=1)
    assert report["env"]["CUDA_CACHE_DISABLE"] == "0"


QUICK = """
    import logging, tcprov
    logging.getLogger("tcprov").setLevel("DEBUG")
    logging.basicConfig()
    report = tcprov.activate()
    print(report.status, report.ran_on_gpu)
"""


def processes_of(machine):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [path] if str(machine.home).encode() in path.read_bytes() else []
    return found


def test_a_first_start_runs_the_kernels_with_no_torch_and_leaves_nothing_behind(gpu):
    run = gpu.program(QUICK)
    assert run.stdout == "repaired True\n" and "try_torch" not in run.stderr, run.stderr
    assert all(f'"{name}", "wrong": 0' in run.stderr for name in workarounds.KERNELS)
    assert "try_cuda_utils" in run.stderr
    assert not processes_of(gpu)
    report = gpu.ensure("--require-gpu", code=0)
    assert report["is_cold"] and not gpu.ensure("--require-gpu", code=0)["is_cold"]
    hidden = gpu.ensure("--require-gpu", env={"CUDA_VISIBLE_DEVICES": "", **QUICKER}, code=1)
    assert "gpu-required" in codes(hidden)
