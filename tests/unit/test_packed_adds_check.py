"""When packed adds are split, and what the report says where they are not."""

from dataclasses import replace

import pytest
from stand_ins import HEALTHY, KNOWN, failed, passed, summary

from tcprov.activation import FIRST_GPU_WITH_PACKED_ADDS, SPLIT_VARIABLE
from tcprov.checks import packed_adds
from tcprov.checks.context import CheckResult, broken_by
from tcprov.detect.facts import Gpu
from tcprov.engine import loop
from tcprov.report import PtxasUse, error

SPLIT = {SPLIT_VARIABLE: "1"}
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
        ((90,), (2, 1), False, NOTHING),
    ],
)
def test_the_gpu_the_triton_and_the_option_decide(world, gpus, triton, is_off, expected):
    world.change(gpus=tuple(map(Gpu, gpus)))
    world.triton = replace(world.triton, release=triton)
    world.options["no_workarounds"] = is_off
    result = packed_adds.check(world.context())
    assert (summary(result), result.env) == (expected, SPLIT if expected == FIXED else {})


@pytest.mark.parametrize(("compiled_as", "env"), [("sm_89", {}), ("sm_120", SPLIT)])
def test_the_target_that_triton_is_given_counts(world, compiled_as, env):
    world.change(gpus=(Gpu(121),))
    chosen = CheckResult(ptxas=(PtxasUse("sm_121", "12.9.86", "/ptxas", "cache", compiled_as),))
    assert packed_adds.check(world.context().after(chosen)).env == env


@pytest.mark.parametrize(("is_fatal", "env"), [(True, {}), (False, SPLIT)])
def test_a_triton_that_may_still_compile_is_patched(world, is_fatal, env):
    broken = broken_by(error("smoke-failed", "It failed."), "triton", is_fatal=is_fatal)
    assert packed_adds.check(world.context().after(broken)).env == env


def whole_check(world):
    return loop.run_main_checks(world.context()).so_far


@pytest.mark.parametrize(
    ("events", "env", "words"),
    [
        (failed("packed_add_pair", "KeyError: 'ptx'"), {}, "cannot patch Triton 3.5.1"),
        (passed("packed_add_pair", wrong=7), SPLIT, "7 wrong values despite"),
    ],
)
def test_a_failed_test_of_the_split_warns_and_keeps_inductor(world, events, env, words):
    world.answers["try_kernels"] = lambda *asked: HEALTHY["try_kernels"](*asked)[:-2] + events
    found = whole_check(world)
    assert (summary(found), found.env, found.proof) == (WARNED, env, "ran")
    assert words in found.findings[0].message


def test_the_split_does_not_bring_on_the_full_smoke_test(world):
    world.allow_quick_test()
    del world.answers["try_torch"]
    found = whole_check(world)
    assert (summary(found), found.env, found.is_quick) == (FIXED, SPLIT, True)


def test_the_manifest_describes_what_is_patched():
    [advisory] = [advisory for advisory in KNOWN.advisories if advisory.is_packed_add]
    assert advisory.gpus == (FIRST_GPU_WITH_PACKED_ADDS, None)
    assert advisory.triton == (packed_adds.FIRST_AFFECTED_TRITON, None)
    assert advisory.applies((14, 0), (3, 3), 120)
