"""Seeded properties of the choice of ptxas, over the real manifest."""

import random

import lab
import pytest

from tcprov import manifest
from tcprov.activation.known_errors import error_text, signatures
from tcprov.checks.ptxas import choose, findings
from tcprov.checks.ptxas.choose import Download, Keep
from tcprov.checks.ptxas.fit import Requirement
from tcprov.detect.facts import FIRST_VARIABLE, Gpu, Ptxas, Slot, Triton
from tcprov.smoke.torch_runs import TorchBuild
from tcprov.versions import dotted

KNOWN = manifest.load(str(lab.MANIFEST))
RELEASES = KNOWN.releases("ptxas", "x86_64")


def installed(tool, origin):
    return Ptxas(f"/{origin}/{dotted(tool.version)}", origin, tool.version, tool.targets, tool.size)


def demand_for(rules, capability, driver, default, advisories=()):
    target = f"sm_{capability}" + "a" * (capability >= 90)
    slot = Slot(FIRST_VARIABLE, (Gpu(capability),), (target,), rules.bundled, default)
    triton = Triton("/triton", "x", rules.release)
    return Requirement(slot, triton, rules, driver, advisories, can_compile=False)


def machines():
    rng = random.Random(20261225)
    for _ in range(3000):
        capability = rng.choice([70, 75, 80, 86, 89, 90, 100, 103, 107, 110, 120, 121])
        default = installed(rng.choice(RELEASES), "triton")
        driver = (rng.choice([11, 12, 13]), rng.randrange(9))
        requirement = demand_for(rng.choice(KNOWN.triton), capability, driver, default)
        found = [installed(tool, "PATH") for tool in rng.sample(RELEASES, rng.randrange(4))]
        yield requirement, found, choose.choose(requirement, found, RELEASES)


def fits(requirement, ptxas):
    low, high = requirement.rules.accepts
    is_accepted = low <= ptxas.version[:2] <= (high or (99,))
    return (
        is_accepted
        and requirement.slot.targets[0] in ptxas.targets
        and ptxas.version[0] <= requirement.driver[0]
    )


def test_every_choice_fits_the_gpu_triton_and_the_driver():
    chosen = [(requirement, choice) for requirement, _, choice in machines() if choice]
    assert len(chosen) > 1000
    assert all(
        fits(requirement, choose.candidate_of(choice, requirement))
        for requirement, choice in chosen
    )


def test_nothing_is_downloaded_when_something_here_fits():
    for requirement, found, choice in machines():
        if any(fits(requirement, ptxas) for ptxas in [requirement.slot.default, *found]):
            assert choice and not isinstance(choice, Download)


def test_a_healthy_machine_gets_an_empty_plan():
    for requirement, _, choice in machines():
        assert (choice == Keep()) == fits(requirement, requirement.slot.default)


def test_no_choice_means_that_no_release_fits_and_has_a_named_cause():
    for requirement, found, choice in machines():
        if choice is None:
            assert not any(fits(requirement, tool) for tool in RELEASES)
            cause = findings.incurable(requirement, found, KNOWN, RELEASES, str)
            assert cause.code in ("driver-too-old", "triton-too-old-for-gpu")


def test_an_unreproduced_advisory_breaks_ties_but_changes_no_healthy_machine():
    listed, sound = (
        installed(KNOWN.find("ptxas", "x86_64", v), "PATH") for v in [(12, 8), (12, 6)]
    )
    rules, missing = KNOWN.rules_for((3, 5)), Ptxas("/x", "triton", fault="does not exist")
    broken = demand_for(rules, 90, (13, 0), missing, KNOWN.advisories)
    assert choose.choose(broken, [listed, sound], RELEASES).ptxas == sound
    healthy = demand_for(rules, 90, (13, 0), listed, KNOWN.advisories)
    assert choose.choose(healthy, [sound], RELEASES) == Keep()


@pytest.mark.parametrize(
    ("gpu", "archs", "kind"),
    [
        (86, "sm_80", "cubin"),
        (121, "sm_120 compute_120", "cubin"),
        (120, "sm_90 compute_90", "ptx"),
        (120, "sm_90a compute_90a", None),
        (103, "sm_100a", None),
        (61, "sm_75 compute_75", None),
    ],
)
def test_which_code_torch_has_for_a_gpu(gpu, archs, kind):
    assert TorchBuild(tuple(archs.split())).code_for(Gpu(gpu)) == kind


def test_a_failures_cause_is_one_line_out_of_thousands():
    text = "ld.global.u32 %r1;\n" * 5000 + "ptxas fatal   : Value 'sm_121a' is not defined\nmore"
    assert error_text.cause(text, "?") == "ptxas fatal : Value 'sm_121a' is not defined"
    assert signatures.find_trait(text, signatures.PTXAS)
    wrapped = "CompilationError: at 3:57:def dot():\nModuleNotFoundError: No module named 'torch'"
    assert error_text.cause(wrapped, "?") == "ModuleNotFoundError: No module named 'torch'"
    assert not signatures.find_trait(
        "LLVM ERROR: Cannot select: intrinsic %llvm.nvvm.shfl", signatures.PTXAS
    )
