"""How `tcprov verify` merges the records of several processes, and what it then says."""

import json

import pytest

from tcprov.verify import results
from tcprov.verify.in_program import skipping
from tcprov.verify.summary import summary


def record(name, verdict, process="rank 0", **details):
    identity = {"kind": "kernels", "hash": name, "name": name, "source": f"{name}.py:1"}
    return {**identity, "verdict": verdict, "process": process, **details}


def read(folder, *processes, exit_code=0, checks=results.KINDS):
    for number, records in enumerate(processes):
        lines = [json.dumps(line) for line in records]
        (folder / f"{number}.jsonl").write_text("\n".join([*lines, '{"hash": "cut sh']))
    (folder / "complete").touch()
    return results.read(folder, checks, exit_code, [])


AGREED = record("add", "agreed")
SKIPPED = record("gather", "skipped", reason="it is a cooperative launch")
DIFFERED = record("rope", "differed", "rank 1", wrong_values=1, values=8, files="/saved/rope")
GRAPH = record("forward", "agreed", kind="graphs")
SKIPPED_GRAPH = record("reduce", "skipped", kind="graphs", reason="it has a collective")
CRASHED = record("norm", "skipped", **skipping.details_of(KeyError("x")))
TOO_LARGE = record("wide", "skipped", **skipping.details_of(MemoryError()))


@pytest.mark.parametrize(
    ("records", "exit_code", "expected"),
    [
        ([AGREED], 0, 0),
        ([AGREED, SKIPPED], 0, 0),
        ([], 0, 1),
        ([SKIPPED], 0, 1),
        ([AGREED, DIFFERED], 0, 1),
        ([AGREED, {"problem": "One Triton is too old."}], 0, 1),
        ([AGREED], 3, 3),
        ([AGREED], -9, 137),
        ([DIFFERED], 3, 1),
        ([GRAPH], 0, 0),
        ([GRAPH, SKIPPED_GRAPH, AGREED], 0, 0),
        ([SKIPPED_GRAPH, AGREED], 0, 1),
        ([GRAPH, SKIPPED], 0, 1),
        ([AGREED, CRASHED], 0, 1),
        ([AGREED, TOO_LARGE], 0, 1),
        ([GRAPH, {**TOO_LARGE, "kind": "graphs"}], 0, 1),
    ],
)
def test_only_a_whole_run_in_which_all_agreed_passes(tmp_path, records, exit_code, expected):
    result = read(tmp_path, records, exit_code=exit_code)
    assert result.own_exit_code == expected
    last_line = summary(result).splitlines()[-1]
    assert result.to_dict()["passed"] == last_line.startswith("Passed.") == (expected == 0)


def test_an_incomplete_run_counts_what_was_checked_and_gives_a_next_step(tmp_path):
    failed = [{**(CRASHED if number % 2 else TOO_LARGE), "hash": number} for number in range(199)]
    *_, first_hint, second_hint, last_line = summary(
        read(tmp_path, [GRAPH, SKIPPED_GRAPH, AGREED, *failed])
    ).splitlines()
    assert "report the failed check" in first_hint and "smaller batch" in second_hint
    assert last_line.endswith("incomplete. verify checked 1 of 2 graphs and 1 of 200 kernels.")


def test_a_check_that_failed_on_one_rank_is_not_hidden_by_another(tmp_path):
    result = read(tmp_path, [{**AGREED, "hash": "wide"}], [{**TOO_LARGE, "process": "rank 1"}])
    assert not result.passed and result.kernels[0]["processes"] == ["rank 1"]


def test_a_kernel_that_differs_from_itself_gets_a_warning(tmp_path):
    racing = record("scan", "skipped", reason="it varies", may_have_race=True)
    text = summary(read(tmp_path, [AGREED, racing]))
    assert "WARNING  scan (scan.py:1)" in text and "may have a race" in text


def test_a_kernel_counts_once_with_its_worst_verdict_on_any_rank(tmp_path):
    begun = record("add", "skipped", reason="the program ended during its check")
    first = [begun, AGREED, record("rope", "agreed"), SKIPPED]
    second = [{**begun, "process": "rank 1"}, DIFFERED, {**SKIPPED, "process": "rank 1"}]
    result = read(tmp_path, first, second, checks=["kernels"])
    assert {k["name"]: (k["verdict"], k["processes"]) for k in result.kernels} == {
        "add": ("agreed", ["rank 0"]),
        "rope": ("differed", ["rank 1"]),
        "gather": ("skipped", ["rank 0", "rank 1"]),
    }
    text = summary(result)
    assert text.startswith("1 kernel agreed, 1 differed and 1 was skipped.")
    for words in ("rope.py:1", "In rank 1, 12.5% of its values", "/saved/rope", "cooperative"):
        assert words in text
    assert "says nothing about the code that Inductor and Triton generated" in text


def test_only_a_ptxas_that_agrees_is_offered(tmp_path):
    def tried(version, agrees):
        return {"change": "ptxas", "version": version, "path": f"/my {version}", "agrees": agrees}

    wrong = [
        tried("12.8.93", False),
        tried("12.2.140", None),
        {"change": "workarounds", "agrees": False},
    ]
    text = summary(read(tmp_path, [{**DIFFERED, "alternatives": [*wrong, tried("13.3.33", True)]}]))
    assert "ptxas 13.3.33, which `--ptxas '/my 13.3.33'` selects" in text
    assert "also differs with ptxas 12.8.93." in text
    assert "workaround" not in text and "No other ptxas" not in text
    assert "No other ptxas" in summary(read(tmp_path, [{**DIFFERED, "alternatives": wrong}]))
