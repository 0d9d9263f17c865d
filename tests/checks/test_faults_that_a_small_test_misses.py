"""Machines that pass a trivial test and still fail the user: first the failure, then the cure."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import lab
import pytest
from machine import BUILD, QUICKER, codes, cured, finding, hide_headers, script

slow = pytest.mark.slow


@pytest.fixture
def triton_3_1(machine):
    """Triton 3.1 trusts whatever is in its cache."""
    machine.install("3.1.0")
    machine.driver = machine.add_gpus(80)
    return machine


@pytest.mark.parametrize(
    "release",
    [
        "2.0.0",
        "2.1.0",
        "3.0.0",
        "3.9.0",
        *(pytest.param(v, marks=slow) for v in ("2.3.1", "3.3.1", "3.6.0")),
    ],
)
def test_a_compiler_that_fails_only_on_tritons_cuda_utils_gives_way_with_no_gpu(machine, release):
    machine.install(release)
    machine.target(80, "12.8")
    refusal = 'case "$*" in *-l*cuda*) echo "x.c:1: error: C99 is needed" >&2; exit 1;; esac'
    machine.env["CC"] = script(machine.folder / "old/gcc", f'{refusal}; exec gcc "$@"')
    report = machine.ensure()
    text = finding(report, "compiler-missing")
    assert report["status"] == "repaired" and "C99 is needed" in text and "/bin/gcc, for" in text


def test_an_empty_libcuda_so_and_the_cuda_utils_that_it_leaves_in_the_cache(triton_3_1):
    (triton_3_1.driver / "libcuda.so").unlink()
    (triton_3_1.driver / "libcuda.so").touch()
    report = cured(triton_3_1, "libcuda-not-found", "undefined symbol: cu")
    assert codes(report, "fixed") == ["libcuda-not-found", "cache-corrupt"]


@pytest.mark.parametrize("damage", ["badly linked", "cut short"])
def test_a_bad_cuda_utils_is_found_however_large_tritons_cache_is(triton_3_1, damage):
    triton_3_1.program(BUILD)
    [helper] = triton_3_1.home.glob(".triton/cache/*/*.so")
    if damage == "cut short":
        helper.write_bytes(helper.read_bytes()[:600])
    else:
        source = "int cuGone(void); int PyInit_cuda_utils(void) { return cuGone(); }"
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", helper]
        subprocess.run(command, input=source, text=True, check=True)
        # In a huge cache, the search runs out of time before it comes to this file.
        no_time = "import tcprov.detect.damaged_caches as search; search.QUICK_SECONDS = 0"
        triton_3_1.env.update(triton_3_1.patching(no_time))
    before = helper.read_bytes()
    assert triton_3_1.program(BUILD, code=None).returncode
    triton_3_1.program(f"import tcprov; tcprov.activate(strict=True)\n{BUILD}")
    assert (
        str(helper) in finding(triton_3_1.ensure(), "cache-corrupt")
        and helper.read_bytes() == before
    )


def without_cuda_h(machine):
    triton = machine.install("3.4.0", breakable=True)
    machine.add_gpus(80)
    header = machine.folder / "toolkit/include/cuda.h"
    header.parent.mkdir(parents=True)
    (triton / "backends/nvidia/include/cuda.h").rename(header)
    return header


def test_cuda_h_from_the_folder_that_nvidias_images_name_needs_no_repair(machine):
    machine.env["TRITON_CUDACRT_PATH"] = without_cuda_h(machine).parent
    machine.program(BUILD)
    assert machine.ensure()["status"] == "ready"


@pytest.mark.parametrize("source", ["toolkit", "wheel", "download"])
def test_cuda_h_is_found_or_fetched(machine, source):
    header = without_cuda_h(machine)
    if source == "toolkit":
        machine.env.update(CUDA_HOME=header.parents[1], TCPROV_NO_SYSTEM="0")
    elif source == "wheel":
        shutil.copytree(header.parents[1], lab.site_packages(machine.python) / "nvidia/cu13")
    cured(machine, "cuda-header-missing", "cuda.h: No such file")
    assert bool(machine.index.requests) == (source == "download")


def test_python_h_comes_from_conda_forge(host, mounts):
    hide_headers(host, host.python)
    host.env["PATH"] = script(host.folder / "bin/gcc", 'PATH=/usr/bin exec gcc "$@"').parent
    host.env["TCPROV_CONDA_CHANNEL"] = host.index.channel
    report = cured(host, "python-headers-missing", "Python.h: No such file")
    assert "/python-headers-3." in report["env"]["CPATH"]


def test_a_triton_that_inductor_refuses_is_named_with_no_gpu(machine):
    machine.install("3.5.1", "2.8.0")
    machine.target(80, "12.8")
    assert (
        "triton_key"
        in machine.program(
            "import torch; torch.compile(lambda x: x + 1)(torch.ones(1))",
            fails_with="triton-mismatch",
        ).stderr
    )
    report = machine.ensure("--strict", code=1)
    assert set(codes(report, "error")) == {"triton-mismatch", "inductor-fails"}
    assert "triton_key" in finding(report, "inductor-fails")


@pytest.mark.parametrize("name", ["triton/__init__.py", "triton.py"])
def test_what_hides_triton_is_named(gb10, name):
    script(gb10.folder / name, "")
    assert "triton" in gb10.program("import triton.language", fails_with="triton-hidden").stderr
    run = gb10.program("import tcprov; print(tcprov.activate().status)")
    hider = str(gb10.folder / name.removesuffix("/__init__.py"))
    assert run.stdout == "unusable\n" and f"finds {hider}, which is not Triton" in run.stderr
    assert hider in gb10.tcprov("run", "--", gb10.python, "program.py").stderr
    command = [sys.executable, "-m", "tcprov", "ensure", "--python", gb10.python]
    assert hider in gb10.run(*command).stdout


@pytest.mark.parametrize("how", ["working folder", "python -E"])
def test_the_triton_that_this_process_imports_is_served(machine, how):
    healthy, in_need = (lab.triton(release)[0] for release in ("3.6.0", "3.4.0"))
    machine.target(121, "13.0")
    shutil.copy(lab.ROOT / "tests/witness.py", machine.folder)
    source = "import tcprov; print(tcprov.activate().status); import witness; witness.check(121)"
    if how == "python -E":
        machine.install("3.4.0")
        run = machine.run(machine.python, "-E", "-c", source, env={"PYTHONPATH": healthy})
    else:
        machine.install("3.6.0")
        assert codes(machine.ensure(), "fixed") == ["wrong-results"]  # its ptxas fits
        (machine.folder / "triton").symlink_to(in_need / "triton")
        run = machine.run(machine.python, "-c", source)
        assert f"imports Triton from {machine.folder}/triton" in run.stderr
    assert run.stdout == "repaired\n"


def test_an_old_libstdcxx_on_the_path_is_named(machine):
    machine.install(torch="2.14.1")
    library = machine.folder / "old/libstdc++.so.6"
    library.parent.mkdir()
    (machine.folder / "versions").write_text("GLIBCXX_3.4 { *; };")
    command = ["gcc", "-shared", "-xc", "/dev/null", "-o", library, "-Wl,--version-script=versions"]
    machine.run(*command)
    text = finding(machine.ensure(env={"LD_LIBRARY_PATH": library.parent}), "torch-broken")
    assert f"{library} is too old" in text and "reinstall" not in text


@pytest.mark.parametrize("when", ["before", "after"])
def test_eager_operations_are_not_sent_to_a_triton_that_cannot_work(machine, mounts, when):
    machine.install("3.8.0", "2.14.1")
    machine.target(80, "13.0")
    hide_headers(machine, machine.python)
    machine.env["PATH"] = script(machine.folder / "bin/gcc", 'PATH=/usr/bin exec gcc "$@"').parent
    source = """
        import sys, tcprov
        if sys.argv[1] == "after":
            import torch
        if sys.argv[1] != "never":
            tcprov.activate(offline=True)
        import torch._native.registry as registry
        nodes = [node for graph in registry._graphs.values() for node in graph]
        print(any(node.active and node.dsl_name == "triton" for node in nodes))
    """
    assert machine.program(source, "never").stdout == "True\n"
    assert machine.program(source, when).stdout == "False\n"


def test_changes_after_a_warm_ready_are_noticed(host, mounts):
    host.env["PATH"] = f"{host.folder}/first:/usr/bin:/bin"
    assert host.ensure()["status"] == "ready"
    report = host.ensure(env={"TRITON_LIBDEVICE_PATH": "/gone.bc"})
    assert (
        lab.witness(host.python, 80, host.environment({"TRITON_LIBDEVICE_PATH": "/gone.bc"}))
        is None
    )
    assert codes(report) == ["libdevice-missing"] and host.witness(80, report)
    broken = script(host.folder / "first/gcc", "exit 1")
    assert codes(host.ensure(), "fixed") == ["compiler-missing"]
    broken.unlink()
    assert host.ensure()["status"] == "ready"
    host.mount(Path("/usr/include"), "ro")
    assert ".h: No such file" in finding(host.ensure("--offline"), "compiler-missing")


def test_a_triton_that_ignores_triton_home_gets_a_cache(triton_3_1, mounts):
    triton_3_1.env["TRITON_HOME"] = triton_3_1.folder / "tmp"
    triton_3_1.mount(triton_3_1.home, "ro")
    cured(triton_3_1, "folder-unusable", "Read-only")


def test_an_empty_cache_variable(machine):
    machine.install("3.8.0")
    machine.add_gpus(80)
    machine.env["TRITON_CACHE_DIR"] = ""
    cured(machine, "folder-unusable", "Could not create or locate cache dir")


def test_an_empty_library_in_inductors_cache_is_seen_by_the_first_check(machine):
    machine.install(torch="2.14.1")
    machine.env.update(QUICKER)
    source = "import torch; print(torch.compile(lambda x: x.sin() * 0 + 2)(torch.ones(())).item())"
    machine.program(source)
    for library in machine.folder.glob("tmp/torchinductor_*/*/*.so"):
        library.write_bytes(b"")
    assert "file too short" in machine.program(source, fails_with="cache-corrupt").stderr
    report = machine.ensure()
    assert (report["status"], report["proof"]) == ("repaired", "ran")
    del report["env"]["TCPROV_GUARD"]
    assert machine.program(source, env=report["env"]).stdout == "2.0\n"


def test_a_cuda_12_driver_gets_a_command_for_a_torch_that_suits_it(machine):
    machine.install("3.8.0", "2.14.1")
    machine.add_gpus(90, cuda=12040)
    report = machine.ensure("--offline")
    assert "--torch-backend=cu126" in json.dumps(report["findings"])
