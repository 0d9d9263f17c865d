"""Under a fallback, a program computes and saves what it does on a healthy machine."""

import pytest
import ways
from machine import codes, finding

slow = pytest.mark.slow
USUAL = {"triton": "3.8.0", "torch": "2.14.1"}
OTHERS = {
    "2.0": {"triton": "2.0.0", "torch": "2.0.1", "python": "3.10"},
    "2.5": {"triton": "3.1.0", "torch": "2.5.1"},
    "2.6": {"triton": "3.2.0", "torch": "2.6.0"},
    "2.8": {"triton": "3.4.0", "torch": "2.8.0"},
    "2.16": {"triton": "3.9.0", "torch": "2.16.0"},
}


def combinations():
    for way in ways.WAYS:
        marks = pytest.mark.essential if way == "activate" else ()
        yield pytest.param(USUAL, "aot_eager", way, id=f"2.14-aot_eager-{way}", marks=marks)
        marks = () if way == "run" else slow
        yield pytest.param(USUAL, "eager", way, id=f"2.14-eager-{way}", marks=marks)
    for name, releases in OTHERS.items():
        for number, way in enumerate(ways.WAYS):
            fallback = ("aot_eager", "eager")[number % 2]
            yield pytest.param(releases, fallback, way, id=f"{name}-{fallback}-{way}", marks=slow)


@pytest.mark.parametrize(("releases", "fallback", "way"), list(combinations()))
def test_training_equals_a_healthy_machines(machine, releases, fallback, way):
    machine.install(**releases)
    expected = ways.healthy(machine, releases["torch"])
    assert expected["inductor"]
    machine.env.update(PATH="/nowhere", TCPROV_FALLBACK=fallback)  # no C++ compiler
    # Every way in installs the same fallback, so only two of them need to train every model.
    cases = [] if releases != USUAL or way in ("activate", "run") else ["batch_norm", "dropout"]
    if cases:
        expected["cases"] = {name: expected["cases"][name] for name in cases}
    run = ways.start(machine, way, ways.TRAINING, "cpu", *cases)
    ways.assert_trains_alike(ways.outcome(run), expected)
    assert run.stderr.count("torch.compile will run") == (way != "report.env")


@pytest.mark.essential
def test_that_training_fails_without_tcprov(no_cxx):
    run = no_cxx.run(no_cxx.python, ways.TRAINING, "cpu", "batch_norm", fails_with="cxx-missing")
    assert "InvalidCxxCompiler" in run.stderr


def test_the_reports_backend_is_safe_to_hand_to_torch(no_cxx):
    report = no_cxx.ensure()
    assert report["backend"] == "aot_eager" and "TORCHDYNAMO_DISABLE" not in report["env"]
    said = no_cxx.tcprov("run", "--", no_cxx.python, "-c", "").stderr
    assert "Your program will be slower" in said and "C++ compiler" in said
    assert "flex" not in said.lower() and "python -I" not in said
    assert "--refresh" in finding(no_cxx.ensure(), "recalled") and "recalled" not in codes(report)


def test_eager_skips_aot_autograd_only_where_that_is_safe(no_cxx):
    run = no_cxx.program("""
        import tcprov, torch
        tcprov.activate(fallback="eager")

        def traced(function, x):
            before = torch._dynamo.utils.counters["aot_autograd"]["ok"]
            torch.compile(function)(x)
            return torch._dynamo.utils.counters["aot_autograd"]["ok"] - before

        def pick(x, index):
            with torch.no_grad():
                return x.sin()[index]

        print(traced(lambda x: x.sin() + 1, torch.ones(2)))
        print(traced(lambda x: x.cos() + 1, torch.ones(2, requires_grad=True)))
        try:
            torch.compile(pick)(torch.ones(2), torch.tensor([5]))
        except IndexError:
            print(torch.is_grad_enabled())
    """)
    assert run.stdout.split() == ["0", "1", "True"]
