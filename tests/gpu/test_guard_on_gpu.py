"""The fallbacks, the guard and the C++ compiler, on a real GPU."""

import json
import textwrap
import zlib

import lab
import pytest
import ways
from gpu_lab import folder_of, import_first
from machine import QUICKER, codes, script

pytestmark = pytest.mark.gpu
PRELUDE = """
import os, sys, tcprov, torch

def uses_inductor(function, *inputs):
    '''Compare outputs and gradients with eager's, and say whether Inductor's code ran.'''
    results, files = [], set()
    for work in (function, torch.compile(function)):
        copies = [x.detach().clone().requires_grad_() for x in inputs]
        y = work(*copies)
        results.append([y, *torch.autograd.grad(y.sum(), copies)])
    torch.testing.assert_close(*results)
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    work(*copies)
    sys.setprofile(None)
    return any(name.startswith(os.environ["TORCHINDUCTOR_CACHE_DIR"]) for name in files)

x = torch.linspace(0, 1, 16).view(4, 4).cuda()
"""


def program(machine, source, *arguments, **named):
    return machine.program(PRELUDE + textwrap.dedent(source), *arguments, **named)


@pytest.fixture
def healthy(gpu):
    def train(path):
        path.write_text(gpu.run(gpu.python, ways.TRAINING, "cuda").stdout)

    name = f"healthy/cuda-{zlib.crc32(ways.TRAINING.read_bytes())}"
    return json.loads(lab.kept(name, train).read_text().splitlines()[-1])


@pytest.mark.parametrize("way", ways.WAYS)
@pytest.mark.parametrize("fallback", ["aot_eager", "eager"])
def test_training_with_no_ptxas_equals_a_healthy_run(healthy, stripped, fallback, way):
    stripped.env.update(TCPROV_PTXAS="bundled", TCPROV_FALLBACK=fallback)  # or nvJitLink would do
    ours = ways.outcome(ways.start(stripped, way, ways.TRAINING, "cuda"))
    ways.assert_trains_alike(ours, healthy)
    assert healthy["inductor"] and not ours["inductor"]
    assert stripped.ensure()["backend"] == fallback


def test_training_after_failed_attempts_equals_a_healthy_run(healthy, gpu):
    gpu.env.update(TCPROV_OFFLINE="1", PATH="/nowhere")  # no C compiler: Inductor is tried first
    gpu.run(gpu.python, ways.TRAINING, "cuda", "batch_norm", code=1)
    ways.assert_trains_alike(
        ways.outcome(ways.start(gpu, "activate", ways.TRAINING, "cuda")), healthy
    )


@pytest.mark.parametrize("variable", ["TRITON_PTXAS_PATH", "CC"])
def test_a_fault_after_the_check_is_repaired_and_the_compile_retried(gpu, variable):
    broken = lab.ptxas("11.8") if "PTXAS" in variable else script(gpu.folder / "cc", "exit 1")
    source = f"""
        if sys.argv[1:]:
            tcprov.activate()
        os.environ[{variable!r}] = {str(broken)!r}
        print(uses_inductor(lambda x: x.sin().softmax(0) * x, x))
    """
    program(gpu, source, code=1)
    run = program(gpu, source, "guarded")
    assert run.stdout.endswith("True\n") and "Now using" in run.stderr


def test_a_backward_graph_is_repaired_and_retried(gpu):
    run = program(
        gpu,
        f"""
        tcprov.activate()
        torch._inductor.config.compile_threads = 1
        linear = torch.nn.Linear(4, 4).cuda()
        y = torch.compile(linear)(x)
        os.environ["TRITON_PTXAS_PATH"] = {str(lab.ptxas("11.8"))!r}
        y.sum().backward()
        print(linear.bias.grad.tolist())
        """,
    )
    assert run.stdout.endswith("[4.0, 4.0, 4.0, 4.0]\n") and "Now using ptxas" in run.stderr


MAY_KILL = pytest.mark.xfail(reason="loading a cubin that is cut short may kill the process")


