"""The user's own compile is the last judge: what the guard does when Inductor raises."""

import os
import textwrap

import lab
import pytest
from machine import QUICKER, script

slow = pytest.mark.slow
CHECKING = "Testing the compiler toolchain"
PRELUDE = """
import os, sys, tcprov, torch
import torch._inductor.config as config

def uses_inductor(function, *inputs, **named):
    '''Compile, run both ways, compare outputs and gradients, and say whether Inductor ran.'''
    results = []
    for work in (function, torch.compile(function, **named)):
        copies = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
        y = work(*copies)
        if y.requires_grad:
            y.sum().backward()
        results.append([y, *(x.grad for x in copies)])
    torch.testing.assert_close(*results)
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    work(*[x.detach().clone().requires_grad_(x.requires_grad) for x in inputs])
    sys.setprofile(None)
    assert not any("tcprov/activation" in name for name in files), "the guard is in the call"
    return any(name.startswith(os.environ["TORCHINDUCTOR_CACHE_DIR"]) for name in files)

x = torch.linspace(0, 1, 16).view(4, 4)
learnable = x.clone().requires_grad_()
"""


def program(machine, source, *arguments, **named):
    return machine.program(PRELUDE + textwrap.dedent(source), *arguments, **named)


@pytest.fixture
def cpu(machine):
    """Healthy, with a g++ that a program can break by making the file `broken`."""
    machine.install(torch="2.14.1")
    broken = machine.folder / "broken"
    refusal = f'[ -e {broken} ] && echo "cannot execute cc1plus" >&2 && exit 1'
    script(machine.folder / "bin/g++", f'{refusal}\nPATH=/usr/bin exec {machine.gxx} "$@"')
    machine.env.update(QUICKER, PATH=machine.folder / "bin")
    return machine


@pytest.mark.essential
def test_a_fault_after_the_check_sends_only_its_own_graphs_to_the_fallback(cpu):
    run = program(
        cpu,
        """
        report = tcprov.activate()
        print(report.status, all(name.startswith("TCPROV_") for name in report.env))
        open("broken", "w").close()
        print(uses_inductor(lambda x: x.sin() + 1, learnable))
        print(uses_inductor(lambda x: x.cos().t_() * 2, x, fullgraph=True))
        print(uses_inductor(lambda x: x @ x, x))
        print(torch._dynamo.optimize("inductor")(lambda x: x * 3)(x).equal(x * 3))
        """,
    )
    assert run.stdout.split() == ["ready", "True", "False", "False", "True", "True"]
    assert run.stderr.count("torch.compile will run") == 1 and "cc1plus" in run.stderr
    assert run.stderr.count(CHECKING) == 2


def test_the_programs_own_error_is_raised_unchanged_and_checked_once(no_cxx):
    run = program(
        no_cxx,
        """
        tcprov.activate()
        mine = ValueError("my pass is wrong")

        def my_pass(graph):
            raise mine

        for function in (lambda x: x + 1, lambda x: x + 2):
            try:
                with config.patch(post_grad_custom_pre_pass=my_pass):
                    torch.compile(function)(x)
            except torch._dynamo.exc.BackendCompilerFailed as error:
                print(error.inner_exception is mine)

        def exhausted(graph):
            raise torch.OutOfMemoryError()

        try:
            torch.compile(lambda x: x + 3, options={"post_grad_custom_pre_pass": exhausted})(x)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            print(type(error.inner_exception).__name__)
        scale = torch.compile(lambda x, factor: x * round(factor, 3))
        print(all(scale(x, factor).equal(x * factor) for factor in (0.5, 0.25, 0.125)))
        """,
    )
    assert run.stdout.split() == ["True", "True", "OutOfMemoryError", "True"]
    assert run.stderr.count(CHECKING) == 2


@pytest.mark.parametrize("torch", ["2.14.1", pytest.param("2.8.0", marks=slow)])
def test_a_predicted_failure_takes_inductor_from_no_program_in_which_it_works(machine, torch):
    machine.install(torch=torch)
    gxx = script(machine.folder / "own/g++", f'PATH=/usr/bin exec {machine.gxx} "$@"')
    machine.env.update(QUICKER, PATH="/nowhere")
    run = program(
        machine,
        f"""
        print(tcprov.activate().status)
        config.cpp.cxx = (None, {str(gxx)!r})
        print(uses_inductor(lambda x: x.sin() + 1, learnable))
        """,
    )
    assert run.stdout.split() == ["fallback", "True"]


def test_the_check_sees_this_processs_path_and_a_compiler_with_arguments(machine):
    [torch] = lab.torch("2.14.1")
    shown = machine.folder / "shown"
    shown.mkdir()
    for path in torch.iterdir():
        if not path.name.startswith("networkx"):
            (shown / path.name).symlink_to(path)
    machine.use_layers([shown])
    machine.env["PATH"] = machine.path_with_gxx
    source = f"""
        sys.path.append({str(torch)!r})
        print(tcprov.activate().status, uses_inductor(lambda x: x.sin() + 1, learnable))
    """
    assert program(machine, source, env={**QUICKER, "CXX": "env g++"}).stdout == "ready True\n"


@pytest.mark.parametrize("torch", ["2.14.1", pytest.param("2.8.0", marks=slow)])
def test_a_backward_graph_falls_back_with_its_forward_graph(machine, torch):
    machine.install(torch=torch)
    machine.env["PATH"] = "/nowhere"
    source = """
        if sys.argv[1:]:
            tcprov.activate()
        linear = torch.nn.Linear(4, 4)
        y = torch.compile(linear)(x)
        print("forward", flush=True)
        y.sum().backward()
        print(linear.bias.grad.tolist())
    """
    assert program(machine, source, fails_with="cxx-missing").stdout == "forward\n"
    assert program(machine, source, "guarded").stdout == "forward\n[4.0, 4.0, 4.0, 4.0]\n"


