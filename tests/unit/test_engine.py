"""The loop, the status rules, and how long a result is remembered."""

import time

import pytest
from stand_ins import summary

from tcprov import api, capabilities
from tcprov.capabilities import BrokenCapability
from tcprov.checks.context import CheckResult, Lifetime, broken_by, unchecked
from tcprov.engine import conclusion, loop
from tcprov.environment.changes import Result
from tcprov.frozen import Frozen
from tcprov.process.children import ProcessAborted
from tcprov.report import error, warning
from tcprov.smoke import error_text, variables

FAULT = error("a-code", "A fault.")


@pytest.mark.parametrize(
    ("ability", "on_gpu", "on_cpu"),
    [
        ("eager", "unusable", "unusable"),
        ("dynamo", "fallback", "fallback"),
        ("triton", "fallback", "ready"),
        ("inductor-gpu", "fallback", "ready"),
        ("inductor-cpu", "ready", "fallback"),
        ("right-results", "ready", "ready"),
        ("extensions", "ready", "ready"),
    ],
)
def test_the_status_follows_from_the_ability_lost(ability, on_gpu, on_cpu):
    facts = {"has_torch": True, "is_checked": True, "changes": False}
    losses = (BrokenCapability(ability, FAULT),)
    assert capabilities.status(losses, serves_gpu=True, **facts) == on_gpu
    assert capabilities.status(losses, serves_gpu=False, **facts) == on_cpu


@pytest.mark.parametrize(
    ("losses", "facts", "status"),
    [
        ((), {"changes": True}, "repaired"),
        ((), {"changes": True, "is_checked": False}, "unchecked"),
        ((), {"has_torch": False}, "ready"),
        ((BrokenCapability("triton", FAULT),), {"has_torch": False}, "unusable"),
        ((BrokenCapability("triton", FAULT),), {"is_checked": False}, "fallback"),
    ],
)
def test_the_other_status_rules(losses, facts, status):
    usual = {"serves_gpu": True, "has_torch": True, "is_checked": True, "changes": False}
    assert capabilities.status(losses, **{**usual, **facts}) == status


@pytest.mark.parametrize(
    ("ability", "passes"), [("right-results", False), ("extensions", False), ("inductor-cpu", True)]
)
def test_strict(world, ability, passes):
    receipt = conclusion.receipt_of(world.context().after(broken_by(FAULT, ability)))
    assert Result(receipt.report, receipt.losses).passes_strict == passes


@pytest.mark.parametrize(
    ("result", "reach", "minutes"),
    [
        (CheckResult(), "everywhere", None),
        (broken_by(FAULT, "triton", is_certain=True), "circumstances", None),
        (broken_by(FAULT, "triton"), "circumstances", 5),
        (unchecked(FAULT), "node", 5),
        (unchecked(FAULT, Lifetime.NONE), "node", 0),
    ],
)
def test_how_a_result_is_remembered(world, result, reach, minutes):
    receipt = conclusion.receipt_of(world.context().after(result))
    left = receipt.expires and round((receipt.expires - time.time()) / 60)
    assert (receipt.reach, left) == (reach, minutes)


def test_a_part_that_crashes_or_gets_no_answer_stops_no_other(world):
    def killed(context):
        raise ProcessAborted("it was killed")

    parts = (
        ("first", lambda context: 1 / 0),
        ("second", killed),
        ("third", lambda context: CheckResult(env={"A": "1"})),
        ("fourth", lambda context: CheckResult(env={"B": context.env["A"]}, ends_run=True)),
        ("fifth", lambda context: CheckResult(env={"C": "1"})),
    )
    found = loop.run(parts, world.context()).so_far
    assert summary(found)[0] == ["warning check-crashed", "warning probe-killed"]
    assert found.env == {"A": "1", "B": "1"} and not found.is_checked


@pytest.mark.parametrize(("evidence", "severity"), [(None, "warning"), ("KeyError", "error")])
def test_a_suspect_is_blamed_only_for_an_unexplained_failure(world, evidence, severity):
    suspect = warning("triton-mismatch", "Another Triton.")
    result = CheckResult((suspect,), suspects=(suspect,)) + broken_by(
        FAULT, "triton", evidence=evidence
    )
    assert (
        conclusion.receipt_of(world.context().after(result)).report.findings[0].severity == severity
    )


def test_the_variable_that_breaks_a_test_is_found_among_many():
    environ = {f"TRITON_{letter}": "1" for letter in "ABCDEFG"}
    assert variables.culprit(environ, lambda changes: "TRITON_E" in changes) == "TRITON_E"
    assert variables.culprit(environ, lambda changes: False) is None


def test_a_long_message_keeps_its_end():
    cause = error_text.cause(f"RuntimeError:\n{'and then ' * 200}the true cause", "?")
    assert cause.startswith("RuntimeError: and") and cause.endswith("the true cause")


def test_disabled():
    assert [finding.code for finding in api.disabled_report().findings] == ["disabled"]


class Point(Frozen):
    x: int
    y: int = 0


class Named(Point):
    name: str = ""


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), ((1, 2, 3), {}), ((1,), {"z": 1}), ((1,), {"x": 1})]
)
def test_frozen_refuses_missing_and_extra_arguments(values, named):
    with pytest.raises(TypeError):
        Point(*values, **named)


def test_frozen_can_be_subclassed():
    assert vars(Named(1, name="a").replace(y=2)) == {"x": 1, "y": 2, "name": "a"}
