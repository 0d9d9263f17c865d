"""Libraries that run nvcc, with the machine's own toolkit out of their sight."""

import shutil

import lab
import pytest
from gpu_lab import PROGRAMS, import_first
from machine import finding

pytestmark = pytest.mark.gpu
ON_VOLUME = ("--kernel-cache", "volume")


@pytest.fixture
def no_toolkit(gpu):
    gpu.env.update(CUDA_HOME="/nowhere", TCPROV_CONDA_CHANNEL=gpu.index.channel)
    return gpu


def test_a_flashinfer_kernel_matches_torch(no_toolkit):
    for requirement in (lab.FLASHINFER, "apache-tvm-ffi"):
        import_first(no_toolkit, lab.layer(requirement))
    source = """
        import flashinfer, torch
        x, weight = torch.randn(64, 4096).half().cuda(), torch.randn(4096).half().cuda()
        out = torch.empty_like(x)
        flashinfer.jit.norm.gen_norm_module().build_and_load().rmsnorm(out, x, weight, 1e-6, False)
        expected = torch.nn.functional.rms_norm(x, (4096,), weight, 1e-6)
        torch.testing.assert_close(out, expected, rtol=2e-3, atol=2e-3)
        print("right")
    """
    assert "ninja" in no_toolkit.program(source, code=1).stderr.lower()
    report = no_toolkit.ensure("--nvcc", "--strict", code=0)
    assert "its test program ran" in finding(report, "nvcc-missing")
    run = no_toolkit.tcprov("run", "--nvcc", *ON_VOLUME, "--", no_toolkit.python, "program.py")
    assert run.stdout.split()[-1] == "right"
    assert list(no_toolkit.folder.glob("volume/flashinfer.*/**/*.so"))


def fails_then_runs(machine, *command, **named):
    """Return what the command prints under `tcprov run --nvcc`, having seen it fail without."""
    assert machine.run(*command, code=None, **named).returncode
    return machine.tcprov("run", "--nvcc", "--strict", *ON_VOLUME, "--", *command, **named).stdout


def test_an_extension_from_setup_py_matches_torch(no_toolkit):
    shutil.copytree(lab.ROOT / "tests/programs/extension", no_toolkit.folder, dirs_exist_ok=True)
    fails_then_runs(no_toolkit, no_toolkit.python, "setup.py", "build_ext", "--inplace")
    run = no_toolkit.program("""
        import torch, twice
        x = torch.arange(4.0).cuda()
        twice.twice(x.data_ptr(), 4)
        print(x.tolist())
    """)
    assert run.stdout == "[0.0, 2.0, 4.0, 6.0]\n"


def test_a_deep_gemm_kernel_matches_torch(no_toolkit):
    import_first(no_toolkit, lab.layer("vllm==0.35.0") / "vllm/third_party")
    source = """if True:
        import torch, deep_gemm
        a, b, out = torch.randn(3, 512, 512, device="cuda", dtype=torch.bfloat16)
        a, b = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn)
        scales = torch.ones(512, 4).cuda()
        deep_gemm.fp8_fp4_gemm_nt((a, scales), (b, scales[:4].clone()), out)
        torch.testing.assert_close(out.float(), a.float() @ b.float().T, rtol=2e-2, atol=0.2)
        print("right")
    """
    assert fails_then_runs(no_toolkit, no_toolkit.python, "-c", source).split()[-1] == "right"
    cubins = list(no_toolkit.folder.rglob("kernel.cubin"))
    assert cubins and all("/volume/deepgemm." in str(path) for path in cubins), cubins


def test_a_tilelang_kernel_matches_torch(no_toolkit):
    import_first(no_toolkit, lab.layer(lab.TILELANG))
    said = fails_then_runs(no_toolkit, no_toolkit.python, PROGRAMS / "tilelang_matmul.py")
    assert said.split()[-1] == "right" and list(no_toolkit.folder.glob("volume/tilelang.*/**/*.so"))


AOT = """
    import sys, tcprov, torch
    tcprov.activate(nvcc=bool(sys.argv[1:]))
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU()).cuda()
    x = torch.randn(2, 4).cuda()
    path = torch._inductor.aoti_compile_and_package(torch.export.export(model, (x,)))
    torch.testing.assert_close(torch._inductor.aoti_load_package(path)(x), model(x))
    print("right")
"""


def test_aot_inductor_points_to_nvcc_and_then_works(no_toolkit):
    assert "tcprov run --nvcc" in no_toolkit.program(AOT, code=1).stderr
    assert no_toolkit.program(AOT, "nvcc").stdout.split()[-1] == "right"


@pytest.mark.parametrize("no_system", ["0", "1"], ids=["the machine's tools", "downloads"])
def test_aot_inductor_with_nothing_on_path(no_toolkit, no_system):
    no_toolkit.env.update(PATH="", TCPROV_NO_SYSTEM=no_system)
    if no_system == "0":
        no_toolkit.env["TCPROV_OFFLINE"] = "1"
    assert no_toolkit.program(AOT, "nvcc").stdout.split()[-1] == "right"
