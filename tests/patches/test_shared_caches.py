"""A cache that nodes share gives no wrong number, and a damaged file in it kills no later job."""

import os
import signal
from pathlib import Path

import lab
import pytest
import ways
from machine import BUILD, QUICKER, files_under, script

# With "wide", this stands in for an AVX-512 node. It fills the cache, but cannot run its kernels.
ON_A_NODE = """
import sys, torch
from torch._inductor.async_compile import AsyncCompile
is_wide = sys.argv[1] == "wide"
torch.cpu._is_avx512_supported = lambda: is_wide
if is_wide:
    AsyncCompile.cpp_pybinding = lambda *_, **__: lambda *_: None

def both_ways(function):
    x = torch.arange(1.0, 65, requires_grad=True)
    y = function(x)
    return torch.stack([y, *torch.autograd.grad(y, x, torch.ones(64))])

square = lambda x: x * x
is_right = both_ways(torch.compile(square)).equal(both_ways(square))
print(is_right, torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"] > 0)
"""


@pytest.fixture
def cpu(machine):
    if os.uname().machine != "x86_64":
        pytest.skip("needs x86_64")
    machine.install(torch="2.14.1")
    machine.env.update(QUICKER)
    (machine.folder / "job.py").write_text(ON_A_NODE)
    return machine


def on_nodes(machine, way, *nodes):
    """Run the job on each node in turn, and return what the last one prints."""
    return [ways.start(machine, way, "job.py", node).stdout for node in nodes][-1]


def assert_that_the_narrow_node_fails_without_tcprov(machine):
    on_nodes(machine, None, "wide")
    run = ways.start(machine, None, "job.py", "narrow", code=None)
    # The wide kernel loads 16 floats into a vector of 8. That can overrun the stack, so whether
    # the job crashes or gives wrong values depends on the CPU and the compiler.
    has_crashed = run.returncode in (-signal.SIGSEGV, -signal.SIGABRT)
    assert has_crashed or (run.returncode, run.stdout) == (0, "False True\n"), run.stderr


def test_a_graph_from_a_wider_cpu_is_not_used_from_the_volume(cpu):
    cpu.env["TCPROV_KERNEL_CACHE"] = "volume"
    assert on_nodes(cpu, "run", "wide", "narrow") == "True False\n"
    assert on_nodes(cpu, "run", "narrow") == "True True\n"


@pytest.mark.parametrize(
    "torch", ["2.14.1", *(pytest.param(v, marks=pytest.mark.slow) for v in ("2.6.0", "2.16.0"))]
)
def test_nor_from_a_folder_that_the_user_has_named(cpu, torch):
    cpu.install(torch=torch, name=torch)
    cpu.env["TORCHINDUCTOR_CACHE_DIR"] = cpu.folder / "shared"
    if torch != "2.16.0":
        assert_that_the_narrow_node_fails_without_tcprov(cpu)
    assert on_nodes(cpu, "hook", "wide", "narrow") == "True False\n"


def test_nor_from_the_default_folder_under_a_shared_tmpdir(cpu, mounts):
    (cpu.folder / "scratch").mkdir()
    cpu.prefix = ["unshare", "-rm", "sh", "-c", 'mount --bind scratch /mnt && exec "$@"', "sh"]
    cpu.env["TMPDIR"] = "/mnt"
    cpu.env["TCPROV_NO_WORKAROUNDS"] = "1"  # so that nothing else brings tcprov into the program
    assert_that_the_narrow_node_fails_without_tcprov(cpu)
    assert on_nodes(cpu, "run", "wide", "narrow") == "True False\n"


def test_nor_where_the_key_does_not_show_that_the_graph_uses_the_cpu(cpu):
    blind = "import tcprov; tcprov.activate()\nfrom tcprov.activation.patches import cpu_keys\n"
    blind += "cpu_keys._may_compute_on_cpu = lambda *_: False"
    (cpu.folder / "job.py").write_text(blind + ON_A_NODE)
    cpu.env["TORCHINDUCTOR_CACHE_DIR"] = cpu.folder / "shared"
    assert on_nodes(cpu, None, "wide", "narrow") == "True False\n"
    assert on_nodes(cpu, None, "wide", "narrow") == "True True\n"


def test_a_graph_with_no_cpu_code_has_the_same_key_on_every_cpu(cpu):
    source = """
        import os, tcprov, torch
        tcprov.activate()
        from torch._inductor.codecache import FxGraphCachePickler, FxGraphHashDetails

        def key(device, capability):
            os.environ["ATEN_CPU_CAPABILITY"] = capability
            graph = torch.fx.symbolic_trace(torch.nn.Tanh())
            with torch._subclasses.FakeTensorMode():
                inputs = [torch.empty(8, device=device)]
            details = FxGraphHashDetails(graph, inputs, {}, [])
            return FxGraphCachePickler(graph).get_hash(details)

        print(*(key(device, "avx2") == key(device, "avx512") for device in ("meta", "cpu")))
    """
    assert cpu.program(source, env={"TORCHINDUCTOR_CACHE_DIR": "shared"}).stdout == "True False\n"


# On the newer CPU, -march=native adds an instruction to each build that the older one lacks.
NEWER_INSTRUCTION = """
#include <stdlib.h>
__attribute__((constructor)) static void check() { if (!getenv("IS_NEWER")) __builtin_trap(); }
"""


