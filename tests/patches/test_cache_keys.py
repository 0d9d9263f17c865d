"""Inductor's and vLLM's caches keep repaired graphs apart, and the user's own tag survives."""

import lab
import pytest
import ways

from tcprov.activation.patches.workarounds import TAG

# Prints the key under which Inductor would cache one graph, after running the given statements.
INDUCTORS_KEY = """
import sys
exec(sys.argv[1])
import torch
from torch._inductor.codecache import FxGraphCachePickler, FxGraphHashDetails
graph = torch.fx.symbolic_trace(torch.nn.Tanh())
print(FxGraphCachePickler(graph).get_hash(FxGraphHashDetails(graph, [], {}, [])))
print(torch.compiler.config.cache_key_tag)
"""
ACTIVATE = "import tcprov; tcprov.activate()"
IN_CODE = "import torch; torch.compiler.config.cache_key_tag = {!r}"


@pytest.fixture
def hopper(machine):
    machine.install("3.6.0", "2.11.0")
    machine.target(90, "13.0")
    return machine


def key_and_tag(machine, *statements, **env):
    return machine.program(INDUCTORS_KEY, "; ".join(statements), env=env).stdout.splitlines()


def test_inductors_key_changes_exactly_where_the_patch_is_installed(hopper):
    stock, patched = key_and_tag(hopper), key_and_tag(hopper, ACTIVATE)
    assert stock[0] != patched[0] and stock[1] == patched[1] == ""
    exported = hopper.ensure()["env"]
    assert key_and_tag(hopper, **exported) == patched
    assert key_and_tag(hopper, **{**exported, "TCPROV_DISABLE": "1"}) == stock
    elsewhere = hopper.cache.rename(hopper.folder / "elsewhere")
    assert key_and_tag(hopper, ACTIVATE, TCPROV_CACHE_DIR=elsewhere) == patched


@pytest.mark.parametrize(
    "ptxas",
    [pytest.param(None, marks=pytest.mark.slow), "12.9"],
    ids=["workarounds", "another ptxas"],
)
def test_the_users_tag_is_kept_and_hides_no_repair(hopper, ptxas):
    hopper.env.update(TCPROV_PTXAS=ptxas, TCPROV_NO_WORKAROUNDS=ptxas and "1")
    stock = key_and_tag(hopper, IN_CODE.format("mine"))
    before = key_and_tag(hopper, IN_CODE.format("mine"), ACTIVATE)
    after = key_and_tag(hopper, ACTIVATE, IN_CODE.format("mine"))
    assert before == after and before[1] == "mine" and before[0] != stock[0]
    key, seen = key_and_tag(hopper, "import torch", ACTIVATE, TORCH_COMPILE_CACHE_KEY_TAG="other")
    assert seen.startswith("other") if ptxas else seen == "other"
    assert key != before[0]


@pytest.mark.parametrize("way", ["run", "hook"])
def test_vllms_key_changes(machine, way):
    machine.install("3.6.0")
    machine.target(90, "13.0")
    # Only the module that makes the key is run, since vLLM's own __init__ imports all the rest.
    source = f"""
import sys, types
sys.modules["vllm"] = types.ModuleType("vllm")
sys.modules["vllm"].__path__ = [{str(lab.layer("vllm==0.35.0") / "vllm")!r}]
helpers = sys.modules["vllm.config.utils"] = types.ModuleType("vllm.config.utils")
helpers.normalize_value = repr
import vllm.envs
factors = vllm.envs.compile_factors()
print(factors.get("tcprov"), "tcprov_cpu" in factors)
"""
    assert machine.program(source).stdout == "None False\n"
    assert ways.start(machine, way, "program.py").stdout == f"{TAG} True\n"
