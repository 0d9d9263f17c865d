"""Ways in which the guard or the fallback could harm a program, with real torch.

tests/unit/test_guard_rules.py has the rules themselves.
"""

import shutil

import lab
import pytest
import ways
from machine import QUICKER, codes, needs_compilers, ptxas_failing_on

slow = pytest.mark.slow
CHECKING = "Testing the compiler toolchain"
CHANGING_INPUTS = lab.ROOT / "tests/programs/changing_inputs.py"


def test_changing_inputs_give_right_values_on_the_fallback(no_cxx):
    assert "aot_eager" in ways.start(no_cxx, "activate", CHANGING_INPUTS, "cpu").stderr


def test_a_gradient_penalty_trains_under_suppress_errors(no_cxx):
    source = """
        import sys, tcprov, torch
        if sys.argv[1:]:
            tcprov.activate()
        torch._dynamo.config.suppress_errors = True
        torch.manual_seed(0)
        critic = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
        x = torch.randn(3, 4, requires_grad=True)
        [slope] = torch.autograd.grad(torch.compile(critic)(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
        print(critic[0].weight.grad.tolist())
    """
    assert no_cxx.program(source, "guarded").stdout == no_cxx.program(source).stdout


@slow  # tests/unit/test_guard_rules.py has the quick test of this rule
def test_a_fault_of_the_gpu_leaves_a_cpu_graph_and_its_cache_alone(machine):
    shutil.rmtree(machine.install("3.8.0", "2.14.1", breakable=True) / "backends/nvidia/bin")
    machine.target(80, "13.0")
    # QUICKER holds a variable that tcprov also sets as a repair. The user's must change no key.
    machine.env.update(QUICKER, TCPROV_PTXAS="bundled")
    source = """
        import sys, tcprov, torch
        from torch._inductor import lowering
        if sys.argv[1:]:
            assert tcprov.activate().status == "fallback"
        print(torch.compile(lambda x: x @ x)(torch.ones(1, 1, requires_grad=True)).item())
        x = torch.ones(1, 1, requires_grad=True)
        torch.compile(lambda x: x @ x @ x.detach())(x).backward()
        print(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
    """
    machine.program(source)
    warm = machine.program(source).stdout
    assert warm != "1.0\n0\n" and machine.program(source, "guarded").stdout == warm

    never_run = """
        import tcprov, torch
        assert tcprov.activate().status == "fallback"

        def refuse_backward(graph):
            assert "tangents" not in str(graph)

        options = {"post_grad_custom_pre_pass": refuse_backward}
        function = torch.compile(lambda x: x @ x, options=options)
        print(function(torch.ones(1, 1, requires_grad=True)).item())
    """
    assert machine.program(never_run).stdout == "1.0\n"


@slow  # tests/unit/test_guard_rules.py has the quick test of this rule
def test_the_users_own_errors_are_checked_once_and_get_a_verdict(machine):
    machine.install(torch="2.14.1")
    run = machine.program("""
        import os, tcprov, torch
        tcprov.activate()
        for number, kind in enumerate((ValueError, AttributeError)):
            os.environ["PYTEST_CURRENT_TEST"] = f"test_{number}"

            def my_pass(graph):
                raise kind("'Node' has no attribute 'mine'")

            try:
                torch.compile(abs, options={"post_grad_custom_pre_pass": my_pass})(torch.ones(1))
            except torch._dynamo.exc.BackendCompilerFailed as error:
                print(type(error.inner_exception).__name__)
    """)
    assert run.stdout.split() == ["ValueError", "AttributeError"]
    assert run.stderr.count(CHECKING) == 2 and run.stderr.count("tests of the toolchain pass") == 1


RENAMES = {
    "config": ("self.config", "self.settings"),
    "wrapper": ("_TorchCompileInductorWrapper", "_InductorBackend"),
}
COMPILES = """
    import tcprov, torch
    print(tcprov.activate().status, flush=True)
    for function in (lambda x: x @ x, lambda x: x @ x @ x):
        print(torch.compile(function)(torch.ones(1, 1)).item())
"""


