"""The packed-add miscompile and its workaround, judged by the values that programs compute."""

import json
from concurrent.futures import ThreadPoolExecutor

import lab
import pytest
import ways
from gpu_lab import PROGRAMS, import_first

pytestmark = pytest.mark.gpu
FUNCTIONS, PROCESSES = 200, 4


def slicing(machine, way):
    """Return the results of all the seeded functions, which several processes share out."""
    count = FUNCTIONS // PROCESSES

    def run(first):
        return ways.outcome(
            ways.start(machine, way, PROGRAMS / "slicing.py", str(first), str(count))
        )

    with ThreadPoolExecutor(PROCESSES) as threads:
        return list(threads.map(run, range(0, FUNCTIONS, count)))


@pytest.mark.parametrize("uses_workers", [False, True], ids=["in-process", "workers"])
@pytest.mark.parametrize("triton", ["own", "3.7.1"])
def test_slicing_equals_eager_even_over_caches_with_wrong_kernels(gpu, triton, uses_workers):
    if triton != "own":
        import_first(gpu, lab.layer(f"triton=={triton}"))
    gpu.env["TORCHINDUCTOR_COMPILE_THREADS"] = 2 if uses_workers else 1
    unaided = [case for result in slicing(gpu, None) for case in result["wrong"]]
    print(triton, len(unaided), "wrong without tcprov:", json.dumps(unaided))
    assert unaided
    results = slicing(gpu, "activate")
    assert [result["wrong"] for result in results] == [[]] * PROCESSES
    assert sum(result["kernels"] for result in results) >= FUNCTIONS
    assert {result["uses_workers"] for result in results} == {uses_workers}


@pytest.mark.parametrize("way", ways.WAYS)
def test_every_way_in_cures_inductor(gpu, way):
    program = (PROGRAMS / "slicing.py", "0", "3")
    import_first(gpu, lab.layer("triton==3.7.1"))
    assert ways.outcome(ways.start(gpu, None, *program))["wrong"]
    result = ways.outcome(ways.start(gpu, way, *program))
    assert not result["wrong"] and result["uses_workers"]


@pytest.mark.parametrize(("ptxas", "are_wrong"), [("13.0", [True, True]), ("13.3", [False, True])])
def test_the_smoke_kernels_show_both_variants_and_their_cure(gpu, ptxas, are_wrong):
    gpu.env["TRITON_PTXAS_PATH"] = lab.ptxas(ptxas)
    program = PROGRAMS / "smoke_kernels_unaided.py"
    assert [count != "0" for count in ways.start(gpu, None, program).stdout.split()] == are_wrong
    assert ways.start(gpu, "activate", program).stdout.split() == ["0", "0"]
