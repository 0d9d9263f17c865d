"""The faults of ptxas and their workarounds, judged by the values that programs compute."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lab
import pytest
import ways
from gpu_lab import PROGRAMS, use_triton, verify

from tcprov.activation.patches.workarounds import KERNELS

pytestmark = pytest.mark.gpu
FUNCTIONS, PROCESSES = 200, 4
EXAMPLE, ALL_RIGHT = PROGRAMS / "largest.py", "0 of 1048576 values are wrong\n"


def slicing(machine, way):
    """Return the results of all the seeded functions, which several processes share out."""
    count = FUNCTIONS // PROCESSES

    def run(first):
        return ways.outcome(
            ways.start(machine, way, PROGRAMS / "slicing.py", str(first), str(count))
        )

    with ThreadPoolExecutor(PROCESSES) as threads:
        return list(threads.map(run, range(0, FUNCTIONS, count)))


@pytest.mark.parametrize("uses_workers", [False, True], ids=["in-process", "workers"])
@pytest.mark.parametrize("triton", ["own", "3.7.1"])
def test_slicing_equals_eager_even_over_caches_with_wrong_kernels(gpu, triton, uses_workers):
    use_triton(gpu, triton)
    gpu.env["TORCHINDUCTOR_COMPILE_THREADS"] = 2 if uses_workers else 1
    unaided = [case for result in slicing(gpu, None) for case in result["wrong"]]
    print(triton, len(unaided), "wrong without tcprov:", json.dumps(unaided))
    assert unaided
    results = slicing(gpu, "activate")
    assert [result["wrong"] for result in results] == [[]] * PROCESSES
    assert sum(result["kernels"] for result in results) >= FUNCTIONS
    assert {result["uses_workers"] for result in results} == {uses_workers}


@pytest.mark.parametrize("way", ways.WAYS)
def test_every_way_in_cures_the_example_of_the_readme(gpu, way):
    assert int(ways.start(gpu, None, EXAMPLE).stdout.split()[0]) > 400_000
    assert ways.start(gpu, way, EXAMPLE).stdout == ALL_RIGHT


def test_after_pip_install_and_ensure_the_example_is_right_however_it_starts(gpu, built):
    # This environment has the machine's packages, and tcprov only from its wheel.
    gpu.python = str(lab.environment(gpu.folder / "user", filter(is_site, sys.path)))
    gpu.env.update(PATH=f"{gpu.folder}/user/bin:/usr/bin:/bin", PYTHONPATH=None)
    del gpu.env["TCPROV_NO_PERSIST"]
    pip = (sys.executable, "-m", "pip", "--python", gpu.python)
    lab.call(*pip, "install", "--no-deps", "--ignore-installed", built["wheel"])
    launch = ("bash", "-c", f"export PYTHONPATH=$PWD; python {EXAMPLE}")
    assert int(gpu.run("python", EXAMPLE).stdout.split()[0]) > 400_000
    assert gpu.run("tcprov", "run", "--strict", *launch).stdout == ALL_RIGHT
    assert "Installed the hook" in gpu.run("tcprov", "ensure").stdout
    plain = gpu.run("python", EXAMPLE)
    assert (plain.stdout, plain.stderr) == (ALL_RIGHT, "")
    assert gpu.run(*launch).stdout == ALL_RIGHT
    checked = gpu.run("tcprov", "verify", *launch)
    assert checked.stdout == ALL_RIGHT and "Passed" in checked.stderr
    assert "[hook]" in gpu.run("tcprov", "doctor").stdout


def is_site(folder):
    return not Path(folder, "tcprov/__init__.py").exists() or folder.endswith("-packages")


def test_a_job_from_a_login_node_is_right_even_over_a_cache_with_wrong_kernels(gpu):
    assert ways.start(gpu, None, EXAMPLE).stdout != ALL_RIGHT
    job = ("env", "-u", "CUDA_VISIBLE_DEVICES", gpu.python, EXAMPLE)
    assert gpu.tcprov("run", *job, env={"CUDA_VISIBLE_DEVICES": ""}).stdout == ALL_RIGHT


def test_a_reset_after_a_late_activation_gives_right_kernels_and_caches_them(gpu):
    source = f"""
        import runpy, tcprov, torch
        runpy.run_path({str(EXAMPLE)!r})
        tcprov.activate()
        torch.compiler.reset()
        runpy.run_path({str(EXAMPLE)!r})
    """
    gpu.env["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    before, after = gpu.program(source).stdout.splitlines(keepends=True)
    assert before != ALL_RIGHT and after == ALL_RIGHT
    assert ways.start(gpu, "run", EXAMPLE).stdout == ALL_RIGHT


def test_an_overridden_kernel_reaches_no_later_run(gpu):
    dumps = gpu.folder / "dumps"
    gpu.env.update(TRITON_DUMP_DIR=dumps, TRITON_OVERRIDE_DIR=dumps)
    gpu.run(gpu.python, EXAMPLE, env={"TRITON_KERNEL_DUMP": "1"})
    run = ways.start(gpu, "run", EXAMPLE, env={"TRITON_KERNEL_OVERRIDE": "1"})
    assert not run.stdout.endswith(f"\n{ALL_RIGHT}") and "TRITON_KERNEL_OVERRIDE" in run.stderr
    assert ways.start(gpu, "run", EXAMPLE).stdout == ALL_RIGHT


@pytest.mark.parametrize(("ptxas", "wrong"), [("13.0", KERNELS), ("13.5", ("packed_add_pair",))])
def test_the_smoke_kernels_show_each_fault_and_its_cure(gpu, ptxas, wrong):
    gpu.env["TRITON_PTXAS_PATH"] = lab.ptxas(ptxas)
    program = PROGRAMS / "smoke_kernels_unaided.py"
    assert ways.start(gpu, None, program).stdout.split() == list(wrong)
    assert ways.start(gpu, "activate", program).stdout == ""


def test_unusual_forms_of_the_instructions_keep_their_meaning(gpu):
    result, run = verify(gpu, lab.ROOT / "tests/programs/odd_instructions.py", "launch")
    assert result["agreed"] == 11 and not result["skipped"], run.stderr