def install_torch_with_a_name_moved(machine, name):
    before, after = RENAMES[name]

    def rename(layer):
        lab.breakable_copy(lab.torch("2.14.1")[0], layer)
        users = layer.glob("torch/**/*.py") if name == "wrapper" else ()
        for path in (layer / "torch/__init__.py", *users):
            source = path.read_text()
            if before in source:
                path.unlink()
                path.write_text(source.replace(before, after))

    needs_compilers()
    layer = lab.kept(f"layers/{lab.OWN_PYTHON}/torch-2.14.1-with-{after}", rename)
    machine.use_layers([layer])
    machine.env.update(QUICKER, PATH=machine.path_with_gxx)


@slow  # tests/unit/test_guard_rules.py has the quick test of this rule
@pytest.mark.parametrize("name", list(RENAMES))
def test_a_torch_that_has_moved_a_name_runs_and_is_promised_no_fallback(machine, name):
    install_torch_with_a_name_moved(machine, name)
    run = machine.program(COMPILES)
    assert run.stdout.split() == ["ready", "1.0", "1.0"]
    assert run.stderr.count("The fallback is off") == 1
    machine.env["PATH"] = "/nowhere"
    report = machine.ensure()
    assert report["status"] == "unusable" and "fallback-unavailable" in codes(report)
    text = machine.tcprov("ensure", code=1).stdout
    assert "no fallback" in text and "torch.compile will run" not in text


# There is no GPU here, so a pass compiles a Triton kernel where Inductor would compile its own.
MEETS_PTXAS = """
    import os, sys, tcprov, torch, witness
    if sys.argv[1:]:
        tcprov.activate()

    def compile_a_kernel(graph):
        witness.compile_kernel(witness.total, 80)

    x = torch.full((1, 1), 3.0, requires_grad=True)
    y = torch.compile(lambda x: x @ x, options={"post_grad_custom_pre_pass": compile_a_kernel})(x)
    y.backward()
    print(y.item(), x.grad.item(), os.environ["TRITON_PTXAS_PATH"])
"""


@pytest.fixture
def picky(machine):
    """Its ptxas passes the smoke test, and fails on the kernel of MEETS_PTXAS."""
    machine.bundle = machine.install("3.4.0", "2.8.0", breakable=True) / "backends/nvidia/bin"
    machine.target(80, "12.8")
    ptxas = ptxas_failing_on("total", machine.folder / "picky/ptxas", lab.ptxas("12.9"))
    machine.env.update(QUICKER, TRITON_PTXAS_PATH=ptxas)
    return machine


def test_another_ptxas_takes_over_from_one_that_fails_on_the_users_kernel(picky):
    assert "no luck" in picky.program(MEETS_PTXAS, fails_with="ptxas-rejected").stderr
    run = picky.program(MEETS_PTXAS, "guarded")
    assert run.stdout.startswith("9.0 6.0 ") and "picky" not in run.stdout
    assert "failed on one of this program's kernels" in run.stderr
    assert "torch.compile will run" not in run.stderr and not picky.index.requests
    assert picky.ensure()["env"] == {}  # other programs keep their ptxas


@slow  # tests/unit/test_guard_rules.py has the quick test of this rule
@pytest.mark.parametrize("why", ["pinned", "all fail"])
def test_with_no_other_ptxas_the_graph_falls_back_and_ptxas_is_quoted(picky, why):
    if why == "pinned":
        picky.env["TCPROV_PTXAS"] = picky.env["TRITON_PTXAS_PATH"]
    else:
        ptxas_failing_on("total", picky.bundle / "ptxas", lab.ptxas("12.8"))
    run = picky.program(MEETS_PTXAS, "guarded")
    assert run.stdout.startswith("9.0 6.0 ") and "picky" in run.stdout
    assert "torch.compile will run on aot_eager" in run.stderr and "no luck" in run.stderr
    assert ("Now using" in run.stderr) == (why == "all fail") and not picky.index.requests
