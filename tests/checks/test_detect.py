"""True answers about the GPU, the platform and the user's packages."""

import shutil

import lab
import matrix
import pytest
from machine import codes, finding, script

from tcprov import manifest
from tcprov.detect.facts import Driver, Gpu
from tcprov.detect.packages import find_machine
from tcprov.process.children import Runner


def fake_torch(
    machine, version="2.8.0", cuda="12.8", archs="sm_80", hip=None, requires="triton==3.4.0"
):
    """Stands in for builds of torch that are too large to keep, or are for other hardware."""
    site = lab.site_packages(machine.python)
    (site / "torch").mkdir()
    (site / "torch/version.py").write_text(
        f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = {hip!r}"
    )
    (site / "torch/_inductor").mkdir()
    (site / "torch/_inductor/compile_fx.py").touch()
    (site / "torch/__init__.py").write_text(
        "from unittest.mock import MagicMock\n"
        "_C, manual_seed, randn = MagicMock(), MagicMock(), MagicMock()\n"
        f"_C._cuda_getArchFlags = lambda: {archs!r}\n"
        "randn().to.return_value = MagicMock(), MagicMock()\n"
    )
    info = site / f"torch-{version}.dist-info"
    info.mkdir()
    (info / "RECORD").write_text("torch/__init__.py,,\n")
    (info / "METADATA").write_text(f"Requires-Dist: {requires}\n")


def test_several_gpu_models_and_cuda_visible_devices(machine):
    machine.install("3.4.0")
    machine.add_gpus(80, 121, 80)
    report = machine.ensure()
    assert [(use["arch"], use["version"]) for use in report["ptxas"]] == [
        ("sm_80", "12.9.86"),
        ("sm_121", "12.9.86"),
    ]
    assert "Model 121" in finding(report, "ptxas-too-old-for-gpu")
    first, third = (machine.ensure(env={"CUDA_VISIBLE_DEVICES": n}) for n in "02")
    assert (first["status"], first["is_cold"], third["is_cold"]) == ("ready", True, False)
    assert "CUDA_VISIBLE_DEVICES=''" in finding(
        machine.ensure(env={"CUDA_VISIBLE_DEVICES": ""}), "no-gpu"
    )


@pytest.mark.parametrize(
    ("init", "code"),
    [("abort()", "driver-failed"), ("return 803", "driver-failed"), ("pause()", "probe-timeout")],
)
def test_a_driver_that_fails_is_a_finding(machine, init, code):
    machine.install("3.4.0")
    machine.add_gpus(80, init=init)
    assert code in codes(machine.ensure(env={"TCPROV_TIMEOUT": "4"}))


@pytest.mark.parametrize("release", matrix.TRITONS)
def test_every_triton_says_which_ptxas_it_reads(machine, release):
    bundle = machine.install(release)
    runner = Runner(machine.python, machine.env, str(machine.folder), 300)
    known = manifest.load(str(lab.MANIFEST))
    triton = find_machine(runner, Driver(), (Gpu(80), Gpu(120)), matrix.VARIABLES).triton
    second = known.rules_for(triton.release).second
    variables = [lookup.variable for _, lookup in triton.lookups]
    assert variables == ["TRITON_PTXAS_PATH", second.variable if second else "TRITON_PTXAS_PATH"]
    assert all(lookup.default.startswith(str(bundle)) for _, lookup in triton.lookups)


def test_neither_torch_nor_triton(machine):
    machine.install()
    report = machine.ensure()
    assert (report["status"], report["backend"], codes(report, "error")) == (
        "unusable",
        None,
        ["torch-missing"],
    )


def test_the_assumed_driver_is_stated(gb10):
    report = gb10.ensure("--dry-run", env={"TCPROV_DRIVER_CUDA": None})
    assert "CUDA 12 is assumed" in finding(report, "driver-assumed")


@pytest.mark.parametrize(
    "build", [{"hip": "6.4", "cuda": None}, {"version": "2.8.0+xpu", "cuda": None}]
)
def test_other_accelerators_are_left_alone(machine, build):
    machine.install()
    fake_torch(machine, **build)
    report = machine.ensure()
    assert (report["status"], report["env"], codes(report)) == (
        "unchecked",
        {},
        ["platform-not-provisioned"],
    )


@pytest.mark.parametrize(
    ("disguise", "code"),
    [
        ("sys.platform = 'darwin'", "platform-not-provisioned"),
        ("sys.platform = 'freebsd14'", "platform-not-provisioned"),
        ("sys.frozen = True", "frozen-application"),
    ],
)
def test_places_where_no_probe_runs(machine, disguise, code):
    source = f"import sys, tcprov\n{disguise}\n"
    source += "report = tcprov.activate(); print(report.status, report.findings[0].code)"
    assert machine.program(source).stdout == f"unchecked {code}\n"


@pytest.mark.parametrize(
    ("torch", "status", "code", "words"),
    [
        ({"cuda": None}, "ready", "torch-cpu-only", "CPU-only"),
        ({"cuda": "13.0"}, "unusable", "torch-too-new-for-driver", "only CUDA 12.8"),
        ({"archs": "sm_90"}, "unusable", "torch-no-code", "built for sm_90"),
        ({"archs": "compute_75"}, "repaired", "torch-ptx-only", "no ready code"),
        ({"requires": "triton==3.5.0"}, "ready", "triton-mismatch", "pip install triton==3.5.0"),
    ],
)
def test_faults_of_torch_are_named(machine, torch, status, code, words):
    machine.install("3.4.0")
    machine.target(86, "12.8")  # not a data-centre GPU, which a newer libcuda would serve
    fake_torch(machine, **torch)
    report = machine.ensure("--dry-run")
    assert report["status"] == status and words in finding(report, code)


