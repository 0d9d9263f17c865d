import os
import shlex
import shutil
import subprocess
import sys

import filelock
import lab
import pytest
from machine import Machine, script
from server import Index


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs all that the tests need, so a skip there would hide a hole."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[-1]}"
    return report


def pytest_itemcollected(item):
    if item.path.parent.name == "unit":
        item.add_marker("essential")


def pytest_collection_modifyitems(items):
    """Start the long tests under Wine first, so that no core is idle at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("windows"))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Start one more worker than there are cores, since some tests wait for time limits."""
    return len(os.sched_getaffinity(0)) + 1


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory, worker_id):
    """The temporary folder of this pytest run, which all of its workers share."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(scope="session")
def caching_gxx(run_folder):
    """A g++ that keeps Inductor's builds beside the tests' downloads."""
    cache, gxx = lab.kept("gxx-builds", os.mkdir), run_folder / "caching-gxx/g++"
    program = lab.ROOT / "tests/programs/caching_gxx.py"
    command = shlex.join(map(str, [sys.executable, "-IS", program, cache, run_folder]))
    with filelock.FileLock(run_folder / "caching-gxx.lock"):
        return gxx if gxx.exists() else script(gxx, f'exec {command} "$@"')


@pytest.fixture(scope="session")
def shared_results(run_folder):
    (run_folder / "smoke-tests").mkdir(exist_ok=True)
    return run_folder / "smoke-tests"


@pytest.fixture
def index():
    with Index() as server:
        yield server


@pytest.fixture
def machine(tmp_path, index, caching_gxx, shared_results):
    machine = Machine(tmp_path, index, caching_gxx, shared_results)
    yield machine
    machine.kill_processes()
    shutil.rmtree(tmp_path, ignore_errors=True)  # toolkits add up to gigabytes


@pytest.fixture(params=[pytest.param("newest", marks=pytest.mark.essential), "oldest"])
def dependencies(request, machine):
    """Runs a test twice: with tcprov's dependencies as they are installed, and at their floors."""
    if request.param == "oldest":
        machine.env["PYTHONPATH"] = lab.oldest_dependencies()
    return request.param


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    if os.environ.get("TCPROV_TEST_WHEEL"):  # for a machine with no network to build one
        return {"wheel": os.path.abspath(os.environ["TCPROV_TEST_WHEEL"])}
    folder = tmp_path_factory.mktemp("dist")
    lab.call(lab.UV, "build", "-q", "-o", folder, lab.ROOT)
    return {
        "wheel": next(folder.glob("*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+{lab.ROOT.as_uri()}",
    }


@pytest.fixture
def mounts():
    unshare, mount = lab.program("unshare"), lab.program("mount")
    if subprocess.run([unshare, "-rm", mount, "-t", "tmpfs", "tmpfs", "/mnt"]).returncode:
        pytest.skip("this machine allows no private mounts")


@pytest.fixture
def gb10(machine):
    """Triton 3.4.0 for sm_121: broken until ptxas 12.9 is downloaded."""
    machine.install("3.4.0")
    machine.target("sm_121", "13.0")
    return machine


@pytest.fixture
def host(machine):
    """A healthy Triton 3.4.0, with a stand-in for the driver."""
    machine.install("3.4.0")
    machine.add_gpus(80)
    return machine


@pytest.fixture
def no_cxx(machine):
    """A CPU machine on which Inductor has no C++ compiler, and none can be fetched."""
    machine.install(torch="2.14.1")
    machine.env["PATH"] = "/nowhere"
    return machine
