"""activate() in a running process: before and after imports, after a failure, and the fallbacks."""

import lab
import pytest
from machine import QUICKER, finding

slow = pytest.mark.slow
TORCHES = [
    pytest.param({"triton": "2.0.0", "torch": "2.0.1", "python": "3.10"}, marks=slow, id="2.0"),
    pytest.param({"triton": "3.1.0", "torch": "2.5.1"}, marks=slow, id="2.5"),
    pytest.param({"triton": "3.2.0", "torch": "2.6.0"}, marks=slow, id="2.6"),
    pytest.param({"triton": "3.8.0", "torch": "2.14.1"}, id="2.14"),
    pytest.param({"triton": "3.9.0", "torch": "2.16.0"}, marks=slow, id="2.16"),
]


@pytest.mark.parametrize(
    "triton",
    [
        *(pytest.param(v, marks=slow) for v in ("2.0.0", "2.3.1", "3.0.0", "3.6.0", "3.9.0")),
        *("2.1.0", "3.2.0", "3.4.0"),
    ],
)
def test_a_late_change_is_used_and_reuses_no_cached_kernel(machine, triton):
    machine.install(triton)
    machine.target(80, "12.8")
    machine.env["TRITON_CACHE_DIR"] = machine.home / "kernels"
    run = machine.program("""
        import tcprov, witness

        witness.compile_kernel(witness.scale, 80)
        report = tcprov.activate(ptxas="12.2")
        witness.compile_kernel(witness.scale, 80)
        print(witness.last_ptxas() == report.ptxas[0].path)
    """)
    cubins = {path.read_bytes() for path in machine.home.glob("kernels/**/scale.cubin")}
    assert run.stdout == "True\n" and len(cubins) == 2


@pytest.mark.essential
def test_after_a_failed_compile_from_several_threads_and_twice(gb10):
    run = gb10.program("""
        import contextlib, io, os, tcprov, witness
        from concurrent.futures import ThreadPoolExecutor

        try:
            with contextlib.redirect_stdout(io.StringIO()):
                witness.check(121)
        except Exception:
            print("failed")
        with ThreadPoolExecutor(8) as pool:
            print(*{report.status for report in pool.map(lambda _: tcprov.activate(), range(8))})
        before = dict(os.environ)
        report = tcprov.activate()
        print(before == os.environ, witness.check(121) == report.ptxas[0].path)
    """)
    assert run.stdout == "failed\nrepaired\nTrue True\n" and run.stderr.count("Testing the") == 1


def test_a_repair_while_another_thread_compiles_does_not_deadlock(no_cxx):
    run = no_cxx.program("""
        import faulthandler, threading, tcprov, torch
        from torch._dynamo.comptime import comptime

        tcprov.activate()
        is_tracing, is_resetting, reset = threading.Event(), threading.Event(), torch._dynamo.reset

        def announce_and_reset():
            is_resetting.set()
            reset()

        def wait_for_reset(_):
            is_tracing.set()
            is_resetting.wait()

        @torch.compile
        def double(x):
            comptime(wait_for_reset)  # Dynamo holds its lock here, and the guard comes next
            return x * 2

        torch._dynamo.reset = announce_and_reset
        faulthandler.dump_traceback_later(240, exit=True)
        thread = threading.Thread(target=lambda: print(double(torch.ones(1)).item()))
        thread.start()
        is_tracing.wait()
        tcprov.activate(kernel_cache="kernels")
        thread.join()
    """)
    assert run.stdout == "2.0\n"


@pytest.mark.essential
def test_ensure_leaves_the_process_alone_and_strict_raises(gb10):
    run = gb10.program("""
        import logging, os, tcprov

        logging.basicConfig(format="%(name)s %(levelname)s")
        tcprov.activate(offline=True)
        try:
            tcprov.activate(offline=True, strict=True)
        except tcprov.ToolchainError as error:
            print(error.report.status)
        before = dict(os.environ)
        print(tcprov.ensure(offline=False).status, before == os.environ)
    """)
    assert run.stdout == "unusable\nrepaired True\n" and "tcprov WARNING" in run.stderr


FALLS_BACK = """
    import sys, threading, tcprov

    if sys.argv[2] == "first":
        tcprov.activate(fallback=sys.argv[1])
    import torch

    def model(x):
        return (x * 2).sin()

    x = torch.ones(4)
    earlier = torch.compile(model, fullgraph=True)
    if sys.argv[2] == "last":
        try:
            earlier(x)
        except Exception:
            print("failed")
    print(tcprov.activate(fallback=sys.argv[1]).backend)
    later = torch.compile(lambda y: model(y), mode="max-autotune", fullgraph=True)
    results = [earlier(x), later(x)]
    thread = threading.Thread(target=lambda: results.append(earlier(torch.ones(2, 2)).flatten()))
    thread.start()
    thread.join()
    print(sum(result.equal(model(x)) for result in results))
    print(torch._dynamo.utils.counters["aot_autograd"]["ok"] > 0)
"""


