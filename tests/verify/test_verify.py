"""The command `tcprov verify`, and as much of its check of kernels as needs no GPU."""

import functools
import json
import signal
import textwrap

import lab
import pytest
import verifying
import ways
from machine import INTERRUPTIBLE

PROGRAMS = lab.ROOT / "tests/programs"
N = 4096
RECORD_AGREEMENT = (
    "from tcprov.verify.in_program import records;"
    "records.write_verdict('kernels', dict(hash='1', name='k'), 'agreed', {})"
)
TRITONS = [
    *("3.3.1", "3.9.0", pytest.param("3.8.0", marks=pytest.mark.essential)),
    *(pytest.param(v, marks=pytest.mark.slow) for v in ("3.4.0", "3.5.1", "3.6.0", "3.7.1")),
]


verify = functools.partial(verifying.verify, code=1)


@pytest.fixture
def unrepaired(machine):
    """The program starts at once, whether or not there is a GPU."""
    machine.env["TCPROV_DISABLE"] = "1"
    return machine


@pytest.mark.essential
def test_the_comparison_allows_for_rounding_and_noise_and_nothing_else(machine):
    machine.install(torch="2.14.1")
    expected = {
        "float32, a thousandth": True,
        "float64, as if float32": True,
        "float32 through bfloat16": "agreed",
        "same NaN and infinity": ["agreed", "agreed"],
        "infinity for a number": [1, N],
        "cancellation": "agreed",
        "cancellation over an old result": "agreed",
        "beside a mask": [1, N],
        "a store is lost": [1, N],
        "atomics": "agreed",
        "atomics, and wrong": [N, N],
        "only ours varies": True,
        "wrong only once": [N, N],
        "a race": "may have a race",
        "two masks": [N // 4, N],
        "atomics, and only ours varies widely": True,
        "atomics, and wrong only once": [N, N],
        "atomics, and only ours varies a little": "agreed",
        "floats in order of arrival": "skipped",
        "mostly a mask": [1, N],
        "no memory to measure noise": [N, N],
        "order of arrival": "skipped",
        "aliasing": "agreed",
        "two types, rounding": "agreed",
        "two types, wrong integer": [1, 4 * N],
    }
    for name in ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"):
        expected[f"{name}, last place"] = "agreed"
        expected.update({f"{name}, three wrong": [3, N], f"{name}, one NaN": [1, N]})
    for name in ("uint8", "int16", "uint32", "int64", "bool"):
        expected[f"{name}, off by one"] = [1, N]
    assert ways.outcome(machine.run(machine.python, PROGRAMS / "verify_on_cpu.py")) == expected


@pytest.mark.parametrize("triton", TRITONS)
def test_each_triton_is_hooked_and_its_kernels_are_assembled_again_or_skipped(machine, triton):
    machine.install(triton)
    machine.target("sm_90", "13.0")
    result, run = verify(machine, machine.python, PROGRAMS / "verify_compiled.py", lab.nvdisasm())
    assert (result["exit_code"], result["problems"]) == (0, []), run.stderr
    assert "verify checked 0 of 0 graphs and 0 of 0 kernels." in run.stderr
    facts = ways.outcome(run)
    assert facts["is_hooked"] and "smoke_kernels.py:" in facts["source"]
    assert facts["has_atomics"] == [False, True]
    assert facts["has_packed_add"] == [False, True]  # only the program's assembly is rewritten
    assert facts["fuses"] == [False, False]
    tritons, rebuilt, reference = facts["instructions"]
    assert tritons == rebuilt and len(reference) > len(tritons) > 0
    assert facts["large_kernel"] == [False, True, True]
    words = {"loading_assembly": "inline assembly", "waiting": "wait", "cooperative": "cooperative"}
    words.update(polling="wait", pointer_table="makes pointers", host_descriptor="descriptor")
    if triton == "3.9.0":
        assert "wait" in facts["reasons"].pop("built_in_poll")
    for name, reason in facts["reasons"].items():
        assert words[name] in reason if name in words else reason is None, name


@pytest.mark.parametrize(("triton", "torch"), [("3.4.0", "2.8.0"), ("3.8.0", "2.14.1")])
def test_inductors_own_launcher_is_hooked(unrepaired, triton, torch):
    unrepaired.install(triton, torch)
    source = (
        "from torch._inductor.runtime.triton_heuristics import StaticTritonCompileResult as R;"
        "from torch._inductor.triton_bundler import TritonBundler as B; import torch._dynamo;"
        "assert R.make_launcher.tcprov__note_and_make_launcher and B.load_autotuners([0]) == []"
    )
    result, run = verify(unrepaired, unrepaired.python, "-c", source)
    assert (result["exit_code"], result["problems"]) == (0, []), run.stderr


def test_a_kernel_gets_torchs_fast_launcher_only_after_its_check(unrepaired):
    unrepaired.install("3.8.0", "2.14.1")
    source = """
        import types, torch._dynamo
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner
        from _tcprov_carried.verify.in_program.kernels import hooks, session

        assert CachingAutotuner._build_fast_launcher.tcprov__fast_only_if_checked
        runner = types.MethodType(print, types.SimpleNamespace(hash="abc"))
        launcher = eval("lambda: None", {"runner": runner})
        for session.waiting in ({"abc": None}, {}):
            print(hooks._fast_only_if_checked(lambda *_: "fast", None, launcher))
    """
    run = verify(unrepaired, unrepaired.python, "-c", textwrap.dedent(source))[1]
    assert run.stdout == "None\nfast\n", run.stderr


def test_a_triton_that_cannot_be_hooked_is_named_and_the_program_still_runs(unrepaired):
    unrepaired.install("3.2.0")
    result, run = verify(unrepaired, unrepaired.python, "-c", "import triton; print('ran')")
    assert run.stdout == "ran\n" and "needs Triton 3.3 or later" in result["problems"][0]


@pytest.mark.essential
def test_without_a_gpu_a_check_of_kernels_alone_does_not_start_the_program(machine):
    machine.install("3.4.0")
    result, run = verify(machine, "echo", "ran", options=["--only", "Kernels"])
    assert not run.stdout and "no NVIDIA GPU" in run.stderr
    assert (result["passed"], result["exit_code"]) == (False, None)


@pytest.mark.essential
@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("pass", 1, "must compile a graph with Inductor"),
        ("raise SystemExit(7)", 7, "failed with status 7"),
        ("import os; os.abort()", 134, "ended by signal 6"),
    ],
)
def test_there_is_a_summary_however_the_program_ends(unrepaired, source, code, words):
    result, run = verify(unrepaired, unrepaired.python, "-c", source, code=code)
    assert words in run.stderr and "0 kernels agreed" in run.stderr and not result["passed"]
    assert not list(unrepaired.cache.glob("*/verify/*"))


