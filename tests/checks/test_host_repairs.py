"""The compiler, headers, libcuda and folders: first the real failure, then the cure."""

import shutil

import lab
import pytest
from machine import BUILD, QUICKER, cured, finding, hide_headers, script


@pytest.mark.parametrize(
    ("triton", "driver", "error"),
    [
        ("3.4.0", {"link_name": False}, "cannot find -lcuda"),
        ("3.6.0", {"on_path": False}, "libcuda.so.1"),
    ],
)
def test_libcuda_by_another_name_or_off_the_loaders_path(machine, triton, driver, error):
    machine.install(triton)
    folder = machine.add_gpus(80, **driver)
    if "on_path" in driver:
        machine.env["TRITON_LIBCUDA_PATH"] = folder
    cured(machine, "libcuda-not-found", error)


def test_libcuda_for_triton_2_1_which_asks_ldconfig(machine):
    machine.install("2.1.0")
    build = "import triton.common.build as b; b.is_hip = bool\n"  # its own imports torch
    build += "from triton.runtime.driver import CudaUtils; CudaUtils()"
    machine.add_gpus(80)
    cured(
        machine,
        "libcuda-not-found",
        "ldconfig",
        build,
    )


def test_a_stub_that_shadows_libcuda(host):
    stub = host.add_gpus(80, init="return 34", name="stubs", on_path=False)
    host.env["LD_LIBRARY_PATH"] = f"{stub}:{host.env['LD_LIBRARY_PATH']}"
    start = (
        "import ctypes; status = ctypes.CDLL('libcuda.so.1').cuInit(0); assert not status, status"
    )
    assert "a stub" in finding(
        cured(host, "libcuda-not-found", "34", start, cause=False), "libcuda-not-found"
    )


@pytest.mark.parametrize(
    ("variable", "options", "error"),
    [
        ("TRITON_CACHE_DIR", "ro", "Read-only"),
        ("TRITON_CACHE_DIR", "noexec", "failed to map segment"),
        ("TRITON_CACHE_DIR", "size=4k", "No space left"),
        ("TMPDIR", "size=8k", "Error"),
    ],
)
def test_folders_that_cannot_serve(host, mounts, variable, options, error):
    host.env[variable] = host.folder / "mounted"
    host.mount(host.env[variable], options)
    assert variable in cured(host, "folder-unusable", error)["env"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("torch", "python"), [("2.0.1", "3.10"), ("2.5.1", lab.OWN_PYTHON), ("2.8.0", lab.OWN_PYTHON)]
)
def test_no_user_name(machine, mounts, torch, python):
    machine.install(torch=torch, python=python)
    machine.prefix = ["unshare", "--map-user=4242", "--map-group=4242"]
    machine.env.update(QUICKER)
    compiling = "import torch; torch.compile(lambda x: x + 1)(torch.ones(2))"
    cured(machine, "folder-unusable", "uid not found", compiling)


def test_a_corrupt_cache_is_named_and_left_for_a_clean_folder(host):
    host.program(BUILD)
    [module] = host.home.glob(".triton/cache/*/*.so")
    module.write_bytes(b"")
    assert "could not be loaded" in host.program(BUILD).stderr
    module.write_bytes(b"")
    report = host.ensure()
    assert str(module) in finding(report, "cache-corrupt") and module.exists()
    assert not host.program(BUILD, env=report["env"]).stderr and module.read_bytes() == b""


def test_after_the_compiler_check_crashes_the_headers_and_libcuda_are_still_checked(machine):
    machine.install("3.4.0")
    machine.add_gpus(80, link_name=False)
    patch = "import tcprov.detect.compilers as c; c.tritons_choice = lambda *arguments: 1 / 0"
    source = "import tcprov; print(*(finding.code for finding in tcprov.activate().findings))"
    run = machine.program(source, env=machine.patching(patch))
    assert run.stdout == "check-crashed libcuda-not-found\n"


def test_a_cc_that_names_nothing(host):
    host.env["CC"] = "/gone/cc"
    cured(host, "compiler-missing", "/gone/cc")


def test_a_broken_cc_gives_way_for_tritons_builds_only(host):
    host.env["CC"] = script(host.folder / "theirs", "echo theirs: cannot execute as >&2; exit 1")
    report = cured(host, "compiler-missing", "cannot execute as", cause="c-build-failed")
    assert not host.index.requests
    assert "theirs" in host.run(report["env"]["CC"], "-O2", "-shared", "x.c", code=1).stderr


def test_condas_compiler_is_found_under_its_long_name(host):
    gcc = script(
        host.folder / "conda/bin/x86_64-conda-linux-gnu-gcc", 'PATH=/usr/bin exec gcc "$@"'
    )
    host.env.update(PATH="/nowhere", CONDA_PREFIX=gcc.parent.parent)
    assert str(gcc) in finding(
        cured(host, "compiler-missing", "Failed to find C compiler"), "compiler-missing"
    )


def test_with_no_compiler_zig_is_downloaded_at_image_build_and_serves_offline(host):
    host.env["PATH"] = "/nowhere"
    assert "install cc" not in finding(host.ensure("--offline"), "compiler-missing")
    run = host.tcprov(
        "ensure", "--arch", "80", "--driver-cuda", "13.0", env={"LD_LIBRARY_PATH": None}
    )
    assert "Downloading zig cc 0.17.1 (101" in run.stderr
    host.env["TCPROV_OFFLINE"] = "1"
    cured(host, "compiler-missing", "Failed to find C compiler")
    assert host.tcprov("install", "cc").stdout.endswith("/bin/cc\n")


def test_python_h_is_borrowed_from_an_installation_of_the_same_version(host, mounts):
    include = hide_headers(host, host.python)
    (host.folder / "bin").mkdir()  # PATH must not lead to the system's own headers
    host.env["PATH"] = script(host.folder / "bin/gcc", 'PATH=/usr/bin exec gcc "$@"').parent
    report = host.ensure("--offline")
    assert (
        " install " in finding(report, "python-headers-missing") and report["status"] == "unusable"
    )
    shutil.copytree(include, host.folder / "other/include" / include.name)
    host.env["CONDA_PREFIX"] = host.folder / "other"
    assert not cured(host, "python-headers-missing", "Python.h: No such file")["downloaded_bytes"]


def test_debians_python_gets_conda_forges_headers_from_the_named_source_alone(host, mounts):
    host.use_debians_python()
    hide_headers(host, host.python)
    apt = script(host.folder / "bin/apt-get", f"touch {host.folder}/apt-has-run")
    host.env.update(PATH=f"{apt.parent}:/usr/bin", TCPROV_INDEX_URL=None, TCPROV_FIND_LINKS="tools")
    assert host.ensure()["status"] == "unusable"
    download = ("download", "--dest", "tools", f"python-headers=={lab.OWN_PYTHON}")
    host.tcprov(*download, env={"TCPROV_CONDA_CHANNEL": host.index.channel})
    report = cured(host, "python-headers-missing", "Python.h: No such")
    assert str(host.cache) in report["env"]["CPATH"] and not (host.folder / "apt-has-run").exists()