@pytest.mark.parametrize("pattern", ["*/triton_*.json", pytest.param("*/*.cubin", marks=MAY_KILL)])
def test_damage_in_the_cache_after_the_check_is_left_behind(gpu, pattern):
    source = """
        if sys.argv[1:]:
            tcprov.activate()
        print(uses_inductor(lambda x: x.sin().softmax(0) * x, x))
    """
    gpu.env.update(TORCHINDUCTOR_FX_GRAPH_CACHE="0", TORCHINDUCTOR_AUTOGRAD_CACHE="0")
    program(gpu, source)  # kernels with the workarounds are cached apart from these
    program(gpu, source, "guarded")
    damaged = list(gpu.folder.glob(f"tmp/torchinductor_*/triton/0/{pattern}"))
    for path in damaged:
        path.write_bytes(path.read_bytes()[:20])
    assert program(gpu, source, code=None).returncode
    run = program(gpu, source, "guarded")
    assert run.stdout == "True\n" and "a clean folder" in run.stderr
    assert all(path.stat().st_size == 20 for path in damaged)


def test_a_ptxas_that_was_cleaned_away_is_fetched_again(stripped):
    run = program(
        stripped,
        """
        import subprocess
        tcprov.activate()
        print(uses_inductor(lambda x: x.sin() * 2, x))
        subprocess.run([sys.executable, "-m", "tcprov", "cache", "clean"], stdout=sys.stderr)
        print(uses_inductor(lambda x: x.cos() * 3, x))
        """,
    )
    assert run.stdout == "True\nTrue\n" and run.stderr.count("Downloading ptxas") == 2


@pytest.mark.parametrize("is_online", [True, False], ids=["online", "offline"])
def test_a_graph_with_a_cpu_tensor_gets_a_compiler_or_falls_back_alone(no_gxx, is_online):
    no_gxx.env.update(QUICKER, TCPROV_CONDA_CHANNEL=no_gxx.index.channel)
    source = """
        if sys.argv[1:]:
            print(tcprov.activate().status)
        print(uses_inductor(lambda x, scale: x * scale.exp().to("cuda"), x, torch.ones(4)))
        print(uses_inductor(lambda x: x.sin() * 2, x))
    """
    assert "InvalidCxxCompiler" in program(no_gxx, source, code=1).stderr
    run = program(no_gxx, source, "guarded", env={"TCPROV_OFFLINE": int(not is_online)})
    assert run.stdout.split() == ["repaired", str(is_online), "True"]


def test_aot_inductor_with_an_empty_path(gpu):
    gpu.env.update(PATH="", TCPROV_CONDA_CHANNEL=gpu.index.channel)
    gpu.tcprov("install", "c++")
    source = """
        if sys.argv[1:]:
            tcprov.activate()
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU()).cuda()
        path = torch._inductor.aoti_compile_and_package(torch.export.export(model, (x,)))
        loaded = torch._inductor.aoti_load_package(path)
        torch.testing.assert_close(loaded(x), model(x))
        try:
            loaded(x, x)
        except Exception:
            print("right")
    """
    program(gpu, source, code=1)
    assert program(gpu, source, "guarded").stdout == "right\n"


@pytest.mark.parametrize("release", ["own", "3.7.1"])
def test_with_no_torch_the_kernels_run_through_libcuda(gpu, release):
    alone = gpu.folder / "alone"
    alone.mkdir()
    triton = folder_of("triton") if release == "own" else lab.layer(f"triton=={release}") / "triton"
    for path in triton.parent.glob("triton*"):
        (alone / path.name).symlink_to(path)
    python = lab.environment(gpu.folder / "bare", [alone])
    import_first(gpu, alone)
    report = gpu.ensure("--python", python)
    assert (report["backend"], report["proof"]) == (None, "ran"), report
    assert codes(report) == codes(report, "fixed") == ["wrong-results"]


def test_an_empty_cubin_of_a_kernel_that_the_program_launches_is_left_by_a_fresh_check(gpu):
    source = """
        import sys, tcprov, torch, witness
        tcprov.activate(refresh=bool(sys.argv[1:]))
        x = torch.ones(256, device="cuda")
        witness.scale[(1,)](x, x)
        print(x.sum().item())
    """
    assert gpu.program(source).stdout == "768.0\n"
    [cubin] = gpu.home.glob(".triton/cache/*/scale.cubin")
    cubin.write_bytes(b"")
    assert gpu.program(source, code=None).returncode
    assert gpu.program(source, "refresh").stdout == gpu.program(source).stdout == "768.0\n"