def test_a_build_for_a_newer_cpu_is_not_loaded(cpu, mounts):
    (cpu.folder / "newer.h").write_text(NEWER_INSTRUCTION)
    native = f'exec {cpu.gxx} ${{IS_NEWER:+-include {cpu.folder}/newer.h}} "$@"'
    cpu.env.update(CXX=script(cpu.folder / "bin/g++", native), TORCHINDUCTOR_CACHE_DIR="shared")
    features = Path("/proc/cpuinfo").read_text().replace(" sse2 ", " sse2 newer ")
    (cpu.folder / "cpuinfo").write_text(features)
    newer = ["unshare", "-rm", "sh", "-c", 'mount --bind cpuinfo /proc/cpuinfo && exec "$@"', "sh"]
    job = "import torch; print(torch.compile(lambda x: x * x)(torch.full((9,), 3.0))[8].item())"
    for start, outcome in (("", (-4, "")), ("import tcprov; tcprov.activate(); ", (0, "9.0\n"))):
        cpu.run(*newer, cpu.python, "-c", start + job, env={"IS_NEWER": 1})
        run = cpu.run(cpu.python, "-c", start + job, code=None)
        assert (run.returncode, run.stdout) == outcome


def cut_short(volume, *suffixes):
    paths = [path for path in files_under(volume) if path.suffix in suffixes]
    assert {path.suffix for path in paths} == set(suffixes)
    for path in paths:
        os.truncate(path, path.stat().st_size // 3)


def test_a_library_of_inductors_that_is_cut_short_is_built_again(cpu):
    cpu.env["TCPROV_KERNEL_CACHE"] = "volume"
    variables = cpu.tcprov("env", "--shell", "dotenv").stdout
    on_nodes(cpu, "run", "narrow")
    cut_short(cpu.folder / "volume", ".so")
    unaided = {**dict(line.split("=", 1) for line in variables.splitlines()), "TCPROV_DISABLE": 1}
    for _ in range(2):
        assert on_nodes(cpu, "run", "narrow") == "True True\n"
    cpu.run(cpu.python, "job.py", "narrow", env=unaided)
    cut_short(cpu.folder / "volume", ".so")
    assert cpu.run(cpu.python, "job.py", "narrow", env=unaided, code=None).returncode


@pytest.mark.parametrize("triton", ["3.2.0", pytest.param("3.8.0", marks=pytest.mark.essential)])
def test_tritons_files_that_are_cut_short_are_built_again(machine, triton):
    machine.add_gpus(80, triton=machine.install(triton))
    machine.env["TCPROV_KERNEL_CACHE"] = volume = machine.folder / "volume"
    machine.program("")
    job = f"{BUILD}; import witness; witness.compile_kernel(witness.total, 80)"
    machine.tcprov("run", machine.python, "-c", job)
    [cubin] = volume.rglob("total.cubin")
    whole = cubin.read_bytes()
    cut_short(volume, ".so", ".cubin")
    machine.tcprov("run", machine.python, "-c", job)
    assert cubin.read_bytes() == whole


def test_another_librarys_damaged_kernel_is_set_aside_unless_it_may_be_growing(host):
    host.env["TCPROV_KERNEL_CACHE"] = "volume"
    entries = Path(host.ensure()["env"]["FLASHINFER_WORKSPACE_BASE"], "cached_ops")
    library = (host.folder / "driver/libcuda.so.1").read_bytes()
    for name, content in {"whole": library, "cut": library[:999], "new": library[:999]}.items():
        (entries / name).mkdir(parents=True)
        (entries / name / "op.so").write_bytes(content)
        if name != "new":
            os.utime(entries / name / "op.so", (0, 0))
    for _ in range(2):
        host.tcprov("run", "true")
        assert sorted(os.listdir(entries)) == ["cut.damaged-0", "new", "whole"]


def test_a_volume_in_the_programs_folder_changes_no_import(host):
    importable = (
        "import importlib.util, os\n"
        "def is_here(name):\n"
        "    try: return os.getcwd() in str(importlib.util.find_spec(name))\n"
        "    except ImportError: return False\n"
        "print(len(os.listdir()), *filter(is_here, os.listdir()))"
    )
    project = host.folder / "project"
    project.mkdir()
    run = host.tcprov("run", "--kernel-cache", ".", host.python, "-c", importable, cwd=project)
    assert run.stdout == "12\n"


def test_images_with_another_python_or_torch_get_folders_of_their_own(machine):
    folders = set()
    for number, torch in enumerate(["2.14.1", "2.11.0", "2.14.1"]):
        machine.install(torch=torch, name=f"env{number}")
        report = machine.ensure("--dry-run", "--kernel-cache", "volume")
        folders.add(report["env"]["TORCHINDUCTOR_CACHE_DIR"])
    assert len(folders) == 2


def test_a_result_from_the_volume_does_not_vouch_for_an_image_with_no_cpp_headers(cpu, mounts):
    (lab.site_packages(cpu.python) / "3-share.pth").unlink()
    cpu.env.update(TCPROV_KERNEL_CACHE="volume", TCPROV_OFFLINE=1)
    cpu.tcprov("ensure", "--strict")
    cpu.mount(Path("/usr/include/c++"), "ro")
    for number, command in enumerate((["ensure"], ["run", "true"])):
        env = {"TCPROV_CACHE_DIR": cpu.folder / f"cache{number}"}
        cpu.tcprov(command[0], "--strict", *command[1:], env=env, code=1)
