"""What torch has saved without the workarounds is not run silently.

With no GPU, Inductor can only compile for the CPU. So these tests use real files and real loaders,
and make the graphs pass for a GPU's. tests/gpu/test_saved_kernels_on_gpu.py runs real ones.
"""

import lab
import pytest
import ways
from machine import QUICKER

PROGRAM = lab.ROOT / "tests/programs/saved_on_cpu.py"
BUILD_AGAIN = "again under tcprov"


@pytest.fixture
def hopper(machine):
    machine.install("3.8.0", "2.14.1")
    machine.target(90, "13.0")
    machine.env.update(QUICKER, TCPROV_OFFLINE=1)
    return machine


@pytest.mark.parametrize("way", [pytest.param("run", marks=pytest.mark.slow), "hook"])
def test_a_saved_graph_without_the_mark_loses_its_kernels_and_is_warned_of_once(hopper, way):
    hopper.run(hopper.python, PROGRAM, "save", "stock")
    ways.start(hopper, way, PROGRAM, "save", "marked")
    run = ways.start(hopper, way, PROGRAM, "load", "stock", "stock", "marked")
    assert run.stdout.splitlines() == ["compiles again", "compiles again", "uses its own"]
    assert run.stderr.count(BUILD_AGAIN) == 1 and "are compiled again" in run.stderr


def test_a_saved_graph_still_runs_where_it_needs_or_allows_no_compile(hopper):
    hopper.run(hopper.python, PROGRAM, "save", "stock")
    hopper.run(hopper.python, PROGRAM, "save", "ampere", env={"GPU": 80})
    run = ways.start(hopper, "activate", PROGRAM, "load", "ampere")
    assert run.stdout == "uses its own\n" and BUILD_AGAIN not in run.stderr
    run = ways.start(hopper, "activate", PROGRAM, "load", "stock", env={"CANNOT_COMPILE": 1})
    assert run.stdout == "uses its own\n" and run.stderr.count("may give wrong numbers") == 1


@pytest.mark.parametrize("way", [pytest.param("run", marks=pytest.mark.slow), "hook"])
def test_a_precompiled_function_misses_once(hopper, way):
    def hits(way):
        env = {"TORCH_CACHING_PRECOMPILE": 1}
        return ways.start(hopper, way, PROGRAM, "precompile", env=env).stdout.strip()

    assert [hits(None), hits(None), hits(way), hits(way)] == ["0", "1", "0", "1"]
