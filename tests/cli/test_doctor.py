"""What `doctor` prints: a marked line for each thing that it checked, and then one verdict."""

import json
import os
import pty
import re

import lab
import pytest
from machine import codes

from tcprov.activation.patches.workarounds import WORKAROUNDS


def marks(text):
    return {topic: mark for mark, topic in re.findall(r"^\[(\w+)\] +(\S+(?: \S+)?)", text, re.M)}


@pytest.mark.essential
def test_each_thing_has_one_line_with_details_only_under_a_problem(gb10):
    text = gb10.tcprov("doctor", code=1).stdout
    assert marks(text) == {
        **dict.fromkeys(("GPU", "Driver", "Triton", "C compiler", "Headers", "Folders"), "ok"),
        **dict.fromkeys(("PyTorch", "Test compile"), "skip"),
        **dict.fromkeys(("ptxas", "Miscompiles"), "fix"),
    }
    assert re.findall(r"^\[(\w+)\].*\n {9}\S", text, re.M) == ["fix", "fix"]
    assert text.endswith("Next, run `tcprov ensure`.\n") and "\x1b" not in text
    gb10.tcprov("ensure")
    after = gb10.tcprov("doctor", code=1).stdout
    assert marks(after) == marks(text) and "`tcprov run -- " in after.splitlines()[-1]


def test_a_problem_that_cannot_be_repaired_is_marked_apart(gb10):
    gb10.env.update(TCPROV_NO_WORKAROUNDS="1", TCPROV_ARCH="90")
    text = gb10.tcprov("doctor", code=1).stdout
    assert marks(text)["Miscompiles"] == "warn" and "No problem" not in text
    assert "Nothing to repair" not in gb10.tcprov("ensure", "--dry-run").stdout
    text = gb10.tcprov("doctor", "--arch", "121", "--offline", code=1).stdout
    assert marks(text)["ptxas"] == "fail" and "can repair" not in text


def test_the_marks_have_colour_on_a_terminal(gb10):
    ours, theirs = pty.openpty()
    gb10.start(gb10.python, "-m", "tcprov", "doctor", stdout=theirs).communicate()
    shown = os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    assert b"\x1b[32m[ok]" in shown and b"\x1b[33m[fix]" in shown


def test_it_says_why_several_ptxas_are_in_use(machine):
    machine.install("3.6.0", "2.11.0")
    machine.target("90 100", "13.0")
    [line] = re.findall(r"^\[ok\] +ptxas .*", machine.tcprov("doctor", code=1).stdout, re.M)
    assert "13.0.88 under torch.compile and 12.8.93 otherwise; for sm_100, 12.9.86" in line
    assert "each bring their own" in line and "a second one for newer GPUs" in line


def test_doctor_explains_and_changes_nothing(gb10):
    gb10.env.update(PATH=f"{lab.ptxas('13.0').parent}:/usr/bin", TCPROV_NO_SYSTEM="0")
    assert "too new for Triton" not in gb10.tcprov("doctor", code=1).stdout
    text = gb10.tcprov("doctor", "-v", code=1).stdout
    for words in (
        "what nvidia-smi prints",
        "harmless",
        "too new for Triton 3.4.0",
        "will use ptxas 12.9.86",
    ):
        assert words in text
    report = gb10.ensure(command="doctor", code=1)
    assert (report["status"], report["proof"]) == ("repaired", "none")
    assert not any(candidate["fits"] for candidate in report["candidates"])
    assert gb10.ensure("--dry-run")["env"] == report["env"]
    assert not gb10.cache.exists() and not gb10.index.requests and not list(gb10.home.iterdir())


def test_doctor_finds_nothing_to_repair_in_an_advisory(machine):
    machine.install("3.8.0")
    machine.target(100, "13.0")
    machine.env["TCPROV_NO_WORKAROUNDS"] = "1"  # else every GPU with an advisory is repaired
    report = machine.ensure(command="doctor", code=0)
    assert (report["status"], report["proof"]) == ("ready", "assembled")
    expected = ["wrong-results", *["known-fault"] * len(WORKAROUNDS), "advisory"]
    assert codes(report) == codes(report, "info") == expected
    assert machine.ensure("--smoke", command="doctor", code=0)["proof"] == "compiled"


def test_a_check_that_crashes_is_a_result_and_the_others_go_on(gb10):
    source = """
        import tcprov.cli, tcprov.detect.compilers
        tcprov.detect.compilers.Build.fault = lambda *arguments: 1 / 0
        tcprov.cli.main(["doctor", "--json"])
    """
    report = json.loads(gb10.program(source, code=1).stdout)
    expected = {"check-crashed", "ptxas-too-old-for-gpu", "wrong-results", "known-fault"}
    assert set(codes(report)) == expected
    assert report["candidates"]
