"""The search for miscompiles: seeded kernels and torch functions, with `verify` as the judge.

TCPROV_TEST_FIRST_SEED moves the search to seeds that it has not tried.
"""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import lab
import pytest
import ways
from gpu_lab import use_triton, verify
from search.kernel_families import FAMILIES

pytestmark = pytest.mark.gpu
SEARCH = lab.ROOT / "tests/gpu/search"
FIRST_SEED = int(os.environ.get("TCPROV_TEST_FIRST_SEED", "0"))


def search(machine, program, seeds, processes, *families, options=()):
    """Share each family's seeds out. Return every kernel's record, and each finished process."""
    count = seeds // processes

    def one(number):
        arguments = (SEARCH / program, str(FIRST_SEED + number * count), str(count), *families)
        result, run = verify(
            machine, *arguments, options=["--only", "kernels", *options], code=None
        )
        assert result["exit_code"] == 0 and not result["problems"], run.stderr[-3000:]
        return result["kernels"], run

    with ThreadPoolExecutor(processes) as threads:
        results = list(threads.map(one, range(processes)))
    return [kernel for kernels, _ in results for kernel in kernels], [run for _, run in results]


def not_agreed(kernels):
    return [kernel["name"] for kernel in kernels if kernel["verdict"] != "agreed"]


@pytest.mark.parametrize(("triton", "seeds"), [("own", 1440), ("3.8.0", 288)])
def test_no_kernel_is_miscompiled(gpu, triton, seeds):
    use_triton(gpu, triton)
    kernels, _ = search(gpu, "launch_kernels.py", seeds, 16)
    print(
        f"Triton {triton}: {len(kernels)} kernels, of which these did not agree:",
        *not_agreed(kernels),
    )
    assert not not_agreed(kernels)
    assert len(kernels) == seeds * len(FAMILIES)


def test_the_search_finds_the_known_faults_without_the_workarounds(gpu):
    families = ("arithmetic", "min_max")
    kernels, _ = search(gpu, "launch_kernels.py", 400, 8, *families, options=["--no-workarounds"])
    differed = [kernel for kernel in kernels if kernel["verdict"] == "differed"]
    by_family = Counter(kernel["name"].rpartition("_")[0] for kernel in differed)
    print(f"{len(differed)} of {len(kernels)} kernels differed: {by_family}")
    assert set(by_family) == set(families)
    assert all({"change": "workarounds", "agrees": True} in k["alternatives"] for k in differed)


def test_torch_functions_equal_eager(gpu):
    gpu.env["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    kernels, runs = search(gpu, "compare_functions.py", 96, 16)
    outcomes = {name: outcome for run in runs for name, outcome in ways.outcome(run).items()}
    counts = Counter(outcomes.values())
    print(f"{len(kernels)} kernels, {counts}", *(run.stderr for run in runs), sep="\n")
    assert not_agreed(kernels) == [] and counts["equal"] > 0.9 * len(outcomes)
    assert [name for name in outcomes if outcomes[name] == "differs"] == []