def test_strict_refuses_a_torch_for_the_cpu_where_a_gpu_is_named(machine):
    machine.install("3.4.0")
    machine.target(86, "12.8")
    fake_torch(machine, cuda=None)
    machine.ensure(code=0)
    assert "torch-cpu-only" in codes(machine.ensure("--strict", code=1))
    run = machine.tcprov("run", "--strict", "--", "echo", "started", code=1)
    assert not run.stdout and "[torch-cpu-only]" in run.stderr
    assert run.stderr.endswith("not started, because --strict is not met.\n")


def test_nothing_is_downloaded_for_a_torch_that_cannot_run(gb10):
    fake_torch(gb10, cuda="12.4")
    assert "torch-no-code" in codes(gb10.ensure(), "error") and not gb10.index.requests


def test_the_drivers_jit_cache_is_repaired_where_it_will_be_needed(machine):
    machine.install("3.4.0")
    machine.target(80, "12.8")
    fake_torch(machine, archs="compute_75")
    broken = {
        "CUDA_CACHE_DISABLE": "1",
        "CUDA_CACHE_MAXSIZE": "1000",
        "CUDA_CACHE_PATH": "/etc/passwd/x",
    }
    env = machine.ensure(env=broken)["env"]
    assert (env["CUDA_CACHE_DISABLE"], env["CUDA_CACHE_MAXSIZE"]) == ("0", str(4 << 30))
    assert env["CUDA_CACHE_PATH"].startswith(str(machine.cache))


def test_a_wait_for_the_drivers_jit_is_not_a_hang(machine):
    machine.install()  # with no Triton, whose kernels this stand-in cannot run
    machine.add_gpus(80)
    fake_torch(machine, archs="compute_75")
    with (lab.site_packages(machine.python) / "torch/__init__.py").open("a") as file:
        file.write("import time; manual_seed = lambda seed: time.sleep(9)\n")
    report = machine.ensure("--fallback", "eager", env={"TCPROV_TIMEOUT": "6"})
    assert "torch-ptx-only" in codes(report) and "probe-timeout" not in codes(report)


def test_triton_absent(machine):
    machine.install(torch="2.8.0")
    machine.target(80, "12.8")
    report = machine.ensure()
    assert report["status"] == "fallback" and "pip install triton==3.4.0" in finding(
        report, "triton-missing"
    )


def test_a_container_without_its_gpu_and_a_torch_without_bytecode(machine):
    machine.install()
    fake_torch(machine)
    report = machine.ensure(
        "--dry-run", env={"NVIDIA_VISIBLE_DEVICES": "void", "PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert "--gpus all" in finding(report, "container-without-gpu")
    assert "tcprov keeps that bytecode" in finding(report, "torch-no-bytecode")


def test_two_owners_of_triton_and_a_missing_cuda_h(machine):
    triton = machine.install("3.4.0", breakable=True)
    machine.target(80, "12.8")
    shutil.copytree(
        triton.with_name("triton-3.4.0.dist-info"),
        triton.with_name("pytorch_triton-3.3.0.dist-info"),
    )
    (triton / "backends/nvidia/include/cuda.h").unlink()
    report = machine.ensure("--dry-run")
    assert "pip uninstall -y pytorch-triton triton" in finding(report, "triton-owned-twice")
    assert "will use cuda.h" in finding(report, "cuda-header-missing")


def test_an_old_triton_without_setuptools(machine):
    python = lab.environment(machine.folder / "bare", [lab.layer("triton==3.1.0")])
    report = machine.ensure("--python", python, "--arch", "80")
    assert "pip install setuptools" in finding(report, "setuptools-missing")


def faulty_ptxas(machine, action):
    """Answers like ptxas 12.8, but does `action` when asked to assemble."""
    real = lab.ptxas("12.8")
    text = f'case "$1" in --version|--help) exec {real} "$1";; esac\n{action}'
    machine.env["TRITON_PTXAS_PATH"] = script(machine.folder / "faulty/ptxas", text)


def test_a_ptxas_that_the_smoke_test_rejects_gives_way(machine):
    machine.install("3.4.0")
    machine.target(80, "12.8")
    faulty_ptxas(machine, "kill -SEGV $$")
    report = machine.ensure()
    assert codes(report, "fixed") == ["ptxas-rejected"] and machine.witness(80, report)


@pytest.mark.parametrize(
    ("action", "status", "code", "words"),
    [
        ("kill -ABRT $PPID", "unusable", "smoke-failed", "signal 6"),
        ("yes >/proc/$PPID/fd/1", "unusable", "smoke-failed", "printed more than"),
        ("sleep 600", "unchecked", "probe-timeout", "TCPROV_TIMEOUT"),
        ("echo CUDA error: out of memory >&2; exit 1", "unchecked", "gpu-busy", "busy"),
    ],
)
def test_a_child_that_aborts_floods_or_hangs_is_a_finding(machine, action, status, code, words):
    machine.install("3.4.0")
    machine.target(80, "12.8")
    faulty_ptxas(machine, action)
    report = machine.ensure(env={"TCPROV_TIMEOUT": "8" if "sleep" in action else None})
    assert report["status"] == status and words in finding(report, code)
    assert not machine.index.requests
