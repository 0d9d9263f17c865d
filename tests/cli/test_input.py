"""Input as people type it, and input that is wrong."""

import json
import pickle
import sys

import lab
import pytest
from machine import script

import tcprov
from tcprov import manifest
from tcprov.options import parsing
from tcprov.options.resolve import resolve_options

pytestmark = pytest.mark.essential


@pytest.mark.parametrize(
    "text", ["sm_121", "sm_121a", "SM121", "121", "12.1", " 12.1+PTX\r\n", "sm 121"]
)
def test_spellings_of_one_arch(text):
    assert parsing.archs(text) == (121,)


def test_lists_of_archs():
    assert parsing.archs("8.0;8.6 9.0a+PTX") == parsing.archs(["90", "sm_80,sm_86"]) == (80, 86, 90)


@pytest.mark.parametrize("text", ["12.8", " 12.8.1 ", "CUDA Version: 12.8", "12,8", 12.8])
def test_spellings_of_a_driver(text):
    assert parsing.driver_cuda(text) == (12, 8)


@pytest.mark.parametrize("text", ["ptxas==12.9", "PTXAS = 12.9", "ptxas 12.9", "ptxas==12.9.*"])
def test_spellings_of_a_tool(text):
    assert parsing.specs(tuple(text.split())) == [("ptxas", (12, 9))]


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        ("ensure --arch sm_9000", {}, "'sm_9000'"),
        ("ensure --driver-cuda 580.65", {}, "driver's own version"),
        ("ensure --ptxas 12.7", {}, "no ptxas 12.7"),
        ("ensure --ptxas /bin/true", {}, "is not ptxas"),
        ("ensure --python /bin/true", {}, "not an interpreter"),
        ("ensure --python nothing-here", {}, "'nothing-here'"),
        ("ensure --fallback slow", {}, "aot_eager"),
        ("ensure", {"TCPROV_TIMEOUT": "soon"}, "TCPROV_TIMEOUT: 'soon'"),
        ("ensure", {"TCPROV_ARCH": "8" * 9999}, "longer than"),
        ("ensure", {"TCPROV_MANIFEST": "/etc/passwd"}, "cannot use the manifest /etc/passwd"),
        ("ensure", {"TCPROV_CACHE_DIR": "/tmp"}, "every user can write"),
        ("doctor --json --ptxas 99", {}, "no ptxas 99"),
        ("install ptxas==12.7", {}, "12.6, 12.8"),
        ("install gcc", {}, "'gcc' names no tool"),
        ("download --dest d --platform macosx cc", {}, "'macosx'"),
        ("download --dest d --platform win_amd64 cc", {}, "on Linux only"),
        ("bench missing.py:work", {}, "FILE.py:FUNCTION"),
        ("hook install --python /bin/true", {}, "not an interpreter"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(machine, arguments, env, words):
    run = machine.tcprov(*arguments.split(), env=env, code=2)
    [line] = run.stderr.splitlines()
    assert words in line and not run.stdout and not machine.cache.exists()


def test_the_library_raises_value_error():
    with pytest.raises(ValueError, match="sm_9000"):
        tcprov.activate(arch=["sm_9000"])


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.update(format=2),
        lambda data: data.pop("tools"),
        lambda data: data.update(triton=[]),
        lambda data: data["tools"][0].update(version=12),
        lambda data: data["tools"][0]["options"][0][0].update(sha256="abc"),
        lambda data: data["tools"][0]["options"][0][0].update(file="../x.whl"),
    ],
)
def test_a_damaged_manifest_is_refused(tmp_path, damage):
    data = json.loads(lab.MANIFEST.read_text())
    damage(data)
    (tmp_path / "m.json").write_text(json.dumps(data))
    with pytest.raises(ValueError, match="cannot use the manifest"):
        manifest.load(str(tmp_path / "m.json"))


def test_a_manifest_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "m.json").write_text(lab.MANIFEST.read_text(), "utf-8-sig", newline="\r\n")
    assert manifest.load(str(tmp_path / "m.json")) == manifest.load(str(lab.MANIFEST))


def test_the_shipped_manifest_holds_the_current_rules():
    shipped = json.loads(lab.MANIFEST.read_text())
    rules = json.loads(lab.MANIFEST.with_name("rules.json").read_text())
    assert {name: shipped[name] for name in rules} == rules


def test_an_argument_beats_its_variable(monkeypatch):
    monkeypatch.setenv("TCPROV_FALLBACK", " AOT-Eager ")
    monkeypatch.setenv("TCPROV_STRICT", "Yes")
    options = resolve_options({})
    assert (options.fallback, options.strict) == ("aot_eager", True)
    assert resolve_options({"fallback": "none", "strict": False}).strict is False


def test_a_report_is_frozen_and_can_be_pickled():
    report = tcprov.Report("ready", None, findings=(tcprov.Finding("a", "info", "b"),))
    for change in (lambda: report.env.update(A="1"), lambda: setattr(report, "status", "unusable")):
        with pytest.raises(AttributeError):
            change()
    assert len({report, tcprov.Report.from_dict(report.to_dict())}) == 1
    assert pickle.loads(pickle.dumps(tcprov.ToolchainError("why", report))).report == report


def test_disable_does_nothing_even_under_strict(machine):
    report = machine.ensure("--strict", env={"TCPROV_DISABLE": "1"}, code=0)
    assert report["status"] == "unchecked" and not machine.cache.exists()


def test_the_working_directory_is_not_imported_by_probes(gb10):
    script(gb10.folder / "triton/__init__.py", "raise SystemExit('shadowed')")
    run = gb10.run(
        sys.executable,
        "-m",
        "tcprov",
        "doctor",
        "--python",
        gb10.python,
        env={"PYTHONPATH": "."},
        code=1,
    )
    assert "Triton        3.4.0" in run.stdout
