"""Ways in which the guard or the fallback could harm a program, where they need a GPU."""

import lab
import pytest
import ways
from machine import ptxas_failing_on

pytestmark = pytest.mark.gpu
PROGRAMS = lab.ROOT / "tests/programs"


@pytest.mark.parametrize("fallback", ["aot_eager", "eager"])
def test_changing_inputs_and_a_seed_on_the_fallback(stripped, fallback):
    stripped.env.update(TCPROV_PTXAS="bundled", TCPROV_FALLBACK=fallback)  # or nvJitLink would do
    run = ways.start(stripped, "activate", PROGRAMS / "changing_inputs.py", "cuda")
    assert run.stderr.count("torch.compile will run") == 1


def test_a_fault_of_the_gpu_does_not_compile_a_cpu_graphs_backward(stripped):
    source = """
        import tcprov, torch
        assert tcprov.activate(ptxas="bundled").status == "fallback"

        def refuse_backward(graph):
            assert "tangents" not in str(graph)

        options = {"post_grad_custom_pre_pass": refuse_backward}
        function = torch.compile(lambda x: x @ x, options=options)
        print(function(torch.ones(1, 1, requires_grad=True)).item())
    """
    assert stripped.program(source).stdout == "1.0\n"


def test_a_healthy_gpu_sees_no_difference(gpu):
    cases = ("step_with_optimizer", "several_backward_graphs_in_compiled_steps")
    program = (PROGRAMS / "varied.py", "cuda", *cases, "dropout_in_checkpoint")
    assert ways.start(gpu, "activate", *program).stdout == ways.start(gpu, None, *program).stdout


@pytest.mark.parametrize("threads", ["1", "2"], ids=["in-process", "workers"])
@pytest.mark.parametrize("is_pinned", [False, True], ids=["free", "pinned"])
def test_a_ptxas_that_fails_on_one_of_the_users_kernels(gpu, is_pinned, threads):
    ptxas = ptxas_failing_on("erf", gpu.folder / "picky/ptxas", lab.ptxas("13.0"))
    gpu.env.update(TRITON_PTXAS_PATH=ptxas, TORCHINDUCTOR_COMPILE_THREADS=threads)
    gpu.env["TCPROV_PTXAS"] = ptxas if is_pinned else None
    source = """
        import sys, tcprov, torch
        from torch._inductor.async_compile import AsyncCompile

        def both_ways(function):
            x = torch.linspace(0, 1, 64, device="cuda", requires_grad=True)
            y = function(x)
            return y, torch.autograd.grad(y.sum(), x)

        if __name__ == "__main__":
            if sys.argv[1:]:
                tcprov.activate()
            AsyncCompile.wait_pool_ready()
            function = lambda x: x.erf() * x
            torch.testing.assert_close(both_ways(torch.compile(function)), both_ways(function))
    """
    if is_pinned:
        assert "no luck" in gpu.program(source, code=1).stderr
    said = gpu.program(source, "guarded").stderr
    assert ("torch.compile will run on aot_eager" in said) == is_pinned
    assert ("failed on one of this program's kernels" in said) != is_pinned
