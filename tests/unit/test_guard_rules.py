"""The guard's rules, against a fake Inductor."""

import importlib
import json
import os
import sys
import threading

import pytest
from fake_torch import PACKAGE, Graph, Program, fault
from machine import causes

REPAIR = {"status": "repaired", "env": {"CC": "/cache/cc"}}


def triton_error():
    return RuntimeError("triton: failed to find a C compiler")


def cpp_error():
    return RuntimeError("InvalidCxxCompiler: no working C++ compiler")


def ptxas_error():
    return RuntimeError("PTXASError: Internal error\nptxas fatal   : out of registers\nRepro")


def substitute(name):
    return {"status": "repaired", "ptxas": name, "env": {"TRITON_PTXAS_PATH": name}}


@pytest.fixture
def program(monkeypatch, caplog):
    caplog.set_level("INFO", "tcprov")
    monkeypatch.setattr(os, "environ", {"TORCHINDUCTOR_CACHE_DIR": "/kernels"})
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield Program(monkeypatch)
    for name in [name for name in sys.modules if name.startswith(f"{PACKAGE}.")]:
        del sys.modules[name]


def raised_by(action, *arguments):
    with pytest.raises(Exception) as caught:
        action(*arguments)
    return caught.value


def test_a_graph_that_compiles_meets_no_check_and_no_message(program, caplog):
    program.activate()
    graph = Graph(trains=True)
    assert program.compile(graph) == "inductor" and graph.is_used
    assert program.backward.is_hidden_from_dynamo and program.backward(Graph(), []) == "inductor"
    assert (program.attempts, program.questions, caplog.text) == (["plain"] * 2, [], "")


def test_a_repair_is_followed_by_another_attempt(program, caplog):
    program.activate()
    program.errors, program.answers = [triton_error()], [REPAIR]
    assert program.compile() == "inductor" and os.environ["CC"] == "/cache/cc"
    assert "The toolchain is repaired" in caplog.text


def test_repairs_that_do_not_help_come_to_an_end(program):
    program.activate()
    program.errors = [triton_error() for _ in range(9)]
    program.answers = [{"env": {"CC": str(number)}} for number in range(9)]
    assert "triton" in str(raised_by(program.compile))
    assert (len(program.attempts), len(program.questions)) == (4, 3)


def test_a_fault_with_no_repair_is_checked_and_told_once(program, caplog):
    program.activate()
    program.errors, program.answers = [triton_error(), triton_error()], [{"faults": [fault()]}]
    assert [program.compile() for _ in range(3)] == ["aot_eager", "aot_eager", "inductor"]
    assert len(program.questions) == caplog.text.count("triton is broken") == 1


def test_a_fatal_fault_skips_inductor_only_on_its_own_device(program):
    program.activate(fault(is_fatal=True))
    assert program.compile() == "aot_eager" and not program.attempts
    assert program.compile(Graph("cpu")) == "inductor"


@pytest.mark.parametrize(("trains", "backend"), [(False, "eager"), (True, "aot_eager")])
def test_a_graph_of_torch_2_0_is_judged_by_its_parameters(program, trains, backend):
    graph = Graph(trains=trains)
    [node] = graph.graph.nodes
    parameters = [node.meta.pop("example_value")]
    graph.parameters = lambda: parameters
    program.torch.is_grad_enabled = lambda: True
    program.activate(fault(is_fatal=True), fallback="eager")
    assert program.compile(graph) == backend and not program.attempts


def test_the_fallback_follows_the_seed_and_leaves_that_setting_as_it_was(program):
    program.activate(fault(is_fatal=True))
    program.compile()
    assert program.fallbacks == [False] and program.autograd.graphsafe_rng_functionalization


@pytest.mark.parametrize(
    ("fallback", "trains", "backend"),
    [("eager", False, "eager"), ("eager", True, "aot_eager")],
)
def test_only_a_safe_backend_is_used(program, caplog, fallback, trains, backend):
    program.activate(fault(is_fatal=True), fallback=fallback)
    assert [program.compile(Graph(trains=trains)) for _ in range(2)] == [backend] * 2


@pytest.mark.parametrize(("device", "attempt"), [("cuda", "with backward"), ("cpu", "plain")])
def test_a_backward_graph_is_compiled_early_only_for_its_own_devices_fault(
    program, device, attempt
):
    program.activate(fault())
    assert program.compile(Graph(device, trains=True)) == "inductor"
    assert program.attempts == [attempt]


def test_a_backward_graphs_own_error_waits_until_that_graph_is_run(program):
    program.activate(fault())
    program.errors = [NotImplementedError("no lowering for this gradient")]
    assert program.compile(Graph(trains=True)) == "inductor"
    assert program.attempts == ["with backward", "plain"] and not program.questions


