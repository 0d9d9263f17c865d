"""Machines that people have reported, on the real Triton release, judged by the witness."""

import json
import os
import shutil

import lab
import pytest
from machine import codes, finding, script

FIRST, SECOND = "TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"


def set_up(machine, triton, gpu, driver, **named):
    machine.target(gpu, driver)
    return machine.install(triton, **named)


def repaired(machine, gpu, variable, version, downloads):
    report = machine.ensure()
    assert (report["status"], report["proof"]) == ("repaired", "compiled"), report
    assert [name for name in report["env"] if name.startswith("TRITON_PTXAS")] == [variable]
    used = machine.witness(gpu, report)
    assert used.startswith(version) and used == report["ptxas"][0]["version"]
    assert bool(report["downloaded_bytes"]) == bool(machine.index.requests) == downloads
    return report


@pytest.mark.essential
def test_a_healthy_machine_is_left_alone(machine):
    set_up(machine, "3.8.0", 80, "13.0")
    report = machine.ensure()
    assert (report["status"], report["env"], report["findings"]) == ("ready", {}, [])
    assert not machine.index.requests and machine.witness(80)


@pytest.mark.parametrize(
    ("triton", "gpu", "variable", "version"),
    [("3.5.1", 121, FIRST, "12.9"), ("3.6.0", 110, SECOND, "13.0")],
)
def test_a_gpu_newer_than_the_bundle(machine, triton, gpu, variable, version):
    set_up(machine, triton, gpu, "13.0")
    assert machine.witness(gpu) is None
    report = repaired(machine, gpu, variable, version, True)
    assert codes(report) == ["ptxas-too-old-for-gpu", "wrong-results"]


def test_a_toolkit_that_this_triton_rejects_is_passed_over(machine):
    set_up(machine, "3.4.0", 103, "13.0")
    machine.env.update(PATH=f"{lab.ptxas('13.0').parent}:/usr/bin", TCPROV_NO_SYSTEM="0")
    repaired(machine, 103, FIRST, "12.9", True)


def test_a_toolkit_that_fits_is_copied_for_another_machine(machine):
    set_up(machine, "3.5.1", 121, "13.0")
    machine.env.update(CUDA_HOME=lab.ptxas("12.9").parent.parent, TCPROV_NO_SYSTEM="0")
    assert repaired(machine, 121, FIRST, "12.9", False)["env"][FIRST].startswith(str(machine.cache))


def test_the_hyphenated_variable(machine):
    triton = set_up(machine, "3.3.1", 120, "12.8", breakable=True)
    (triton / "backends/nvidia/bin/ptxas-blackwell").unlink()
    assert machine.witness(120) is None
    repaired(machine, 120, "TRITON_PTXAS-BLACKWELL_PATH", "12.8", True)
    run = machine.tcprov("env", code=1)
    assert run.stdout == "false\n" and "tcprov run" in run.stderr
    machine.tcprov("run", "--", machine.python, lab.ROOT / "tests/witness.py", "120")


def test_an_old_driver_gets_a_ptxas_older_than_the_bundle(machine):
    set_up(machine, "3.2.0", 80, "11.4")
    assert codes(repaired(machine, 80, FIRST, "11.8", True)) == ["ptxas-too-new-for-driver"]


def test_a_cuda_12_driver_on_hopper_with_a_miscompile_that_has_no_cure_is_warned(machine):
    set_up(machine, "3.9.0", 90, "12.4")
    manifest = json.loads(lab.MANIFEST.read_text())
    manifest["advisories"][0].update(ptxas=[["12.2", "13.0"]], canary=None)
    (machine.folder / "manifest.json").write_text(json.dumps(manifest))
    machine.env["TCPROV_MANIFEST"] = "manifest.json"
    report = repaired(machine, 90, SECOND, "12.9", False)
    [warning] = [found for found in report["findings"] if found["severity"] == "warning"]
    assert warning["code"] == "wrong-results"
    assert "update the NVIDIA driver to 580" in warning["hint"]
    machine.tcprov("ensure", "--strict", code=1)
    assert "wrong results" in machine.program("import tcprov; tcprov.activate()").stderr


def test_a_variable_too_new_for_triton_goes_back_to_the_bundle(machine):
    set_up(machine, "3.1.0", 89, "12.6")
    machine.env[FIRST] = lab.ptxas("12.6")
    assert machine.witness(89) is None
    assert FIRST in finding(repaired(machine, 89, FIRST, "12.4", False), "ptxas-too-new-for-triton")


def test_a_cuda_13_ptxas_is_known_to_lack_sm_70(machine):
    set_up(machine, "3.5.1", 70, "13.0")
    machine.env["TRITON_PTXAS_PATH"] = str(lab.ptxas("13.0"))
    assert "no longer supports" in finding(machine.ensure("--dry-run"), "ptxas-too-new-for-gpu")


def test_a_variable_that_works_is_kept(machine):
    set_up(machine, "3.5.1", 86, "12.8")
    report = machine.ensure(env={FIRST: lab.ptxas("12.4")})
    assert (report["status"], report["env"]) == ("ready", {})
    assert report["ptxas"][0]["version"].startswith("12.4")


def test_a_missing_bundle(machine):
    triton = set_up(machine, "3.8.0", 80, "12.8", breakable=True)
    shutil.rmtree(triton / "backends/nvidia/bin")
    assert machine.witness(80) is None
    assert codes(repaired(machine, 80, FIRST, "12.9", True)) == ["ptxas-missing"]


