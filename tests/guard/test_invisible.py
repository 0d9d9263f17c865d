"""On a healthy machine, nothing that a program can observe changes with tcprov."""

import shutil

import lab
import pytest
import ways

VARIED = lab.ROOT / "tests/programs/varied.py"


def observed(machine, way, *cases):
    return ways.start(machine, way, VARIED, "cpu", *cases).stdout.splitlines()


def forget_graphs(machine):
    """Empty the graph caches. The C++ that they led to stays, since it takes minutes to build."""
    for name in ("fxgraph", "aotautograd"):
        for folder in machine.folder.glob(f"tmp/torchinductor_*/{name}"):
            shutil.rmtree(folder)


@pytest.mark.slow
@pytest.mark.parametrize("torch", ["2.8.0", "2.14.1", "2.16.0"])
def test_varied_programs_see_no_difference(machine, torch):
    machine.install(torch=torch)
    cold, warm = observed(machine, None), observed(machine, None)
    assert "fxgraph_cache_miss" in cold[0] and "fxgraph_cache_hit" in warm[0]
    assert observed(machine, "activate") == warm
    for way in ("activate", "run", "hook"):
        forget_graphs(machine)
        assert observed(machine, way) == cold
    assert observed(machine, "hook") == warm


def test_dynamo_does_not_trace_the_guard(machine):
    machine.install(torch="2.14.1")
    cases = ("several_backward_graphs_in_compiled_steps", "graph_breaks_with_output_and_an_import")
    unguarded = observed(machine, None, *cases)
    forget_graphs(machine)
    assert observed(machine, "activate", *cases) == unguarded
    forget_graphs(machine)
    assert observed(machine, "hook", *cases) == unguarded
