"""A job records what happened in it, and its messages can be found in a log of many ranks."""

import json
import re
import shutil
import signal

import lab
import pytest
import ways
from machine import QUICKER, causes

from tcprov.activation.patches.workarounds import WORKAROUNDS

TWO_GRAPHS = """
import json, os, sys, tcprov, torch
for function in (lambda x: x.sin(), lambda x: x.cos()):
    torch.compile(function)(torch.ones(2))
print(json.dumps(tcprov.status().to_dict()), flush=True)
if sys.argv[1:]:
    os.kill(os.getpid(), 9)
"""


def records(machine):
    return [json.loads(path.read_text()) for path in sorted(machine.home.glob("tcprov-records/*"))]


def start(machine, way, source, *arguments, **named):
    machine.env.setdefault("TCPROV_RECORD_DIR", " '~/tcprov-records' ")
    (machine.folder / "program.py").write_text(source)
    return ways.start(machine, way, "program.py", *arguments, **named)


def test_a_killed_job_that_fell_back_is_listed_by_the_guides_command(no_cxx):
    secret = "hunter2-secret"
    no_cxx.env.update(SLURM_JOB_ID="4711", API_TOKEN=secret, TCPROV_OFFLINE="1")
    run = start(no_cxx, "run", TWO_GRAPHS, secret, code=-signal.SIGKILL)
    [record] = records(no_cxx)
    assert record == ways.outcome(run) and secret not in json.dumps(record)
    assert (record["graphs"], record["fallbacks"], record["rank"]) == (0, 2, None)
    assert record["versions"]["torch"].startswith("2.14.1") and record["workarounds"] == []

    guide = (lab.ROOT / "docs/guide/clusters.md").read_text()
    command = re.search(r"^jq (.*)", guide, re.M)[1]
    listed = no_cxx.run("/bin/sh", "-c", f"{lab.program('jq')} {command}").stdout
    *fields, path = listed.removesuffix("\n").split("\t")
    assert fields == ["4711", record["host"], "", "cxx-missing"]
    assert path.endswith(".json") and f"-{record['pid']}-" in path


def test_a_healthy_job_records_its_graphs_even_with_nothing_to_repair(machine):
    machine.install(torch="2.14.1")
    machine.env.update(QUICKER)
    start(machine, "hook", TWO_GRAPHS)
    [record] = records(machine)
    assert (record["graphs"], record["fallbacks"], record["findings"]) == (2, 0, [])


KERNEL = """
import json, os, sys, tcprov, witness
before = tcprov.status()
os.environ.update(word.split("=") for word in sys.argv[1:])
os.chdir("/")
witness.compile_kernel(witness.scale, 90)
witness.compile_kernel(witness.scale, 80)
print(json.dumps({**tcprov.status().to_dict(), "before": len(before.ptxas)}))
"""


@pytest.fixture
def h100(machine, request):
    machine.install(getattr(request, "param", "3.6.0"))
    machine.target(90, "13.0")
    machine.program("")  # this puts the witness beside the program
    return machine


@pytest.mark.parametrize("h100", ["3.1.0", "3.3.1", "3.4.0", "3.6.0", "3.9.0"], indirect=True)
def test_the_record_names_the_ptxas_that_triton_took_and_not_the_plans(h100):
    other = lab.ptxas("12.4")
    names = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")
    status = ways.outcome(start(h100, "run", KERNEL, *(f"{name}={other}" for name in names)))
    [record] = records(h100)
    used = {"version": lab.version_of(other), "path": str(other)}
    assert record["ptxas"] == [{"arch": "sm_90", **used}, {"arch": "sm_80", **used}]
    assert record["workarounds"] == [workaround.name for workaround in WORKAROUNDS]
    assert status == {**record, "before": 0}


@pytest.mark.parametrize("way", ["activate", "hook", "env"])
def test_workarounds_that_are_off_are_not_recorded(h100, way):
    h100.env["TCPROV_NO_WORKAROUNDS"] = "1"
    start(h100, way, KERNEL)
    [record] = records(h100)
    assert record["workarounds"] == [] and record["ptxas"]


def test_a_folder_that_cannot_be_written_costs_one_warning(h100):
    h100.env["TCPROV_RECORD_DIR"] = "/dev/null/records"
    assert start(h100, "run", KERNEL).stderr.count("[record-unwritable]") == 1


@pytest.mark.essential
def test_a_first_run_on_a_healthy_h100_prints_two_lines(h100):
    said = start(h100, "run", "").stderr.splitlines()
    assert len(said) == 2 and "Now using workarounds" in said[1]
    assert not records(h100) and not start(h100, "run", "").stderr


@pytest.mark.parametrize("has_logging", [False, True])
def test_ranks_on_one_node_give_a_warning_once_with_its_cause_first(no_cxx, has_logging):
    no_cxx.env.update(TCPROV_OFFLINE="1", WORLD_SIZE="3")
    no_cxx.ensure()
    logging = "import logging; logging.basicConfig(format='%(message)s');" * has_logging
    source = f"{logging}import tcprov; tcprov.activate()"
    for _job in range(2):
        said = "".join(no_cxx.program(source, env={"RANK": rank}).stderr for rank in (0, 2, 1))
        lines = said.splitlines()
        assert all(line.startswith("tcprov: ") for line in lines) and "tcprov: tcprov" not in said
        assert re.fullmatch(
            r"tcprov: rank 0: On the CPU, Inductor needs.* \[cxx-missing\]", lines[0]
        )
        assert said.count("[cxx-missing]") == 1 and causes(said) == ["cxx-missing"]
    # Another rank's output may go nowhere, so it must not keep the first rank from warning.
    for rank in (1, 0):
        said = no_cxx.program(source, env={"RANK": rank, "MASTER_PORT": 1}).stderr
    assert "[cxx-missing]" in said
    # News that only one rank has is never lost.
    alone = no_cxx.program(source, env={"RANK": 1, "CXX": "/no/such/g++"}).stderr
    assert alone.startswith("tcprov: rank 1: ") or "\ntcprov: rank 1: " in alone


def test_a_warning_is_never_followed_by_ready(host):
    run = host.tcprov("ensure", "--kernel-cache", "/dev/null/kernels")
    assert "[kernel-cache-unusable]" in run.stdout and "Ready" not in run.stdout
    assert "Ready" in host.tcprov("ensure").stdout


def test_a_key_that_triton_makes_with_no_ptxas_is_not_disturbed(machine):
    shutil.rmtree(machine.install("3.6.0", breakable=True) / "backends/nvidia/bin")
    machine.env.update(TRITON_MOCK_PTX_VERSION="12.8", TCPROV_SPLIT_PACKED_ADDS="1")
    source = """
        from triton.backends.compiler import GPUTarget
        from triton.compiler.compiler import make_backend
        print(make_backend(GPUTarget("cuda", 80, 32)).hash())
    """
    assert machine.program(source).stdout == "12.8-80\n"
