"""What is cached, what outdates it, and ranks that start together."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import lab
import pytest
from machine import INTERRUPTIBLE, codes

from tcprov.cache import hardware
from tcprov.environment import undo_record

ACTIVATE = "import tcprov, json; print(json.dumps(tcprov.activate().to_dict()))"
NO_FLOCK = """
import errno, fcntl
def flock(*arguments): raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock = flock
"""


@pytest.mark.essential
def test_a_cached_call_starts_nothing_and_imports_nothing_heavy(gb10):
    gb10.ensure()
    run = gb10.program("""
        import os, sys
        events, before = set(), set(sys.modules)
        sys.addaudithook(lambda event, _: events.add(event.split(".")[0] + ("exec" in event) * "!"))
        import tcprov
        print(tcprov.activate().status, os.path.basename(os.environ["TRITON_PTXAS_PATH"]))
        print(events & {"subprocess", "socket", "os!"})
        print(*sorted(set(sys.modules) - before))
    """)
    status, events, imported = run.stdout.splitlines()
    assert (status, events, run.stderr) == ("repaired ptxas", "set()", "")
    assert not {"requests", "click", "filelock", "tcprov.checks"} & set(imported.split())


def test_each_change_that_matters_makes_it_cold(machine):
    triton = machine.install("3.4.0", breakable=True)
    machine.target(121, "13.0")
    tool = Path(machine.ensure()["env"]["TRITON_PTXAS_PATH"])
    assert not machine.ensure("--offline", "--fallback", "none", env={"EDITOR": "vi"})["is_cold"]
    [receipt] = machine.cache.glob("*/receipts/*")
    changes = [
        lambda: os.truncate(tool, 1000),
        lambda: shutil.rmtree(tool.parent.parent),
        lambda: receipt.write_text(receipt.read_text().replace("repaired", "ready")),
        (triton / "backends/nvidia/bin/ptxas").unlink,
        (lab.site_packages(machine.python) / "nvidia_cuda_nvcc-13.dist-info").mkdir,
        lambda: machine.env.update(TCPROV_DRIVER_CUDA="12.9"),
    ]
    for change in changes:
        change()
        report = machine.ensure()
        assert report["is_cold"] and report["status"] == "repaired"
    assert machine.witness(121, report)
    assert machine.ensure("--refresh")["is_cold"]


def test_a_passing_failure_is_kept_five_minutes(gb10):
    gb10.index.page_faults = [401]
    assert codes(gb10.ensure(), "error") == ["ptxas-unavailable"]
    assert not gb10.ensure()["is_cold"]
    later = "import time; now = time.time(); time.time = lambda: now + 301\n"
    assert (
        json.loads(gb10.program(ACTIVATE, env=gb10.patching(later)).stdout)["status"] == "repaired"
    )


def test_an_offline_failure_does_not_outlive_being_offline(gb10):
    assert gb10.ensure("--offline")["status"] == "unusable" and not gb10.index.requests
    assert gb10.ensure()["status"] == "repaired"


def test_inherited_variables_are_planned_afresh(gb10):
    users = str(lab.ptxas("12.4"))
    inherited = gb10.ensure(env={"TRITON_PTXAS_PATH": users})["env"]
    again = gb10.ensure(env=inherited)
    assert again["env"] == inherited and not again["is_cold"]
    elsewhere = gb10.ensure("--arch", "80", env=inherited)
    assert elsewhere["status"] == "ready"
    assert elsewhere["env"] == {**dict.fromkeys(inherited), "TRITON_PTXAS_PATH": users}


@pytest.mark.parametrize("record", ["", "[1]", '{"A": 1}', '{"A": ["old", "ours"]}', "{"])
def test_a_damaged_or_outdated_record_of_variables_is_ignored(record):
    assert undo_record.users_own({"A": "theirs", "TCPROV_MANAGED": record}) == {"A": "theirs"}


def test_ranks_with_one_gpu_model_share_a_fingerprint(tmp_path):
    def node(name, models):
        folder = tmp_path / name
        for minor, model in enumerate(models):
            (folder / f"gpus/{minor}").mkdir(parents=True)
            (folder / f"gpus/{minor}/information").write_text(
                f"Model: \t {model}\nDevice Minor: {minor}"
            )
            (folder / f"nvidia{minor}").touch()
        (folder / "version").write_text("NVRM version: Kernel Module  580.65.06  Sun")
        return lambda visible: hardware.fingerprint(
            {"CUDA_VISIBLE_DEVICES": visible}, folder, folder
        )

    small, large, mixed = node("a", ["H100"]), node("b", ["H100"] * 8), node("c", ["H100", "T4"])
    assert small("0") == large("7") == (("580.65.06", "H100"), True)
    assert mixed("0") != mixed("1") and large("") != large("0")


def finish(ranks):
    outputs = [rank.communicate(timeout=600) for rank in ranks]
    reports = [{**json.loads(out), "downloaded_bytes": 0} for out, _ in outputs]
    assert all(report == reports[0] for report in reports) and reports[0]["status"] == "repaired"
    return "".join(err for _, err in outputs)


@pytest.mark.parametrize("prelude", ["", NO_FLOCK], ids=["flock", "no flock"])
def test_64_ranks_share_one_download_and_one_test_though_the_first_is_killed(gb10, prelude):
    gb10.index.file_faults = ["stall"]
    gb10.env.update(gb10.patching(prelude))
    gb10.env["PIP_TIMEOUT"] = "120"  # or on a busy machine the first would retry by itself
    first = gb10.start(gb10.python, "-c", ACTIVATE)
    assert gb10.index.stalled.wait(120)
    ranks = [gb10.start(gb10.python, "-c", ACTIVATE) for _ in range(63)]
    assert "Waiting for another process that is testing" in ranks[-1].stderr.readline()
    first.kill()
    first.communicate()
    messages = finish(ranks)
    assert messages.count("Testing the compiler") == messages.count("Downloading") == 1
    assert gb10.index.sent < 1.6 * 11.9e6


# The probes must really run, so that the signals arrive while they are at work.
@pytest.mark.parametrize("shared_results", [None], ids=["unshared"])
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_run_stopped_at_any_step_leaves_nothing_in_the_way(gb10, stop):
    for delay in (0.3, 0.9, 1.4, 1.9, 2.6):
        process = gb10.start(gb10.python, "-m", "tcprov", "ensure", "--refresh", **INTERRUPTIBLE)
        time.sleep(delay)
        process.send_signal(stop)
        process.communicate()
    assert gb10.witness(121, gb10.ensure()) == "12.9.86"


def test_under_torchrun(machine):
    machine.install("3.8.0", "2.14.1")
    machine.target(121, "13.0")
    machine.env["TCPROV_PTXAS"] = "13.0"
    rank = machine.folder / "rank.py"
    rank.write_text(
        "import os, tcprov; os.write(1, f'{tcprov.activate().ptxas[0].version}\\n'.encode())"
    )
    torchrun = [machine.python, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
    run = machine.run(*torchrun, "--nproc-per-node", "4", rank)
    assert run.stdout.split() == ["13.0.88"] * 4
    assert run.stderr.count("Testing the compiler") == run.stderr.count("Downloading") == 1


@pytest.mark.slow
def test_in_the_tasks_of_a_ray_cluster(machine):
    layers = [*lab.triton("3.4.0"), lab.layer("ray", deps=True)]
    machine.python = str(lab.environment(machine.folder / "env", layers, with_tcprov=True))
    machine.target(121, "13.0")
    source = """
        import ray, tcprov, tempfile

        @ray.remote
        def task():
            report = tcprov.activate()
            import witness
            return witness.check(121) == report.ptxas[0].path, report.downloaded_bytes > 0

        with tempfile.TemporaryDirectory(dir="/tmp") as short:
            ray.init(num_cpus=4, include_dashboard=False, log_to_driver=False, _temp_dir=short,
                     _node_ip_address="127.0.0.1")
            print(*map(sum, zip(*ray.get([task.remote() for _ in range(4)]))))
            ray.shutdown()
    """
    run = machine.program(source, env={"RAY_USAGE_STATS_ENABLED": "0"})
    assert run.stdout.split()[-2:] == ["4", "1"]
