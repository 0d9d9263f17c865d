"""A C++ compiler with no root."""

from pathlib import Path

import lab
import pytest
import ways
from machine import BUILD, QUICKER, codes, finding, script

slow = pytest.mark.slow


@pytest.mark.parametrize(
    "torch", ["2.14.1", *(pytest.param(v, marks=slow) for v in ("2.5.1", "2.8.0", "2.16.0"))]
)
def test_with_an_empty_path_one_activate_trains_through_inductor(machine, torch):
    machine.install(torch=torch)
    expected = ways.healthy(machine, torch)
    expected["cases"] = {"batch_norm": expected["cases"]["batch_norm"]}
    machine.env.update(PATH="", TCPROV_CONDA_CHANNEL=machine.index.channel)
    if torch == "2.14.1":  # Inductor's trial builds take long, so only the slow cases run them
        machine.env["TORCHINDUCTOR_VEC_ISA_OK"] = "1"
    machine.run(machine.python, ways.TRAINING, "cpu", "batch_norm", fails_with="cxx-missing")
    run = ways.start(machine, "activate", ways.TRAINING, "cpu", "batch_norm")
    ways.assert_trains_alike(ways.outcome(run), expected)
    assert ways.outcome(run)["inductor"] and "torch.compile will run" not in run.stderr
    assert ("openssl-missing" in codes(machine.ensure())) == (torch != "2.5.1")


def test_a_compiler_without_this_torchs_standard_gives_way_for_inductor_only(machine):
    machine.install(torch="2.14.1")
    refusal = 'case "$*" in *c++20*) echo "error: unrecognized -std=c++20" >&2; exit 1;; esac'
    old = script(machine.folder / "old/g++", f"{refusal}; echo the old one")
    report = machine.ensure(env={**QUICKER, "CXX": old})
    assert (report["status"], report["proof"]) == ("repaired", "ran") and not machine.index.requests
    assert "-std=c++20" in finding(report, "cxx-missing")
    assert machine.run(report["env"]["CXX"], "-c", "mine.cpp").stdout == "the old one\n"
    # Each caller hears the version of the compiler that will build for it.
    assert machine.run(report["env"]["CXX"], "--version").stdout == "the old one\n"
    ask = "import os, subprocess, torch; subprocess.run([os.environ['CXX'], '--version'])"
    assert machine.program(ask, env=report["env"]).stdout.startswith("g++")


def test_a_compiler_that_fails_only_on_torchs_code_gives_way(machine):
    machine.install(torch="2.14.1")
    refusal = 'case "$*" in *C10_*) echo "vec.h:1: error: too old" >&2; exit 1;; esac'
    old = script(machine.folder / "old/g++", f'{refusal}; exec {machine.gxx} "$@"')
    report = machine.ensure(env={**QUICKER, "CXX": old})
    assert (report["status"], report["proof"]) == ("repaired", "ran")
    assert "too old" in finding(report, "cxx-missing")


def test_with_a_gpu_it_is_fetched_when_a_graph_needs_it(machine):
    machine.install("3.8.0", "2.14.1")
    machine.target(80, "13.0")
    machine.env["PATH"] = script(machine.folder / "bin/gcc", 'PATH=/usr/bin exec gcc "$@"').parent
    machine.env.update(QUICKER, TCPROV_CONDA_CHANNEL=machine.index.channel)
    report = machine.ensure()
    assert (report["status"], codes(report, "warning")) == ("ready", ["cxx-missing"])
    assert not machine.index.requests
    source = """
        import torch
        x = torch.zeros(2, requires_grad=True)
        torch.compile(lambda x: x.sin() * 2)(x).sum().backward()
        print(x.grad.tolist(), any(torch._inductor.codecache.PyCodeCache.modules))
    """
    machine.program(source, fails_with="cxx-missing")
    for is_online in (False, True):
        env = {**report["env"], "TCPROV_OFFLINE": int(not is_online)}
        run = machine.program(source, env=env)
        assert run.stdout == f"[2.0, 2.0] {is_online}\n" and "Testing the" not in run.stderr
        assert run.stderr.count("torch.compile will run") == (not is_online)
        assert machine.ensure()["status"] == ("repaired" if is_online else "ready")


def test_it_links_with_libcuda_as_aot_inductor_does(machine):
    machine.install("3.8.0", "2.14.1")
    machine.add_gpus(80, link_name=False)
    machine.env.update(QUICKER, PATH="", TCPROV_CONDA_CHANNEL=machine.index.channel)
    (machine.folder / "a.cpp").write_text(
        'extern "C" int cuInit(int); int f() { return cuInit(0); }'
    )
    compiler = machine.tcprov("install", "c++").stdout.strip()
    link = [compiler, "a.cpp", "-shared", "-fPIC", "-Wl,--no-undefined", "-lcuda"]
    assert "cannot find -lcuda" in machine.run(*link, fails_with="libcuda-not-found").stderr
    machine.tcprov("run", "--", *link)


@slow
@pytest.mark.parametrize("torch", ["2.11.0", "2.14.1"])
def test_aot_inductor_on_the_cpu_with_an_empty_path(machine, torch):
    machine.install(torch=torch)
    machine.env.update(PATH="", TCPROV_CONDA_CHANNEL=machine.index.channel)
    run = machine.program("""
        import tcprov, torch
        tcprov.activate()
        model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU()), torch.randn(2, 4)
        path = torch._inductor.aoti_compile_and_package(torch.export.export(model, (x,)))
        loaded = torch._inductor.aoti_load_package(path)
        torch.testing.assert_close(loaded(x), model(x))
        try:
            loaded(x, x)  # an exception must cross from its own libstdc++ to torch's
        except Exception:
            print("right")
    """)
    assert run.stdout == "right\n"


def test_it_serves_for_c_too_and_survives_a_move_of_the_cache(host):
    host.env.update(PATH="", TCPROV_CONDA_CHANNEL=host.index.channel)
    assert host.tcprov("install", "C++").stdout.endswith("/bin/g++\n")
    host.env.update(TCPROV_CACHE_DIR=host.cache.rename(host.folder / "moved"), TCPROV_OFFLINE="1")
    host.program(f"import tcprov; tcprov.activate(strict=True)\n{BUILD}")
    assert "/c++-13." in finding(host.ensure(), "compiler-missing")
    host.tcprov("cache", "clean")
    assert not [path for path in (host.folder / "moved").rglob("*") if "tools" in path.parts]


def test_it_finds_the_headers_of_debians_python(host):
    """They include a file from /usr/include, which a compiler with its own sysroot passes over."""
    host.use_debians_python()
    host.env.update(PATH="", TCPROV_CONDA_CHANNEL=host.index.channel)
    host.tcprov("install", "c++")
    host.program(f"import tcprov; tcprov.activate(strict=True)\n{BUILD}")
    assert codes(host.ensure()) == ["compiler-missing"]


def test_the_aarch64_compiler_under_qemu(machine):
    qemu = lab.qemu()
    machine.env["TCPROV_CONDA_CHANNEL"] = machine.index.channel
    as_arm = (
        "import tcprov.cli; tcprov.system.native.machine = lambda: 'aarch64'; tcprov.cli.main()"
    )
    driver = Path(machine.run(machine.python, "-c", as_arm, "install", "c++").stdout.strip())
    [cc1plus] = driver.parents[1].glob("libexec/gcc/*/*/cc1plus")
    (machine.folder / "a.cpp").write_text("int answer() { return 42; }")
    machine.run(*qemu, cc1plus, "-quiet", "-fpreprocessed", "a.cpp")
    assert "w0, 42" in (machine.folder / "a.s").read_text()