@pytest.mark.parametrize("releases", TORCHES)
@pytest.mark.parametrize("fallback", ["eager", "aot_eager"])
def test_the_fallback_covers_unchanged_calls(machine, releases, fallback):
    machine.install(**releases)
    machine.env["PATH"] = "/nowhere"  # on the CPU, Inductor then has no C++ compiler
    last = machine.program(FALLS_BACK, fallback, "last")
    assert last.stdout.split()[:3] == ["failed", fallback, "3"]
    assert "torch.compile will run" in last.stderr and "hint: " in last.stderr
    first = machine.program(FALLS_BACK, fallback, "first")
    assert first.stdout.split() == [fallback, "3", str(fallback == "aot_eager")]


@pytest.mark.parametrize("releases", TORCHES)
def test_a_repair_reaches_an_imported_torch_and_its_workers(machine, releases):
    machine.install(**releases)
    machine.target(80, "13.0")
    machine.env.update(TORCHINDUCTOR_COMPILE_THREADS="2", TRITON_PTXAS_PATH="/no/such/ptxas")
    run = machine.program("""
        import importlib, os, tcprov, torch, torch._inductor.compile_fx

        def in_a_worker():
            name = "codecache" if torch.__version__ < "2.4" else "async_compile"
            pool = importlib.import_module("torch._inductor." + name).AsyncCompile.process_pool()
            return pool.submit(os.getenv, "TRITON_PTXAS_PATH").result()

        if __name__ == "__main__":
            print(in_a_worker())
            report = tcprov.activate()
            print(report.status, in_a_worker() == report.ptxas[0].path)
            tag = getattr(getattr(getattr(torch, "compiler", 0), "config", 0), "cache_key_tag", "")
            print(report.ptxas[0].version in (tag or os.environ["TORCHINDUCTOR_CACHE_DIR"]))
    """)
    assert run.stdout.split() == ["/no/such/ptxas", "repaired", "True", "True"]


@slow
@pytest.mark.parametrize(("torch", "python"), [("2.0.1", "3.11"), ("2.5.1", "3.13")])
def test_a_torch_that_refuses_this_python_runs_eager(machine, torch, python):
    machine.install(torch=torch, python=python)
    source = """
        import sys, tcprov

        if sys.argv[1:]:
            report = tcprov.activate(fallback="aot_eager")
            print(report.status, report.backend)
        import torch

        @torch.compile(mode="max-autotune")
        def double(x):
            return x * 2

        print(torch.compile(double)(torch.ones(())).item())
    """
    assert "Python 3.1" in machine.program(source, fails_with="python-too-new").stderr
    assert machine.program(source, "activate").stdout == "fallback eager\n2.0\n"
    assert f"Python {python}" in finding(machine.ensure(command="doctor"), "python-too-new")


def test_fallback_none_changes_nothing(no_cxx):
    report = no_cxx.ensure("--fallback", "none")
    assert (report["status"], report["env"]) == ("fallback", {}) and "++" in finding(
        report, "cxx-missing"
    )


def test_on_the_cpu_inductor_is_tested_and_an_inherited_fallback_is_lifted(no_cxx):
    inherited = no_cxx.ensure()["env"]
    assert set(inherited) == {"TCPROV_GUARD", "TCPROV_MANAGED"}
    report = no_cxx.ensure(env={**inherited, **QUICKER, "PATH": no_cxx.path_with_gxx})
    assert (report["status"], report["backend"], report["proof"]) == ("ready", "inductor", "ran")
    assert report["env"] == dict.fromkeys(inherited)
    released = {"TORCHDYNAMO_DISABLE": "1", "TCPROV_MANAGED": '{"TORCHDYNAMO_DISABLE":[null,"1"]}'}
    assert no_cxx.ensure(env=released)["env"]["TORCHDYNAMO_DISABLE"] is None


def test_torchs_own_ptxas_must_fit_too(machine):
    machine.target(90, "13.0")
    [torch] = lab.torch("2.14.1")
    own = machine.folder / "layer/torch"
    (own / "bin").mkdir(parents=True)
    for path in (torch / "torch").iterdir():
        if path.name != "bin":
            (own / path.name).symlink_to(path)
    (own / "bin/ptxas").symlink_to(lab.ptxas("11.8"))
    layers = [own.parent, *lab.triton("3.6.0"), torch]
    machine.python = str(lab.environment(machine.folder / "env", layers, with_tcprov=True))
    report = machine.ensure("--dry-run")
    assert "torch bundles ptxas 11.8" in finding(report, "ptxas-too-old-for-gpu")
    assert report["ptxas"][0]["origin"] == "triton"