def test_an_older_torch_falls_back_before_its_backward_graph_can_fail(program):
    del program.autograd.force_non_lazy_backward_lowering
    program.activate(fault())
    assert program.compile(Graph(trains=True)) == "aot_eager" and not program.attempts
    assert program.compile() == "inductor"


def test_flex_attention_is_mentioned_only_for_a_graph_that_has_it(program, caplog):
    def flex_attention():
        pass

    program.activate(fault(is_fatal=True))
    assert program.compile() == "aot_eager"
    assert "will be slower" in caplog.text and "flex" not in caplog.text
    graph = Graph()
    graph.graph.nodes[0].target = flex_attention
    assert program.compile(graph) == "aot_eager" and "uses flex attention" in caplog.text


def test_a_backward_graph_is_repaired_but_never_falls_back(program, caplog):
    program.activate()
    program.compile(Graph(trains=True))
    program.errors, program.answers = [triton_error()], [REPAIR, {"faults": [fault()]}]
    assert program.backward(Graph(), []) == "inductor"
    program.errors = [error := triton_error()]
    assert raised_by(program.backward, Graph(), []) is error
    assert "cannot fall back alone" in caplog.text


def test_under_suppress_errors_the_guard_repairs_and_then_leaves_the_graph_to_dynamo(program):
    program.torch._dynamo.config.suppress_errors = True
    program.activate()
    program.errors = [triton_error(), error := triton_error()]
    program.answers = [REPAIR, {"faults": [fault()]}]
    assert raised_by(program.compile) is error and not program.fallbacks


def test_under_suppress_errors_a_fatal_fault_raises_at_once_unless_dynamo_would_not_catch_it(
    program,
):
    program.torch._dynamo.config.suppress_errors = True
    program.activate(fault(is_fatal=True))
    assert "triton is broken" in str(raised_by(program.compile)) and not program.attempts
    program.translator.one_graph = True
    assert program.compile() == "aot_eager"


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ({}, "tests of the toolchain pass"),
        ({"faults": [fault("inductor-cpu")]}, "not caused by any problem"),
        ({"status": "unchecked"}, "the cause of this error is unknown"),
    ],
)
def test_the_users_own_errors_get_one_check_with_a_verdict(program, caplog, answer, verdict):
    program.activate()
    program.answers = [answer]
    for number, kind in enumerate((ValueError, KeyError, AttributeError)):
        os.environ.update(PYTEST_CURRENT_TEST=str(number), TORCH_SEED=str(number))
        program.errors = [error := kind("'Node' has no attribute 'mine', in /home/passes.py")]
        assert raised_by(program.compile) is error
    assert len(program.questions) == caplog.text.count(verdict) == 1


def test_an_error_of_a_tool_is_checked_again_only_after_the_toolchain_changes(program):
    program.activate()
    changes = [{}, {"PYTEST_CURRENT_TEST": "b"}, {"TRITON_CACHE_DIR": "/b"}, {"CC": "clang"}]
    checks = []
    for change in changes:
        os.environ.update(change)
        program.errors = [triton_error()]
        raised_by(program.compile)
        checks.append(len(program.questions))
    assert checks == [1, 1, 1, 2]


def test_a_damaged_cache_file_is_checked_even_after_an_error_of_the_users(program):
    program.activate()
    program.errors = [ValueError(), json.JSONDecodeError("in /kernels/ab/c.json", "", 0)]
    program.answers = [{}, {"env": {"TORCHINDUCTOR_CACHE_DIR": "/clean"}}]
    raised_by(program.compile)
    assert program.compile() == "inductor"
    assert "/kernels/ab/c.json" in program.questions[1]["suspects"]


@pytest.mark.parametrize("name", ["RestartAnalysis", "OutOfMemoryError"])
def test_dynamos_signals_and_a_lack_of_memory_pass_through(program, name):
    program.activate(fault())
    program.errors = [error := type(name, (Exception,), {})("triton")]
    assert raised_by(program.compile, Graph(trains=True)) is error and not program.questions


@pytest.mark.parametrize(
    "variable", ["WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"]
)
def test_with_several_ranks_only_a_fault_known_beforehand_falls_back(program, variable):
    os.environ[variable] = "2"
    program.activate(fault("inductor-cpu"))
    program.errors, program.answers = [cpp_error(), triton_error()], [{"faults": [fault()]}]
    assert program.compile(Graph("cpu")) == "aot_eager"
    text = str(raised_by(program.compile))
    assert "ranks on different backends" in text and causes(text) == [fault()["code"]]
    assert all(line.startswith("tcprov: ") for line in text.splitlines())