def test_a_bundle_without_its_execute_bit_is_copied(machine):
    folder = set_up(machine, "3.6.0", 90, "12.8", breakable=True) / "backends/nvidia/bin"
    for path in list(folder.glob("ptxas*")):
        content = path.read_bytes()
        path.unlink()
        path.write_bytes(content)
    assert machine.witness(90) is None
    assert repaired(machine, 90, FIRST, "12.8", False)["env"][FIRST].startswith(str(machine.cache))


@pytest.mark.parametrize("value", ["", "/usr", "/no/such/ptxas"])
def test_a_variable_that_names_no_program(machine, value):
    set_up(machine, "3.5.1", 86, "12.8")
    machine.env[FIRST] = value
    assert FIRST in finding(repaired(machine, 86, FIRST, "12.8", False), "ptxas-variable-invalid")


def test_triton_requires_cuda_11_4(machine):
    triton = set_up(machine, "2.0.0", 80, "11.1", breakable=True)
    shutil.rmtree(triton / "third_party/cuda/bin")
    old = script(machine.folder / "old/ptxas", "echo \"release 11.1, V11.1.105 'sm_80'\"")
    machine.env.update(PATH=f"{old.parent}:/usr/bin", TCPROV_NO_SYSTEM="0")
    assert machine.witness(80) is None
    report = repaired(machine, 80, FIRST, "11.8", True)
    assert "11.8" in report["env"]["TRITON_CACHE_DIR"]  # this release's cache key ignores ptxas


def test_a_failing_dot_is_only_a_warning(machine):
    set_up(machine, "3.3.1", 75, "12.8")
    report = machine.ensure()
    assert (report["status"], codes(report, "warning")) == ("ready", ["dot-fails"])
    assert machine.witness(75) and not machine.witness(75, None, "square")
    assert not machine.index.requests


@pytest.mark.parametrize(
    ("triton", "gpu", "driver", "code", "cures"),
    [
        ("2.1.0", 120, "12.8", "triton-too-old-for-gpu", ["torch>=2.7"]),
        ("2.1.0", 90, "11.8", "driver-too-old", ["driver to 525"]),
        ("3.8.0", 199, "13.0", "no-ptxas-for-gpu", ["--ptxas"]),
    ],
)
def test_what_no_ptxas_cures(machine, triton, gpu, driver, code, cures):
    set_up(machine, triton, gpu, driver)
    report = machine.ensure()
    assert (report["status"], report["env"], codes(report, "error")) == ("unusable", {}, [code])
    assert all(cure in finding(report, code) for cure in cures)
    assert not machine.index.requests


@pytest.mark.parametrize(
    ("triton", "torch", "status"),
    [
        ("3.8.0", "2.14.1", "unusable"),
        pytest.param("3.2.0", "2.6.0", "fallback", marks=pytest.mark.slow),
    ],
)
def test_a_gpu_too_old_for_inductor(machine, triton, torch, status):
    set_up(machine, triton, 61, "12.8", torch=torch)
    report = machine.ensure()
    assert report["status"] == status and "gpu-too-old" in codes(report, "error")
    assert not machine.index.requests


def test_a_space_in_the_cache_path_is_avoided_where_triton_uses_a_shell(machine):
    set_up(machine, "3.1.0", 80, "11.8")
    machine.env["TCPROV_CACHE_DIR"] = machine.folder / "my cache"
    assert " " not in repaired(machine, 80, FIRST, "11.8", True)["env"][FIRST]


def test_both_variables_at_once(machine):
    set_up(machine, "3.6.0", "8.0;11.0+PTX", "13.0")
    report = machine.ensure(env={FIRST: "/no/such/ptxas"})
    assert [machine.witness(gpu, report)[:4] for gpu in (80, 110)] == ["12.8", "13.0"]


def test_a_triton_newer_than_the_manifest_is_asked(machine):
    set_up(machine, "3.9.0", 90, "12.4")
    manifest = {**json.loads(lab.MANIFEST.read_text()), "advisories": []}
    assert manifest["triton"].pop()["release"] == "3.9"
    (machine.folder / "manifest.json").write_text(json.dumps(manifest))
    machine.env["TCPROV_MANIFEST"] = "manifest.json"
    repaired(machine, 90, SECOND, "12.9", False)  # by 3.8's rules it would be the first variable


@pytest.mark.essential
def test_a_pinned_ptxas(gb10):
    assert codes(gb10.ensure("--ptxas", "bundled"), "error") == ["ptxas-pin-unfit"]
    report = gb10.ensure("--ptxas", "12.4", "--arch", "80")
    assert gb10.witness(80, report).startswith("12.4")
    assert gb10.witness(121, gb10.ensure("--ptxas", lab.ptxas("12.9"))) == "12.9.86"


def test_a_folder_from_pip_download_with_another_release_that_fits(machine):
    machine.install("3.5.1")
    machine.target(121, "13.0")
    pip = [machine.python, "-m", "pip", "--isolated", "download", "--no-deps", "-d", "wheels"]
    machine.run(
        *pip,
        "-i",
        machine.index.url,
        "nvidia-cuda-nvcc==13.0.88",
        env={"PIP_CONFIG_FILE": os.devnull},
    )
    report = machine.ensure(env={"TCPROV_FIND_LINKS": "wheels", "TCPROV_INDEX_URL": None})
    assert machine.witness(121, report) == "13.0.88"
