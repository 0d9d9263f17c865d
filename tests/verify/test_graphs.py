"""The check of graphs in `tcprov verify`, with real torch on the CPU."""

import textwrap
from pathlib import Path

import lab
import pytest
from verifying import PLANTED, layers, verify

PROGRAMS = lab.ROOT / "tests/programs/graphs"
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")


@pytest.fixture
def cpu(machine):
    """The program starts at once, since the toolchain is not what these tests are about."""
    machine.install(torch="2.14.1")
    machine.env.update(TCPROV_DISABLE="1", TORCHINDUCTOR_VEC_ISA_OK="1", OMP_NUM_THREADS="1")
    return machine


def verify_source(machine, source, *arguments, **named):
    (machine.folder / "program.py").write_text(textwrap.dedent(source))
    return verify(machine, machine.python, "program.py", *arguments, **named)


def is_sound_and_unchanged(machine, *arguments):
    result, run = verify(machine, machine.python, PROGRAMS / "sound.py", *arguments)
    assert set(layers(result).values()) == {"agreed"}, run.stderr
    # The kernels are kept, but the program must trace its own graphs again.
    uncached = {"TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
    plain = machine.run(machine.python, PROGRAMS / "sound.py", *arguments, env=uncached)
    assert run.stdout == plain.stdout and "deprecated and use" not in run.stderr
    return result


@pytest.mark.essential
def test_with_no_gpu_a_wrong_graph_is_described_and_saved_without_its_data(machine):
    machine.install(torch="2.14.1")
    result, run = verify_source(
        machine,
        """
        import torch

        def run_pass(graph):
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sigmoid.default):
                node.target = torch.ops.aten.tanh.default

        def gate(x):
            doubled = x * 2
            return doubled.sigmoid()

        x = torch.full((3, 7), 0.625)
        torch.compile(gate, options={"post_grad_custom_post_pass": run_pass})(x)
        """,
        code=1,
    )
    [graph], path = result["graphs"], machine.folder / "program.py"
    assert (graph["source"], graph["called_from"]) == (f"{path}:9", f"{path}:13")
    assert (graph["verdict"], graph["layer"], result["kernels"]) == ("differed", "inductor", [])
    # tanh(1.25) is 0.8483, and sigmoid(1.25) is 0.7773.
    for words in ("Checking call 1", "Output 0 is off by 9.13%", f"{path}:10", "compiler.disable"):
        assert words in run.stderr
    assert run.stderr.splitlines()[-1].endswith("verify checked 1 of 1 graph.")
    saved = "".join(file.read_text() for file in Path(graph["files"]).iterdir())
    assert "f32[3, 7]" in saved and "sigmoid" in saved and "0.625" not in saved


def test_sound_programs_are_neither_flagged_nor_changed(cpu):
    graphs = is_sound_and_unchanged(cpu)["graphs"]
    checks = {graph["name"]: graph["checks"] for graph in graphs}
    assert (checks["changing_numbers"], checks["step"], checks["hooks"]) == (4, 2, 1)


@pytest.mark.slow
@pytest.mark.parametrize("torch", ["2.5.1", "2.8.0", "2.11.0", "2.16.0"])
def test_other_releases_of_torch_are_checked_too(machine, torch):
    machine.install(torch=torch)
    cases = ("hooks", "optimizer", "changing_numbers", "retained_graph", "dropout_turned_off")
    is_sound_and_unchanged(machine, "cpu", *cases)
    if torch == "2.5.1":
        return  # its torch.compile takes no pass among its options
    cases = ("output", "gradient", "beside_dropout", "later_shape", "side_effect")
    result, run = verify(machine, machine.python, PROGRAMS / "planted.py", "cpu", *cases, code=1)
    assert layers(result) == {case: PLANTED[case] for case in cases}, run.stderr


def test_each_planted_fault_is_found_in_its_layer(cpu):
    result, run = verify(cpu, cpu.python, PROGRAMS / "planted.py", code=1)
    assert (layers(result), result["exit_code"]) == (PLANTED, 0), run.stderr
    assert run.stdout.count("the side effect") == run.stdout.count("the logged call") == 1
    assert "planted.undeclared" in run.stderr
    graphs = {graph["name"]: graph for graph in result["graphs"]}
    calls = [graphs[name]["call"] for name in ("later_shape", "later_number", "after_step")]
    assert calls == [3, 3, 3]
    assert [r["name"] for r in graphs["gradient"]["results"]] == ["the gradient of weight"]
    assert graphs["one_integer"]["results"][0]["difference"] == "has 1 of 1000000 values wrong"


def test_real_bugs_of_torch_are_found_in_their_layers(cpu):
    result, run = verify(cpu, cpu.python, PROGRAMS / "torch_bugs.py", code=1)
    expected = dict.fromkeys(("softmax_axis", "floor_division", "widened_type"), "inductor")
    assert layers(result) == {
        **expected,
        "ignored_term": "decompositions",
        "redrawn_mask": "aotautograd",
    }
    assert 'It agrees if torch.compile is given options={"pattern_matcher": False}' in run.stderr


def test_a_stale_backward_graph_from_the_cache_is_found_and_the_cure_works(cpu):
    source = """
        import sys, torch

        @torch.library.custom_op("mine::copy", mutates_args=[])
        def copy(x: torch.Tensor) -> torch.Tensor:
            return x.clone()

        copy.register_fake(torch.empty_like)
        copy.register_autograd(lambda _, gradient: gradient * int(sys.argv[1]))
        x = torch.ones(4, requires_grad=True)
        torch.compile(lambda x: copy(x), options=eval(sys.argv[2]))(x).sum().backward()
        print(x.grad[0].item())
    """
    assert verify_source(cpu, source, "2", "None")[1].stdout == "2.0\n"
    result, run = verify_source(cpu, source, "3", "None", code=1)
    [graph] = result["graphs"]
    assert (run.stdout, graph["layer"], graph["is_stale"]) == ("2.0\n", "aotautograd", True)
    assert verify_source(cpu, source, "3", graph["cure"].partition("=")[2])[1].stdout == "3.0\n"


def test_ranks_are_checked_under_ddp_and_never_repeat_a_collective(cpu):
    command = (cpu.python, *TORCHRUN, PROGRAMS / "ranks.py")
    result, run = verify(cpu, *command)
    agreed = [graph for graph in result["graphs"] if graph["verdict"] == "agreed"]
    assert len(agreed) > 1, run.stderr
    assert all((g["checks"], g["processes"]) == (2, ["rank 0", "rank 1"]) for g in agreed)
    reasons = {graph["name"]: graph["reason"] for graph in result["graphs"] if graph not in agreed}
    assert reasons == {
        "open_collective": "it has a collective, which the other ranks would not repeat",
        "hidden_collective": "there is a process group, and ranks.summed may hide a collective",
    }
    assert run.stdout == cpu.run(*command).stdout


def test_a_check_that_fails_leaves_the_program_as_it_was_and_the_run_incomplete(cpu):
    source = """
        import resource, torch

        calls = []

        @torch.library.custom_op("mine::once", mutates_args=[])
        def once(x: torch.Tensor) -> torch.Tensor:
            torch.rand(1)
            calls.append(1)
            assert len(calls) == 1, "only once"
            return x.clone()

        once.register_fake(torch.empty_like)

        def crashing(x):
            with torch.no_grad(), torch.autocast("cpu"):
                return once(x)

        def large(x):
            return x[:2]

        def small(x):
            return x[:3]

        torch.manual_seed(0)
        for function in (small, crashing):
            torch.compile(function)(torch.ones(4))
        print(torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.rand(1).item())
        # The pages of this tensor are never touched, so only its copy would need memory.
        x, in_use = torch.empty(1 << 29), int(open("/proc/self/statm").read().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (in_use * resource.getpagesize() + (1 << 30), -1))
        print(torch.compile(large)(x).shape)
    """
    result, run = verify_source(cpu, source, code=1)
    assert run.stdout == cpu.run(cpu.python, "program.py").stdout
    failures = {graph["name"]: graph.get("failure") for graph in result["graphs"]}
    assert failures == {"small": None, "crashing": "eager", "large": "memory"}, run.stderr
    assert "only once" in run.stderr and "a smaller batch" in run.stderr
    assert "Failed: the run is incomplete. verify checked 1 of 3 graphs" in run.stderr


def test_copies_that_exceed_the_hosts_memory_are_not_made(cpu):
    source = """
        import torch

        def huge(x):
            return x[:2]

        with open("sparse", "wb") as file:
            file.truncate(1 << 40)
        print(torch.compile(huge)(torch.from_file("sparse", shared=True, size=1 << 38)).tolist())
    """
    result, run = verify_source(cpu, source, code=1)
    assert (run.stdout, result["graphs"][0]["failure"]) == ("[0.0, 0.0]\n", "memory")


def test_saved_code_that_cannot_be_seen_makes_the_run_incomplete(cpu):
    source = """
        import sys, torch

        class Net(torch.nn.Module):
            def forward(self, x):
                return x.sin()

        def sine(x):
            return x.sin()

        x = torch.ones(4)
        if sys.argv[1] == "save":
            exported = torch.export.export(Net(), (x,))
            torch._inductor.aoti_compile_and_package(exported, package_path="net.pt2")
        else:
            torch._inductor.aoti_load_package("net.pt2")(x)
        torch.compile(sine)(x)
        torch.compiler.save_cache_artifacts()
    """
    cpu.env["TORCH_CACHING_PRECOMPILE"] = "1"
    assert layers(verify_source(cpu, source, "save")[0]) == {"sine": "agreed"}
    result, run = verify_source(cpu, source, "load", code=1)
    assert result["exit_code"] == 0 and len(result["problems"]) == 2, run.stderr
    assert "AOTInductor" in result["problems"][0] and "PRECOMPILE" in result["problems"][1]


def test_a_second_program_is_checked_or_else_makes_the_run_incomplete(cpu):
    (cpu.folder / "step.py").write_text(
        "import torch\ntorch.compile(lambda x: x[1:])(torch.ones(4))"
    )
    script = '"$0" step.py && PYTHONPATH=. "$0" step.py'
    assert verify(cpu, "sh", "-c", script, cpu.python)[0]["passed"]
    cpu.use_layers(lab.torch("2.14.1"), with_tcprov=False, name="other")
    other, cpu.python = cpu.python, str(cpu.folder / "env/bin/python")
    result, run = verify(cpu, "sh", "-c", script, other, options=["--python", other], code=1)
    assert layers(result) == {"<lambda>": "agreed"}, run.stderr
    assert f"A process of {other} used torch or Triton without" in result["problems"][0]
