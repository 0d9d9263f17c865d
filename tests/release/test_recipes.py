"""The guide's recipes for a container and a cluster, with a stand-in for the GPU's driver."""

import os
import shutil
import socket
import sys
import time

import lab
import pytest
from machine import BUILD

pytestmark = pytest.mark.slow
COLD = "Testing the compiler"


def test_the_container_recipe_as_another_user_with_a_read_only_cache(machine, built):
    opt = machine.folder / "opt"
    for name in ("cache", "driver", "kernels"):
        (opt / name).mkdir(parents=True)
    lab.call(
        lab.UV,
        "pip",
        "install",
        "--target",
        opt / "site",
        "--python",
        sys.executable,
        built["wheel"],
    )
    lab.breakable_copy(lab.triton("3.4.0")[0], opt / "triton")
    shutil.copy(lab.ROOT / "tests/witness.py", opt)
    driver = machine.add_gpus(121, on_path=False, link_name=False)
    machine.env.update(
        PYTHONPATH="/opt/site:/opt/triton:/opt", TCPROV_CACHE_DIR="/opt/cache/tcprov"
    )
    machine.env.update(
        TCPROV_CONDA_CHANNEL=machine.index.channel, TCPROV_NO_SYSTEM=None, TMPDIR=None
    )
    root = ["bwrap", "--ro-bind", lab.slim_debian(), "/", "--proc", "/proc", "--dev", "/dev"]
    root += ["--perms", "1777", "--tmpfs", "/tmp", "--chdir", "/"]
    tcprov = ["python3", "-m", "tcprov"]

    build = [*root, "--bind", opt, "/opt", "--tmpfs", "/root"]
    ensure = ["ensure", "--strict", "--arch", "9.0 12.1", "--driver-cuda", "13.0"]
    said = machine.run(*build, *tcprov, *ensure, env={"HOME": "/root"}).stdout
    assert all(words in said for words in ("zig cc", "Python.h", "ptxas 12.9"))

    start = [*root, "--ro-bind", opt, "/opt", "--ro-bind", driver, "/opt/driver", "--unshare-net"]
    volume = machine.folder / "volume"
    volume.mkdir()
    volume.chmod(0o1777)
    start += ["--bind", volume, "/opt/kernels"]
    start += ["--cap-add", "ALL", "setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"]
    kernel = "witness.compile_kernel(witness.total, 121); print(witness.last_ptxas())"
    program = ["python3", "-c", f"{BUILD}; import witness; {kernel}"]
    machine.env.update(HOME="/", LD_LIBRARY_PATH="/opt/driver", TCPROV_KERNEL_CACHE="/opt/kernels")
    machine.run(*start, *program, code=1)
    built = []
    for _container in range(2):
        run = machine.run(*start, *tcprov, "run", "--", *program)
        assert run.stdout.startswith("/opt/cache/tcprov/") and "Downloading" not in run.stderr
        files = [
            *volume.glob("uid-4321/triton.*/*/*.so"),
            *volume.glob("uid-4321/triton.*/*/*.cubin"),
        ]
        built.append({path: path.stat().st_mtime_ns for path in files})
    assert built[0] == built[1] and len(built[0]) == 2


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def slurm(machine):
    """One node on loopback, which claims four processors."""
    if not shutil.which("slurmd") or os.getuid():
        pytest.skip("needs root, and Debian's slurmctld, slurmd and slurm-client")
    folder, node = machine.folder / "slurm", socket.gethostname().partition(".")[0]
    folder.mkdir()
    settings = f"""
        ClusterName=test
        SlurmctldHost={node}(127.0.0.1)
        SlurmctldPort={free_port()}
        SlurmdPort={free_port()}
        AuthType=auth/none
        CredType=cred/none
        ProctrackType=proctrack/linuxproc
        MpiDefault=none
        SlurmdParameters=config_overrides
        StateSaveLocation={folder}
        SlurmdSpoolDir=/tmp/slurmd-{os.getpid()}
        SlurmctldPidFile={folder}/controller.pid
        SlurmdPidFile={folder}/node.pid
        NodeName={node} NodeAddr=127.0.0.1 CPUs=4
        PartitionName=all Nodes=ALL Default=YES
    """
    (folder / "slurm.conf").write_text("\n".join(line.strip() for line in settings.splitlines()))
    machine.env["SLURM_CONF"] = folder / "slurm.conf"
    with (folder / "log").open("w") as log:
        start = (shutil.which(name) for name in ("slurmctld", "slurmd"))
        daemons = [machine.start(program, "-D", stdout=log, stderr=log) for program in start]
    try:
        for _ in range(60):
            if "idle" in machine.run("sinfo", "-h", code=None).stdout:
                break
            assert all(daemon.poll() is None for daemon in daemons), (folder / "log").read_text()
            time.sleep(0.5)
        yield
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.wait()
        shutil.rmtree(f"/tmp/slurmd-{os.getpid()}", ignore_errors=True)


def test_the_cluster_recipe_under_slurm(machine, slurm):
    machine.install("3.4.0")
    machine.tcprov("ensure", "--arch", "GB10", "--driver-cuda", "13.0")
    machine.index.requests.clear()
    machine.add_gpus(121)
    machine.program(
        "import tcprov, witness; tcprov.activate(); print(witness.check(121))",
        env={"TCPROV_DISABLE": "1"},
        code=1,
    )
    job = [machine.python, "-m", "tcprov", "run", "--offline", "--", machine.python, "program.py"]
    run = machine.run("srun", "-n", "4", *job)
    assert [line.startswith(str(machine.cache)) for line in run.stdout.splitlines()] == [True] * 4
    assert run.stderr.count(COLD) == 1 and not machine.index.requests