@slow  # tests/unit/test_guard_rules.py has the quick test of this rule
def test_a_backward_graph_is_repaired_but_never_falls_back_alone(cpu):
    run = program(
        cpu,
        """
        tcprov.activate()
        linears = [torch.nn.Linear(4, size) for size in (4, 5)]
        first, second = (torch.compile(linear, dynamic=False)(x).sum() for linear in linears)
        open("broken", "w").close()
        try:
            first.backward()
        except Exception as error:
            print("raised", linears[0].bias.grad)
        os.remove("broken")
        os.environ["CXX"] = "g++"  # the same compiler, named anew: known faults are checked again
        second.backward()
        print(linears[1].bias.grad.sum().item())
        """,
    )
    assert run.stdout == "raised None\n20.0\n" and "cannot fall back alone" in run.stderr


def test_frozen_parameters_fall_back_before_inductor_can_discard_them(no_cxx):
    run = program(
        no_cxx,
        """
        tcprov.activate()
        for discards in (False, True):
            model = torch.nn.Sequential(torch.nn.Linear(4, 4 + discards), torch.nn.Tanh()).eval()
            with torch.no_grad(), config.patch(freezing=True, freezing_discard_parameters=discards):
                expected = model(x)
                torch._dynamo.reset()
                print(torch.compile(model)(x).allclose(expected), model(x).equal(expected))
        """,
    )
    assert run.stdout.split() == ["True"] * 4


@slow  # tests/unit/test_guard_rules.py has the quick test of this rule
def test_with_several_ranks_only_a_fault_known_beforehand_falls_back(cpu):
    source = """
        tcprov.activate()
        open("broken", "w").close()
        print(uses_inductor(lambda x: x.sin() + 1, learnable))
    """
    run = program(cpu, source, env={"WORLD_SIZE": "2"}, fails_with="cxx-missing")
    assert f"Inductor failed on the host {os.uname().nodename}" in run.stderr
    assert program(cpu, source, env={"WORLD_SIZE": "2"}).stdout == "False\n"


def test_fallback_none_and_a_graph_to_be_saved_never_fall_back(no_cxx):
    run = program(
        no_cxx,
        """
        def fails(action):
            try:
                action()
            except Exception as error:
                return "InvalidCxxCompiler" in str(error)

        def double(x):
            return x * 2

        tcprov.activate(fallback="none")
        print(fails(lambda: torch.compile(double)(x)))
        tcprov.activate(fallback="aot_eager")
        torch._dynamo.config.enable_aot_compile = True
        print(fails(lambda: torch.compile(double, fullgraph=True).aot_compile(((x,), {}))))
        print(uses_inductor(double, x))
        """,
    )
    assert run.stdout.split() == ["True", "True", "False"]


def test_a_damaged_file_in_inductors_cache_is_left_for_a_clean_folder(cpu):
    source = """
        if sys.argv[1:]:
            tcprov.activate()
        print(uses_inductor(lambda x: x.sin() + 1, learnable))
    """
    assert program(cpu, source, "guarded").stdout == "True\n"
    libraries = list(cpu.folder.glob("tmp/torchinductor_*/*/*.main.so"))
    for library in libraries:
        library.write_bytes(b"")
    assert "file too short" in program(cpu, source, fails_with="cache-corrupt").stderr
    run = program(cpu, source, "guarded")
    assert run.stdout == "True\n" and "a clean folder" in run.stderr
    assert all(library.read_bytes() == b"" for library in libraries)
    again = program(cpu, source, "guarded")
    assert again.stdout == "True\n" and "tcprov:" not in again.stderr


def test_a_tool_that_was_cleaned_away_is_fetched_again(machine):
    machine.install("3.8.0", "2.14.1")
    machine.target(121, "13.0")
    machine.env.update(QUICKER, TCPROV_PTXAS="13.0")
    source = """
        import subprocess, torch, witness
        clean = [sys.executable, "-m", "tcprov", "cache", "clean"]
        print(subprocess.run(clean, capture_output=True, text=True).stderr.count(str(os.getpid())))
        ptxas = os.environ["TRITON_PTXAS_BLACKWELL_PATH"]
        print(os.path.exists(ptxas), torch.compile(lambda x: x @ x)(torch.ones(1, 1)).item())
        print(witness.check(121) == ptxas)
    """
    run = machine.program("import os, sys, tcprov\ntcprov.activate()" + textwrap.dedent(source))
    assert run.stdout.split() == ["1", "False", "1.0", "True"]


def test_the_guards_error_passes_through_dynamo_as_the_public_one(no_cxx):
    """The compiler is lost after the check, and ranks may not fall back on their own."""
    no_cxx.env.update(QUICKER, PATH=no_cxx.path_with_gxx, TCPROV_OFFLINE="1")
    source = """
        import os, tcprov, torch
        tcprov.activate()
        os.environ.update(PATH="/nowhere", WORLD_SIZE="2")
        try:
            torch.compile(torch.sin)(torch.ones(2))
        except tcprov.ToolchainError as error:
            print(*(finding.code for finding in error.report.findings))
    """
    assert no_cxx.program(source).stdout == "cxx-missing\n"


def test_a_program_whose_check_was_killed_still_has_the_guard(no_cxx):
    source = """
        import sys, tcprov
        python, sys.executable = sys.executable, "/nowhere/python"
        print(tcprov.activate(offline=True).status)
        sys.executable = python
        import torch
        print(torch.compile(lambda x: x * 2)(torch.ones(())).item())
    """
    assert no_cxx.program(source).stdout == "unchecked\n2.0\n"