def test_a_graph_that_may_not_fall_back_raises_with_the_cause_named(program, caplog):
    program.activate(fallback="none")
    program.errors, program.answers = [error := triton_error()], [{"faults": [fault()]}]
    assert raised_by(program.compile) is error and "triton is broken" in caplog.text


def test_each_other_ptxas_is_tried_and_the_one_that_works_stays(program):
    program.activate()
    program.errors = [ptxas_error(), ptxas_error()]
    program.answers = [{}, substitute("/second"), substitute("/third")]
    assert program.compile() == "inductor" and os.environ["TRITON_PTXAS_PATH"] == "/third"
    program.errors = [ValueError()]
    raised_by(program.compile)
    asked = [question["failed_ptxas"] for question in program.questions]
    assert asked == [[], ["/first"], ["/first", "/second"], ["/first", "/second"]]


def test_if_no_ptxas_works_the_first_returns_and_only_that_graph_falls_back(program, caplog):
    program.activate()
    program.errors = [ptxas_error(), ptxas_error()]
    none_left = {"status": "fallback", "faults": [fault(is_fatal=True)]}
    program.answers = [{}, substitute("/second"), none_left, {"env": {"TRITON_PTXAS_PATH": None}}]
    assert program.compile() == "aot_eager" and "TRITON_PTXAS_PATH" not in os.environ
    assert "ptxas fatal : out of registers" in caplog.text
    assert program.compile(Graph(trains=True)) == "inductor" and program.attempts[-1] == "plain"


@pytest.mark.parametrize("limit", ["several ranks", "backward", "no fallback"])
def test_an_error_of_ptxas_is_raised_where_a_fallback_is_not_allowed(program, caplog, limit):
    os.environ["WORLD_SIZE"] = "2" if limit == "several ranks" else "1"
    program.activate(fallback="none" if limit == "no fallback" else "aot_eager")
    program.compile()
    program.errors = [ptxas_error()]
    error = (
        raised_by(program.backward, Graph(), [])
        if limit == "backward"
        else raised_by(program.compile)
    )
    assert "out of registers" in str(error) and not program.fallbacks
    assert "no other could replace it" in f"{caplog.text} {error}"


def broken(*arguments):
    raise AttributeError("a name has moved")


@pytest.mark.parametrize("has_error", [False, True])
@pytest.mark.parametrize(
    "where", ["graphs.devices", "graphs.copy_of", "graphs.any_kernel_made blame.of"]
)
def test_the_guard_fails_open_and_says_so_once(program, caplog, where, has_error):
    program.activate()
    for place in where.split():
        module, name = place.split(".")
        setattr(program.module(module), name, broken)
    for _ in range(2):
        if has_error:
            program.errors = [error := triton_error()]
            assert raised_by(program.compile, Graph(trains=True)) is error
            assert error.__context__ is None
        else:
            assert program.compile(Graph(trains=True)) == "inductor"
    assert len(program.attempts) == 2 and caplog.text.count("The fallback is off") == 1


def test_inductors_error_is_raised_if_the_fallback_has_moved(program, caplog):
    program.activate(fault())
    del program.torch._dynamo.backends.registry
    program.errors = [error := triton_error()]
    assert raised_by(program.compile) is error and "The fallback is off" in caplog.text


def test_no_other_ptxas_is_tried_for_a_kernel_that_needs_bfloat16(program, caplog):
    program.activate()
    said = "ptxas a.ptx, line 61; error   : Feature '.bf16' requires .target sm_80 or higher"
    program.errors = [
        RuntimeError(f"PTXASError: failed\n{said}\nptxas fatal   : Ptx assembly aborted")
    ]
    assert program.compile() == "aot_eager" and not program.questions
    assert "uses bfloat16" in caplog.text and "Use float16" in caplog.text


def test_a_graph_that_dynamo_runs_uncompiled_after_an_unknown_error_is_recorded(
    program, monkeypatch
):
    monkeypatch.setattr(sys, "tcprov_events", {}, raising=False)
    program.activate()
    program.torch._dynamo.config.suppress_errors = True
    program.errors = [KeyError("odd")]
    assert isinstance(raised_by(program.compile), KeyError) and program.compile() == "inductor"
    assert (sys.tcprov_events["graphs"], sys.tcprov_events["fallbacks"]) == (1, 1)


def test_a_compile_is_recorded_while_another_thread_activates(program):
    """`activate()` holds the main lock while it waits for the compiles that are under way."""
    program.activate()
    record = importlib.import_module(f"{PACKAGE}.activation.record")
    thread = threading.Thread(target=record.note_compiled_graph, daemon=True)
    with program.activation.lock():
        thread.start()
        thread.join(10)
        assert not thread.is_alive()
