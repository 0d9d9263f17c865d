"""The loop, the status rules, and how long a result is cached."""

import json
import sys
import time
from dataclasses import asdict
from types import SimpleNamespace

import pytest
from stand_ins import summary

from tcprov import faults, planner
from tcprov.activation.known_errors import error_text
from tcprov.check_list import Check
from tcprov.checks.context import CheckResult, Lifetime, broken_by, unchecked
from tcprov.checks.notes import Suspect
from tcprov.engine import conclusion, run_checks
from tcprov.faults import Fault
from tcprov.model import Plan, Request
from tcprov.options.declared import Options
from tcprov.process.children import ProcessAborted
from tcprov.report import error, warning
from tcprov.smoke import variables

FAULT = error("a-code", "A fault.")


@pytest.mark.parametrize(
    ("feature", "on_gpu", "on_cpu"),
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
def test_the_status_follows_from_the_broken_feature(feature, on_gpu, on_cpu):
    facts = {"has_torch": True, "is_checked": True, "changes": False}
    broken = (Fault(feature, FAULT),)
    assert faults.status(broken, serves_gpu=True, **facts) == on_gpu
    assert faults.status(broken, serves_gpu=False, **facts) == on_cpu


@pytest.mark.parametrize(
    ("broken", "facts", "status"),
    [
        ((), {"changes": True}, "repaired"),
        ((), {"changes": True, "is_checked": False}, "unchecked"),
        ((), {"has_torch": False}, "ready"),
        ((Fault("triton", FAULT),), {"has_torch": False}, "unusable"),
        ((Fault("triton", FAULT),), {"is_checked": False}, "fallback"),
    ],
)
def test_the_other_status_rules(broken, facts, status):
    usual = {"serves_gpu": True, "has_torch": True, "is_checked": True, "changes": False}
    assert faults.status(broken, **{**usual, **facts}) == status


@pytest.mark.parametrize(
    ("feature", "passes"),
    [("right-results", False), ("extensions", False), ("inductor-cpu", True)],
)
def test_strict(world, feature, passes):
    plan = conclusion.plan_of(world.context().after(broken_by(FAULT, feature)))
    assert plan.passes_strict == passes


@pytest.mark.parametrize(
    ("result", "scope", "minutes"),
    [
        (CheckResult(), "everywhere", None),
        (broken_by(FAULT, "triton", is_certain=True), "circumstances", None),
        (broken_by(FAULT, "triton"), "circumstances", 5),
        (unchecked(FAULT), "node", 5),
        (unchecked(FAULT, Lifetime.NONE), "node", 0),
    ],
)
def test_how_a_result_is_cached(world, result, scope, minutes):
    plan = conclusion.plan_of(world.context().after(result))
    left = plan.expires and round((plan.expires - time.time()) / 60)
    assert (plan.scope, left) == (scope, minutes)


def test_a_check_that_crashes_or_is_aborted_stops_no_other(world, monkeypatch):
    def killed(context):
        raise ProcessAborted("it was killed")

    functions = SimpleNamespace(
        first=lambda context: 1 / 0,
        second=killed,
        third=lambda context: CheckResult(env={"A": "1"}),
        fourth=lambda context: CheckResult(env={"B": context.env["A"]}, ends_run=True),
        fifth=lambda context: CheckResult(env={"C": "1"}),
    )
    monkeypatch.setitem(sys.modules, "tcprov.checks.mine", functions)
    found = run_checks.run(
        [Check(f"mine.{name}", name) for name in vars(functions)], world.context()
    ).so_far
    assert summary(found)[0] == ["warning check-crashed", "warning probe-killed"]
    assert found.env == {"A": "1", "B": "1"} and not found.is_checked


@pytest.mark.parametrize(("evidence", "severity"), [(None, "warning"), ("KeyError", "error")])
def test_a_suspect_is_blamed_only_for_an_unexplained_failure(world, evidence, severity):
    suspect = warning("triton-mismatch", "Another Triton.")
    result = CheckResult((suspect,), notes=(Suspect(suspect),)) + broken_by(
        FAULT, "triton", evidence=evidence
    )
    assert conclusion.plan_of(world.context().after(result)).report.findings[0].severity == severity


def test_the_variable_that_breaks_a_test_is_found_among_many():
    environ = {f"TRITON_{letter}": "1" for letter in "ABCDEFG"}
    assert variables.culprit(environ, lambda changes: "TRITON_E" in changes) == "TRITON_E"
    assert variables.culprit(environ, lambda changes: False) is None


def test_a_long_message_keeps_its_end():
    cause = error_text.cause(f"RuntimeError:\n{'and then ' * 200}the true cause", "?")
    assert cause.startswith("RuntimeError: and") and cause.endswith("the true cause")


def test_disabled():
    assert [finding.code for finding in planner.disabled_report().findings] == ["disabled"]


def test_a_plan_and_a_request_survive_json(world):
    context = world.context().after(broken_by(FAULT, "triton", evidence="words"))
    plan = conclusion.plan_of(context)
    again = Plan.from_dict(json.loads(json.dumps(plan.to_dict())))
    assert (again.report, again.faults, again.files) == (plan.report, plan.faults, plan.files)
    request = Request(Options(arch=(90,), driver_cuda=(12, 4)), {"A": "1"}, failed_ptxas=("/a",))
    assert Request.from_dict(json.loads(json.dumps(asdict(request)))) == request
