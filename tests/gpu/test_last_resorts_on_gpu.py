"""Each last resort, forced on a GPU that needs none, under other people's programs."""

import json

import lab
import pytest
from gpu_lab import PROGRAMS, RESORTS, force, import_first
from machine import codes

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("resort", RESORTS)
def test_gpt2_and_liger_run_unchanged(gpu, resort):
    import_first(gpu, lab.layer("liger-kernel"))
    words = force(gpu, resort)
    report = gpu.ensure("--strict")
    assert (report["status"], report["proof"]) == ("repaired", "ran"), report
    assert words in json.dumps(report["findings"])
    for name in ("gpt2", "liger"):
        run = gpu.tcprov("run", "--", gpu.python, PROGRAMS / f"{name}.py")
        assert "torch.compile will run" not in run.stderr


@pytest.mark.parametrize("resort", ["another target", "nvJitLink"])
def test_fp8_scaled_and_warp_specialised_matmuls(gpu, resort):
    force(gpu, resort)
    run = gpu.tcprov("run", "--", gpu.python, PROGRAMS / "new_kernels.py")
    errors = json.loads(run.stdout.splitlines()[-1])
    if resort == "another target":
        assert "Unknown modifier '.e4m3'" in errors.pop("fp8") and "tl.dot in fp8" in run.stderr
    assert all(error < 5e-3 for error in errors.values()), errors


ASKS_THE_DRIVER = """
    import ctypes, sys, tcprov
    if sys.argv[1] == "late":
        import torch
    status = tcprov.activate().status if sys.argv[1] != "hook" else "hooked"
    import torch
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    compiled = torch.compile(lambda x: torch.special.i1(x) + 1)  # eager i1 is compiled at run time
    x = torch.zeros(1, device="cuda")
    print(status, version.value, compiled(x).item(), torch.special.i1(x).item())
"""


def test_the_newer_driver_loads_before_torch_and_not_after(gpu):
    force(gpu, "newer driver")
    assert gpu.program(ASKS_THE_DRIVER, "early").stdout == "repaired 13020 1.0 0.0\n"
    late = gpu.program(ASKS_THE_DRIVER, "late")
    assert late.stdout == "unusable 13000 1.0 0.0\n" and "before `import torch`" in late.stderr
    gpu.tcprov("hook", "install")
    assert gpu.program(ASKS_THE_DRIVER, "hook").stdout == "hooked 13020 1.0 0.0\n"


def test_a_stale_driver_on_the_path_gives_way_in_a_running_process(gpu):
    force(gpu, "stale driver")
    assert "too old" in gpu.run(gpu.python, PROGRAMS / "train.py", code=1).stderr
    assert gpu.program(ASKS_THE_DRIVER, "early").stdout == "repaired 13000 1.0 0.0\n"
    assert codes(gpu.ensure()) == ["libcuda-not-found", "wrong-results"]


def test_a_graph_that_needs_the_gpus_own_target_falls_back_alone(gpu):
    force(gpu, "another target")
    run = gpu.program("""
        import tcprov, torch
        tcprov.activate()
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        def compare(function):
            x = torch.randn(64, 64, device="cuda")
            torch.testing.assert_close(torch.compile(function)(x), function(x))

        # Stands for a library that sees a Hopper GPU, and asks for clusters.
        torch._inductor.config.compile_threads = 1
        usual = CachingAutotuner._create_compile_options
        CachingAutotuner._create_compile_options = lambda *args: {**usual(*args), "num_ctas": 2}
        compare(lambda x: x.cos() * 3)
        CachingAutotuner._create_compile_options = usual
        before = torch._dynamo.utils.counters["aot_autograd"]["not_ok"]
        compare(lambda x: x.sin() * 5)
        print(before, torch._dynamo.utils.counters["aot_autograd"]["not_ok"])
    """)
    assert run.stdout == "1 1\n" and run.stderr.count("torch.compile will run") == 1
    assert run.stderr.count("Testing the compiler") == 1
