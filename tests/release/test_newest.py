"""The main job with the newest torch and Triton on the package index: `make test-newest`."""

import json
import re

import lab
import pytest
import ways

pytestmark = pytest.mark.slow


def newest(package):
    """Return the version of each package that installing this one would bring today."""
    pins = lab.call(lab.UV, "pip", "compile", "--no-config", "--refresh", "-", input=package)
    return dict(re.findall(r"^(\S+)==(\S+)", pins, re.M))


@pytest.fixture(scope="module")
def triton():
    return newest("triton")["triton"]


def test_the_manifest_has_rules_for_the_newest_triton(triton):
    releases = [rules["release"] for rules in json.loads(lab.MANIFEST.read_text())["triton"]]
    assert triton.rpartition(".")[0] in releases


@pytest.mark.parametrize(("gpu", "driver"), [(80, "12.4"), (90, "12.4"), (121, "13.0")])
def test_the_newest_triton_compiles_with_the_repairs(machine, triton, gpu, driver):
    machine.install(triton)
    machine.target(gpu, driver)
    version = machine.witness(gpu, machine.ensure("--strict", code=0))
    assert version and int(version.split(".")[0]) <= float(driver)


def test_verify_can_hook_the_newest_triton(machine, triton):
    machine.install(triton)
    machine.target(90, "13.0")
    program = (machine.python, lab.ROOT / "tests/programs/verify_compiled.py", lab.nvdisasm())
    facts = ways.outcome(machine.tcprov("verify", "--", *program, code=1))
    assert facts["is_hooked"] and facts["has_packed_add"] == [False, True]


def test_the_newest_torch_trains_alike_on_the_fallback(machine):
    versions = newest("torch")
    machine.install(versions["triton"], versions["torch"])
    healthy = ways.healthy(machine, versions["torch"])
    machine.env["PATH"] = "/nowhere"
    run = ways.start(machine, "activate", ways.TRAINING, "cpu")
    assert "Your program will be slower" in run.stderr
    ways.assert_trains_alike(ways.outcome(run), healthy)
