"""A libcuda that does not start, and NVIDIA's forward-compatibility driver."""

import json
import sys
from pathlib import Path

import lab
import pytest
from machine import codes, cured, finding

START = "import ctypes; status = ctypes.CDLL('libcuda.so.1').cuInit(0); assert not status, status"
VERSION = """
import ctypes
version = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
print(version.value)
"""
# The hook sees an import of torch, while the check finds none on the path.
IMPORTS_TORCH_LIKE = """
import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        if name == "torch":
            return importlib.util.spec_from_file_location(name, "torch_like.py")
sys.meta_path.append(Finder)
import torch
"""


def test_a_stale_compat_folder_that_hides_a_good_driver(host):
    stale = host.add_gpus(80, init="return 803", name="compat", on_path=False)
    host.env["LD_LIBRARY_PATH"] = f"{stale}:{host.env['LD_LIBRARY_PATH']}"
    assert "error 803" in finding(
        cured(host, "libcuda-not-found", "803", START, cause=False), "libcuda-not-found"
    )


def test_a_driver_that_does_not_start_is_never_ready(machine):
    machine.install(torch="2.14.1")
    machine.add_gpus(90, init="return 803")
    report = machine.ensure()
    assert (report["status"], codes(report, "error")) == ("unusable", ["driver-failed"])


@pytest.fixture
def old_node(host):
    """A toolkit's compat folder, with a stand-in that runs the one kernel by which it is judged."""
    (host.folder / "cuda").mkdir()
    host.add_gpus(80, cuda=13020, name="cuda/compat", on_path=False, runs_ptx=True)
    host.env.update(CUDA_HOME=host.folder / "cuda", TCPROV_NO_SYSTEM="0", TCPROV_COMPAT="13.2")
    # It loads libcuda at import, as torch does.
    (host.folder / "torch_like.py").write_text(VERSION)
    return host


def test_it_is_loaded_before_torch_by_activate_run_and_env(old_node):
    assert old_node.program(VERSION).stdout == "13000\n"
    assert (
        old_node.program(f"import tcprov; tcprov.activate(strict=True){VERSION}").stdout
        == "13020\n"
    )
    assert old_node.tcprov("run", old_node.python, "torch_like.py").stdout == "13020\n"
    run = old_node.tcprov("env")
    assert "libcuda-compat-" in run.stdout and "for this node alone" in run.stderr
    assert "libcuda-compat-" not in old_node.tcprov("env", "--if-needed").stdout
    assert "compat-driver" in codes(old_node.ensure()) and not old_node.index.requests


@pytest.mark.parametrize("is_own", [True, False], ids=["own", "another"])
def test_the_hook_loads_it_from_a_cached_plan(old_node, is_own):
    python = str(lab.environment(old_node.folder / "hooked", lab.triton("3.4.0"), is_own))
    tcprov = [python if is_own else sys.executable, "-m", "tcprov"]
    old_node.run(*tcprov, "hook", "install", "--python", python)
    program = [python, "-c", IMPORTS_TORCH_LIKE]
    assert old_node.run(*program).stdout == "13000\n"
    assert "[fix]" in old_node.run(*tcprov, "doctor", "--python", python, code=1).stdout
    old_node.run(*tcprov, "ensure", "--python", python)
    assert old_node.run(*program).stdout == "13020\n"
    assert "[hook] Driver" in old_node.run(*tcprov, "doctor", "--python", python).stdout


def test_after_torch_has_loaded_libcuda_it_says_what_to_change(old_node):
    run = old_node.program("""
        import sys, tcprov, torch_like
        sys.modules["torch"] = torch_like
        report = tcprov.activate()
        print(report.status, report.findings[-1].code)
    """)
    assert run.stdout.split()[1:] == ["unusable", "driver-too-late"]
    assert "before `import torch`" in run.stderr


def test_one_that_runs_no_kernel_is_not_used(host):
    (host.folder / "cuda").mkdir()
    host.add_gpus(80, cuda=13020, name="cuda/compat", on_path=False)
    host.env.update(CUDA_HOME=host.folder / "cuda", TCPROV_NO_SYSTEM="0")
    report = host.ensure("--compat", "13.2", "--offline")
    assert "compat-driver-fails" in codes(report, "error") and not report["env"]


def test_for_another_node_it_is_fetched_and_kept_out_of_the_variables(machine):
    machine.install("3.8.0", "2.14.1")
    machine.target(80, "12.4")
    machine.env["TCPROV_CONDA_CHANNEL"] = machine.index.channel
    report = machine.ensure()
    assert report["proof"] == "compiled" and "LD_LIBRARY_PATH" not in report["env"]
    assert "untested" in finding(report, "compat-driver-untested")
    library = Path(machine.tcprov("install", "--offline", "driver==13.1").stdout.strip())
    ask = VERSION.replace("libcuda.so.1", str(library))
    assert library.name == "libcuda.so.1" and machine.program(ask).stdout == "13010\n"


@pytest.mark.parametrize(
    ("gpu", "driver", "errors"),
    [("H100", "12.6", ["torch-too-new-for-driver"]), ("V100", "12.4", ["torch-no-code"])],
)
def test_none_is_fetched_that_could_not_help(machine, gpu, driver, errors):
    machine.install("3.8.0", "2.14.1")
    machine.target(gpu, driver)
    machine.env["TCPROV_CONDA_CHANNEL"] = machine.index.channel
    report = machine.ensure()
    assert (report["status"], codes(report, "error")) == ("unusable", errors)
    assert "cu126" in finding(report, errors[0]) and not machine.index.requests
    assert gpu != "V100" or codes(report)[0] == "torch-no-code"


@pytest.mark.parametrize(
    "version", ["13.1", *(pytest.param(v, marks=pytest.mark.slow) for v in ("12.9", "13.2"))]
)
def test_the_manifest_has_the_branches_that_each_library_lists(machine, version):
    machine.env["TCPROV_CONDA_CHANNEL"] = machine.index.channel
    library = machine.tcprov("install", f"driver=={version}").stdout.strip()
    note = machine.run(lab.program("readelf"), "-p", ".note.cuda.fwd_compatibility", library).stdout
    listed = json.loads(note[note.index("{") : note.index("}") + 1])
    assert lab.tool("driver", version)["branches"] == listed["driver"]