@pytest.mark.essential
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_program_and_its_verdicts_are_kept(unrepaired, number):
    source = f"import time; {RECORD_AGREEMENT}; print('running', flush=True); time.sleep(300)"
    command = (unrepaired.python, "-m", "tcprov", "verify", unrepaired.python, "-c", source)
    process = unrepaired.start(*command, **INTERRUPTIBLE)
    assert process.stdout.readline() == "running\n"
    process.send_signal(number)
    assert "1 kernel agreed" in process.communicate()[1] and process.returncode == 128 + number


@pytest.mark.essential
def test_a_verdict_that_cannot_be_written_fails_the_run(unrepaired):
    source = (
        f"import resource; {RECORD_AGREEMENT};"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); records.write(dict(hash='2'))"
    )
    result, _ = verify(unrepaired, unrepaired.python, "-c", source)
    assert (result["agreed"], result["exit_code"]) == (1, 0) and "missing" in result["problems"][0]


@pytest.mark.essential
def test_the_users_own_sitecustomize_still_runs(unrepaired):
    (unrepaired.folder / "sitecustomize.py").write_text("print('mine')")
    env = {"PYTHONPATH": unrepaired.folder}
    assert verify(unrepaired, unrepaired.python, "-c", "", env=env)[1].stdout == "mine\n" * 2


@pytest.mark.essential
@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (("--kernels", "0", "echo"), 2, "--kernels"),
        (("--only", "both", "echo"), 2, "--only"),
        (("--json", "absent/result.json", "echo"), 1, "absent/result.json: No such file"),
        (("--save-dir", "/dev/null/reports", "echo"), 1, "Not a directory"),
        (("no-such-program",), 127, "cannot run 'no-such-program'"),
    ],
)
def test_bad_input_is_refused_before_the_program_starts(unrepaired, arguments, code, words):
    run = unrepaired.tcprov("verify", *arguments, code=code)
    assert words in run.stderr and not run.stdout


@pytest.mark.essential
def test_json_replaces_only_an_earlier_result_or_an_empty_file(unrepaired):
    path = unrepaired.folder / "result.json"
    path.touch()
    for _ in range(2):
        unrepaired.tcprov("verify", "--json", path, "true", code=1)
        assert json.loads(path.read_text())["exit_code"] == 0
    for text in ("#!/bin/sh\npython train.py\n", '{"schema": 1}', path.read_text() + "my notes"):
        path.write_text(text)
        run = unrepaired.tcprov("verify", "--json", "./result.json", "echo", "started", code=2)
        assert "left as it is" in run.stderr and not run.stdout and path.read_text() == text
    assert "names no file" in unrepaired.tcprov("verify", "--json", "--", "true", code=2).stderr


@pytest.mark.essential
def test_json_may_go_to_a_pipe_and_keeps_the_log_behind_stdout(unrepaired):
    command = f"{unrepaired.python} -m tcprov verify --json /dev/stdout true"
    assert json.loads(unrepaired.run("sh", "-c", command, code=1).stdout)["exit_code"] == 0
    log = unrepaired.run("sh", "-c", f"echo earlier > log; {command} >> log; cat log").stdout
    assert log.startswith("earlier\n{")
