"""The check of ptxas: each reason for rejection, and the loop of choosing and testing."""

from dataclasses import replace

import pytest
from machine import script
from stand_ins import HEALTHY, failed, passed, ptxas, summary, with_quick_test

from tcprov.checks import ptxas as part
from tcprov.checks.context import CheckResult
from tcprov.checks.notes import ProofSoFar
from tcprov.detect.facts import Gpu
from tcprov.smoke.torch_runs import TorchRun
from tcprov.system import native

VARIABLE = "TRITON_PTXAS_PATH"


def goes_back_to_the_bundle(world, code):
    result = part.check(world.context())
    assert summary(result) == ([f"fixed {code}"], set())
    assert result.env[VARIABLE] == str(world.bundled)


def failing_with(path, text):
    def answer(request, env):
        if path in (None, env.get(VARIABLE)):
            return failed("add", text)
        return HEALTHY["try_kernels"](request, env)

    return answer


@pytest.mark.parametrize(
    ("release", "gpu", "cuda", "code"),
    [
        ((11, 8), 90, 12, "ptxas-too-old-for-gpu"),
        ((13, 0), 70, 13, "ptxas-too-new-for-gpu"),
        ((13, 0), 90, 12, "ptxas-too-new-for-driver"),
    ],
)
def test_a_variable_that_does_not_fit(world, release, gpu, cuda, code):
    world.change(gpus=(Gpu(gpu),), target_driver=(cuda, 0))
    world.env[VARIABLE] = ptxas(world.folder / "theirs", release)
    goes_back_to_the_bundle(world, code)


def test_one_that_triton_refuses_is_given_a_test_first(world):
    world.triton = replace(world.triton, release=(3, 7))
    world.env[VARIABLE] = ptxas(world.folder / "theirs", (12, 1))
    assert summary(part.check(world.context())) == ([], set())
    world.answers["try_kernels"] = failing_with(world.env[VARIABLE], "RuntimeError: no")
    goes_back_to_the_bundle(world, "ptxas-too-old-for-triton")


def test_a_path_that_a_shell_would_split(world):
    world.triton = replace(world.triton, release=(3, 1))
    world.env[VARIABLE] = ptxas(world.folder / "my tools/ptxas", (12, 4))
    result = part.check(world.context())
    assert summary(result)[0] == ["fixed ptxas-path-unsafe"] and " " not in result.env[VARIABLE]


def test_one_that_triton_passes_over(world):
    world.env[VARIABLE] = ptxas(world.folder / "theirs", (12, 4))
    used = [{"event": "used", "path": str(world.bundled)}]
    world.answers["try_kernels"] = lambda *arguments: HEALTHY["try_kernels"](*arguments) + used
    goes_back_to_the_bundle(world, "ptxas-ignored")


def test_a_pin(world):
    world.env[VARIABLE], world.options["ptxas"] = ptxas(world.folder / "theirs", (12, 4)), "bundled"
    goes_back_to_the_bundle(world, "ptxas-pinned")


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda path: script(path, "exit 1"), "ptxas-broken"),
        (lambda path: path.unlink(), "ptxas-missing"),
    ],
)
def test_a_bundle_that_does_not_start_gives_way_to_the_environments(world, damage, code):
    damage(world.bundled)
    assert summary(part.rule_out(world.context())) == (["error ptxas-unavailable"], {"triton"})
    other = ptxas(world.folder / "bin/ptxas", (12, 9))
    result = part.check(world.context())
    assert (summary(result)[0], result.env[VARIABLE]) == ([f"fixed {code}"], other)


def test_a_bundle_that_is_not_executable_is_copied(world):
    world.bundled.chmod(0o644)
    result = part.check(world.context())
    assert summary(result)[0] == ["fixed ptxas-not-executable"] and "-copy-" in result.env[VARIABLE]


def test_where_every_ptxas_fails_the_failure_is_not_certain(world, monkeypatch):
    monkeypatch.setattr(part.search, "MAX_DOWNLOADS", 0)
    world.answers["try_kernels"] = failing_with(None, "ptxas fatal   : broken")
    result = part.check(world.context())
    assert summary(result) == (["error no-ptxas-works"], {"triton"})
    assert result.faults[0].is_fatal and not result.faults[0].is_certain


def test_an_error_that_a_program_could_catch_is_not_fatal(world):
    world.answers["try_kernels"] = failing_with(None, "KeyError: 'odd'")
    [fault] = part.check(world.context()).faults
    assert (fault.finding.code, fault.is_fatal, fault.evidence) == (
        "smoke-failed",
        False,
        "KeyError: 'odd'",
    )
    world.answers["try_kernels"] = lambda request, env: passed("add")[:1]  # it died in that step
    assert part.check(world.context()).faults[0].is_fatal


def test_a_dry_run_tests_nothing_that_it_has_only_promised(world):
    world.options["offline"], world.request["dry_run"] = False, True
    world.change(gpus=(Gpu(121),))
    world.torch = None
    result = part.check(world.context())
    assert summary(result)[0] == ["info smoke-skipped", "fixed ptxas-too-old-for-gpu"]
    assert not (world.folder / "cache").exists()


@pytest.mark.parametrize(("is_packed_add", "broken"), [(True, set()), (False, {"right-results"})])
def test_a_reproduced_advisory_stands_unless_tcprov_works_around_it(world, is_packed_add, broken):
    context = world.context()
    advisory = replace(context.manifest.advisories[0], is_packed_add=is_packed_add)
    known = replace(context.manifest, advisories=(advisory,))
    assert summary(part.check(replace(context, manifest=known)))[1] == broken


@pytest.mark.parametrize("fault", [None, "dot", "no launch", "another driver"])
def test_the_full_test_follows_a_quick_one_that_does_not_pass(world, fault):
    launchers = []

    def kernels(request, env):
        launchers.append(request["launcher"])
        events = HEALTHY["try_kernels"](request, env)
        if request["launcher"] == "libcuda" and fault == "dot":
            events[-1]["wrong"] = 3
        if request["launcher"] == "libcuda" and fault == "no launch":
            events = HEALTHY["try_kernels"]({**request, "launcher": None}, env)
        return events

    world.answers["try_kernels"] = kernels
    world.allow_quick_test()
    repairs = {"LD_LIBRARY_PATH": "ours"} if fault == "another driver" else {"CC": "gcc"}
    context = with_quick_test(world.context().after(CheckResult(env=repairs)))
    result = context.so_far
    assert (result.last(ProofSoFar).proof, context.took_quick_test) == ("ran", not fault)
    assert (launchers[-1], bool(result.last(TorchRun))) == (
        ("torch", True) if fault else ("libcuda", False)
    )


@pytest.mark.parametrize(("repairs", "runs"), [({}, 1), ({"TRITON_LIBDEVICE_PATH": "ours"}, 2)])
def test_kernels_that_start_before_the_detection_serve_only_the_same_variables(
    world, monkeypatch, repairs, runs
):
    seen = []
    world.answers["try_kernels"] = lambda *asked: (
        seen.append(asked[1]) or HEALTHY["try_kernels"](*asked)
    )
    monkeypatch.setattr(native, "has_gpu_device", lambda: True)
    world.allow_quick_test()
    world.request["path"] = (f"{world.folder}/site",)
    assert with_quick_test(world.context().after(CheckResult(env=repairs))).took_quick_test
    assert len(seen) == runs and repairs.items() <= seen[-1].items()
