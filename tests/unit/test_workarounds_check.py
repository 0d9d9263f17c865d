"""When the workarounds are on, and what the report says where they are not."""

from dataclasses import replace

import pytest
from stand_ins import HEALTHY, KNOWN, failed, passed, summary, with_quick_test

from tcprov.activation import WORKAROUNDS_VARIABLE
from tcprov.activation.patches.workarounds import FIRST_GPU, KERNELS, WORKAROUNDS
from tcprov.checks import workarounds
from tcprov.checks.context import CheckResult, broken_by, noting
from tcprov.checks.notes import ChosenPtxas, ProofSoFar
from tcprov.detect.facts import Gpu
from tcprov.engine import run_checks
from tcprov.report import PtxasUse, error

TURNED_ON = {WORKAROUNDS_VARIABLE: "1"}
FIXED, NOTED = (["fixed wrong-results"], set()), (["info wrong-results"], set())
WARNED = (["warning wrong-results"], {"right-results"})
NOTHING = ([], set())


@pytest.mark.parametrize(
    ("gpus", "triton", "is_off", "expected"),
    [
        ((89,), (3, 5), False, NOTHING),
        ((89,), (3, 5), True, NOTHING),
        ((90,), (3, 0), False, FIXED),
        ((80, 121), (4, 0), False, FIXED),
        ((90,), (3, 5), True, WARNED),
        ((90, 100), (3, 5), True, WARNED),
        ((120,), (3, 5), True, NOTED),
        ((90,), (2, 3), False, WARNED),
        ((90,), (2, 0), False, WARNED),
    ],
)
def test_the_gpu_the_triton_and_the_option_decide(world, gpus, triton, is_off, expected):
    world.change(gpus=tuple(map(Gpu, gpus)))
    world.triton = replace(world.triton, release=triton)
    world.options["no_workarounds"] = is_off
    result = workarounds.check(world.context())
    assert (summary(result), result.env) == (expected, TURNED_ON if expected == FIXED else {})


@pytest.mark.parametrize(("compiled_as", "env"), [("sm_89", {}), ("sm_120", TURNED_ON)])
def test_the_target_that_triton_is_given_counts(world, compiled_as, env):
    world.change(gpus=(Gpu(121),))
    chosen = noting(ChosenPtxas((PtxasUse("sm_121", "12.9.86", "/ptxas", "cache", compiled_as),)))
    assert workarounds.check(world.context().after(chosen)).env == env


@pytest.mark.parametrize(("is_fatal", "env"), [(True, {}), (False, TURNED_ON)])
def test_a_triton_that_may_still_compile_is_patched(world, is_fatal, env):
    broken = broken_by(error("smoke-failed", "It failed."), "triton", is_fatal=is_fatal)
    assert workarounds.check(world.context().after(broken)).env == env


@pytest.mark.parametrize(
    ("gpus", "env", "start"),
    [((89,), {}, None), ((90, 120), TURNED_ON, "Has a workaround"), ((90,), {}, "Not worked")],
)
def test_doctor_gets_one_note_for_each_fault(world, gpus, env, start):
    world.change(gpus=tuple(map(Gpu, gpus)))
    notes = workarounds.review(world.context().after(CheckResult(env=env)))
    assert len(notes) == (len(WORKAROUNDS) if start else 0)
    assert all(note.message.startswith(start) for note in notes)


def whole_check(world):
    return run_checks.run_main_checks(world.context()).so_far


@pytest.mark.parametrize(
    ("events", "env", "words"),
    [
        (failed(KERNELS[-1], "KeyError: 'ptx'"), {}, "cannot patch Triton 3.5.1"),
        (passed(KERNELS[-1], wrong=7), TURNED_ON, "7 wrong values despite"),
    ],
)
def test_a_failed_test_of_a_workaround_warns_and_keeps_inductor(world, events, env, words):
    world.answers["try_kernels"] = lambda *asked: HEALTHY["try_kernels"](*asked)[:-2] + events
    found = whole_check(world)
    assert (summary(found), found.env, found.last(ProofSoFar).proof) == (WARNED, env, "ran")
    assert words in found.findings[0].message


def test_the_workarounds_do_not_bring_on_the_full_smoke_test(world):
    world.allow_quick_test()
    del world.answers["try_torch"]
    context = with_quick_test(world.context())
    assert (summary(context.so_far), context.so_far.env) == (FIXED, TURNED_ON)
    assert context.took_quick_test


def test_the_manifest_describes_what_is_patched():
    [advisory] = [advisory for advisory in KNOWN.advisories if advisory.is_packed_add]
    assert advisory.gpus == (FIRST_GPU, None)
    assert advisory.applies((14, 0), (3, 3), 120)
