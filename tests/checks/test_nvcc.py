"""`--nvcc` gives a whole toolkit. Each is judged by a build that shares no code with tcprov."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import lab
import pytest
from machine import codes, finding, script

USES_EVERYTHING = """
#include <cstdio>
#include <cuda.h>
#include <cuda/std/array>
#include <cublas_v2.h>
#include <cuda_profiler_api.h>
#include <curand_kernel.h>
__global__ void kernel(float *x) { *x = cuda::std::array<float, 1>{*x}[0] * 2; }
int main(int count, char **) {
  int major;
  if (count > 1) cuInit(0);
  cublasGetProperty(MAJOR_VERSION, &major);
  printf("%d", major);
}
"""
PLAIN = "__global__ void kernel() {}\nint main() {}"


@pytest.fixture
def triton_alone(machine):
    """Triton alone, for CUDA 13, with conda-forge in reach."""
    machine.install("3.5.1")
    machine.target(90, "13.0")
    machine.env["TCPROV_CONDA_CHANNEL"] = machine.index.channel
    return machine


@pytest.fixture
def ampere(triton_alone):
    """The same for sm_80, which needs no workarounds, and so is `ready` as it is."""
    triton_alone.target(80, "13.0")


def hide_system_toolkit(machine):
    if not sys.base_prefix.startswith("/usr/local"):
        machine.mount(Path("/usr/local"), "ro")


def nvcc(machine, report, source, *flags, **named):
    (machine.folder / "a.cu").write_text(source)
    command = ["env", "nvcc", "-arch=sm_90", "a.cu", "-o", "a", *flags]
    return machine.run(*command, env=report["env"], **named)


def install_wheels(machine, *wheels):
    site = lab.site_packages(machine.python)
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    for program in site.glob("nvidia/cu13/**/bin/*"):
        program.chmod(0o755)
    return site / "nvidia/cu13"


def pretend_installed(machine, module, text=""):
    folder = lab.site_packages(machine.python) / module
    folder.mkdir()
    (folder / "__init__.py").write_text(text)


def fetched(machine):
    names = {path.rsplit("/", 1)[-1] for path, _ in machine.index.requests}
    return {name.split("-1")[0] for name in names if name.endswith((".whl", ".conda"))}


def test_an_installed_nvcc_compiles_and_links(machine):
    program = machine.tcprov("install", "nvcc==13.0").stdout.strip()
    (machine.folder / "a.cu").write_text(PLAIN)
    machine.run(program, "-arch=sm_90", "a.cu", "-o", "a")
    machine.run("./a")


@pytest.mark.parametrize(
    ("torch", "triton", "cuda"),
    [
        ("2.14.1", "3.8.0", "13.0"),
        pytest.param("2.8.0", "3.4.0", "12.8", marks=pytest.mark.slow),
        pytest.param("2.16.0", "3.9.0", "13.2", marks=pytest.mark.slow),
    ],
)
def test_the_toolkit_is_whole_and_needs_no_flags(machine, torch, triton, cuda):
    machine.install(triton, torch)
    machine.target(90, "13.0")
    machine.env["TCPROV_CONDA_CHANNEL"] = machine.index.channel
    report = machine.ensure("--nvcc", "--strict", code=0)
    assert "linked, and was not run" in finding(report, "nvcc-missing")
    assert f"release {cuda}," in nvcc(machine, report, "", "--version").stdout
    nvcc(machine, report, USES_EVERYTHING, "-lcublas", "-lcuda", "-Xlinker", "--as-needed")
    assert "libcuda.so.1" in machine.run("readelf", "-d", "a").stdout
    machine.add_gpus(90)
    assert machine.run("./a").stdout == cuda[:2]
    assert "STG.E" in machine.run("env", "cuobjdump", "-sass", "a", env=report["env"]).stdout
    # Only what is missing: torch's wheels have cuBLAS, and until 2.14 curand.
    assert ("nvidia_curand" in fetched(machine)) == (torch == "2.16.0")
    assert "libcublas-dev" not in fetched(machine)
    del machine.env["LD_LIBRARY_PATH"]
    machine.tcprov("cache", "prune")
    assert not machine.ensure("--nvcc")["is_cold"]
    nvcc(machine, report, USES_EVERYTHING, "-lcublas", "-lcuda")


@pytest.mark.parametrize(
    "release",
    ["12.9", *(pytest.param(v, marks=pytest.mark.slow) for v in ("12.1", "12.2", "12.4", "12.6"))],
)
def test_a_partial_toolkit_of_cuda_12_is_completed_and_left_untouched(triton_alone, release):
    triton_alone.target(90, "12.8")
    elsewhere = {"TCPROV_CACHE_DIR": "toolkit"}
    home = Path(
        triton_alone.tcprov("install", f"nvcc=={release}", env=elsewhere).stdout
    ).parent.parent
    assert list(home.glob("licenses/cuda-nvcc-tools/*"))
    triton_alone.env.update(CUDA_HOME=home, PATH=f"{home}/bin:/usr/bin:/bin", TCPROV_NO_SYSTEM="0")
    assert (
        "cublas_v2.h: No such"
        in nvcc(triton_alone, {"env": {}}, USES_EVERYTHING, fails_with="nvcc-missing").stderr
    )
    before = sorted(home.rglob("*"))
    triton_alone.index.requests.clear()
    report = triton_alone.ensure("--nvcc", "--strict", code=0)
    assert f"release {release}," in nvcc(triton_alone, report, "", "--version").stdout
    nvcc(triton_alone, report, USES_EVERYTHING, "-lcublas", "-lcuda")
    assert "cuda-nvcc-tools" not in fetched(triton_alone) and sorted(home.rglob("*")) == before


def test_nvccs_wheels_beside_another_releases_headers(triton_alone):
    """As vLLM leaves them."""
    newer = [wheel for wheel in lab.wheels_of("nvcc", "13.5") if "runtime" not in wheel.name]
    [older] = [wheel for wheel in lab.wheels_of("nvcc", "13.0") if "runtime" in wheel.name]
    home = install_wheels(triton_alone, *newer, older)
    as_it_is = {"env": {"PATH": f"{home}/bin:/usr/bin"}}
    failure = nvcc(
        triton_alone, as_it_is, "#include <cuda/std/array>", "-c", fails_with="nvcc-missing"
    )
    assert "toolkit headers are incompatible" in failure.stderr
    report = triton_alone.ensure("--nvcc", "--strict", code=0)
    nvcc(triton_alone, report, USES_EVERYTHING, "-lcublas", "-lcuda")
    assert not fetched(triton_alone) & {"nvidia_cuda_nvcc", "nvidia_nvvm"}

    shutil.rmtree(triton_alone.cache)
    report = triton_alone.ensure("--nvcc", "--strict", "--offline", code=1)
    assert "CUDA_HOME" not in report["env"] and codes(report, "error") == ["nvcc-unavailable"]


@pytest.mark.usefixtures("ampere")
def test_a_whole_toolkit_is_left_alone_and_given_a_compiler_that_it_accepts(triton_alone):
    made = triton_alone.ensure("--nvcc", env={"TCPROV_CACHE_DIR": "toolkit"})["env"]["CUDA_HOME"]
    home = Path(shutil.copytree(made, triton_alone.folder / "cuda", symlinks=True))
    shutil.copy(home / "bin/nvcc", home / "nvcc")
    (home / "nvcc").replace(home / "bin/nvcc")
    for name in ("libcublas.so", "libcurand.so"):
        shutil.copy(home / "lib64/stubs/libcublas.so", home / "lib64" / name)
    triton_alone.env.update(
        PATH=f"{home}/bin:/usr/bin", TCPROV_NO_SYSTEM="0", TORCH_CUDA_ARCH_LIST="8.0"
    )
    report = triton_alone.ensure("--nvcc")
    assert (report["status"], report["env"], report["downloaded_bytes"]) == ("ready", {}, 0)

    future = script(
        triton_alone.folder / "future/gcc", 'exec /usr/bin/gcc -U__GNUC__ -D__GNUC__=99 "$@"'
    )
    triton_alone.env["PATH"] = f"{future.parent}:{triton_alone.env['PATH']}"
    assert (
        "unsupported GNU version"
        in nvcc(triton_alone, report, PLAIN, fails_with="nvcc-host-compiler").stderr
    )
    report = triton_alone.ensure("--nvcc")
    assert "CUDA_HOME" not in report["env"] and codes(report) == ["nvcc-host-compiler"]
    nvcc(triton_alone, report, PLAIN)
    changed = triton_alone.ensure("--nvcc", env={"NVCC_APPEND_FLAGS": "-DNEW"})
    assert changed["env"]["NVCC_APPEND_FLAGS"].startswith("-DNEW -ccbin")


def test_a_setup_py_extension_builds_where_the_default_gxx_is_too_new(machine):
    machine.install("3.8.0", "2.14.1")
    machine.target(80, "13.0")
    too_new = 'case "$*" in *-dumpfullversion*) echo 99.1.0; exit;; esac'
    for name in ("gcc", "g++", "c++"):
        compiler = f'exec /usr/bin/{name} -U__GNUC__ -D__GNUC__=99 "$@"'
        script(machine.folder / "gcc-99" / name, f"{too_new}; {compiler}")
    machine.env["PATH"] = f"{machine.folder}/gcc-99:/usr/bin"
    shutil.copytree(lab.ROOT / "tests/programs/extension", machine.folder, dirs_exist_ok=True)
    build = [machine.python, "setup.py", "build_ext", "--inplace"]
    env = machine.ensure("--nvcc", "--strict", code=0)["env"]
    refused = machine.run(*build, env={**env, "CXX": None}, fails_with="nvcc-host-compiler")
    assert "greater than the maximum" in refused.stderr
    machine.run(*build, env=env)
    machine.run(machine.python, "-c", "import torch, twice")


def test_an_image_build_gets_flashinfers_list_of_gpus_and_keeps_tileiras(triton_alone):
    triton_alone.target("90 121", "13.0")
    tileiras = script(triton_alone.folder / "tile/bin/tileiras", "")
    env = triton_alone.ensure("--nvcc", env={"CUDA_HOME": tileiras.parent.parent})["env"]
    assert env["FLASHINFER_CUDA_ARCH_LIST"] == "9.0 12.1"
    assert Path(env["CUDA_HOME"], "bin/tileiras").samefile(tileiras)


def only_compiler(machine, flags):
    """PATH then holds one g++, and the few programs that nvcc and the tests run."""
    folder = machine.folder / "only"
    for name in ("gcc", "g++", "c++"):
        script(folder / name, f'exec /usr/bin/{name} {flags} "$@"')
    for name in ("as", "ld", "env", "rm"):
        (folder / name).symlink_to(shutil.which(name))
    machine.env["PATH"] = str(folder)
    return folder


@pytest.mark.parametrize("fault", [pytest.param("rejected", marks=pytest.mark.slow), "absent"])
@pytest.mark.usefixtures("ampere")
def test_the_downloaded_gxx_serves_where_no_other_does(triton_alone, fault):
    folder = only_compiler(triton_alone, "-U__GNUC__ -D__GNUC__=99")
    if fault == "absent":
        for name in ("g++", "c++"):
            (folder / name).unlink()
        script(folder / "gcc", 'case "$*" in *c++*) exit 1;; esac; exec /usr/bin/gcc "$@"')
    without = triton_alone.ensure("--nvcc", env={"TCPROV_CONDA_CHANNEL": None})
    assert "download --dest DIR c++" in finding(without, "nvcc-host-compiler")
    assert without["status"] == "ready"
    report = triton_alone.ensure("--nvcc", "--strict", code=0)
    nvcc(triton_alone, report, USES_EVERYTHING, "-lcublas", "-lcuda")
    assert fault != "absent" or report["env"]["CXX"].startswith(str(triton_alone.cache))


@pytest.mark.usefixtures("ampere")
def test_a_cxx_with_a_stray_quote_is_replaced(triton_alone):
    report = triton_alone.ensure("--nvcc", "--strict", env={"CXX": 'g++"'}, code=0)
    assert "nvcc-host-compiler" in codes(report, "fixed")
    triton_alone.run(report["env"]["CXX"], "--version")


@pytest.mark.parametrize("headers", ["in brief", pytest.param("real", marks=pytest.mark.slow)])
def test_new_glibc_headers_cost_no_download_of_a_compiler(triton_alone, headers):
    if headers == "real":
        include = lab.newest_glibc_headers()
        multiarch = f"{os.uname().machine}-linux-gnu"
        others = "-idirafter /usr/include -idirafter /usr/include/" + multiarch  # the kernel's
        only_compiler(triton_alone, f"-isysroot {include.parent.parent} {others}")
    else:
        include = triton_alone.folder / "glibc"
        (include / "bits").mkdir(parents=True)
        (include / "bits/mathcalls.h").write_text(
            "#include_next <bits/mathcalls.h>\n__MATHCALL (rsqrt,, (_Mdouble_ __x));\n"
        )
        only_compiler(triton_alone, f"-isystem {include}")
    alone = Path(triton_alone.tcprov("install", "nvcc==13.0").stdout.strip())
    as_it_is = {"env": {"PATH": f"{alone.parent}:{triton_alone.env['PATH']}"}}
    assert "rsqrt" in nvcc(triton_alone, as_it_is, PLAIN, code=None).stderr
    triton_alone.env["CUDA_HOME"], triton_alone.env["TCPROV_NO_SYSTEM"] = alone.parent.parent, "0"
    report = triton_alone.ensure("--nvcc", "--strict", code=0)
    nvcc(triton_alone, report, USES_EVERYTHING, "-lcublas", "-lcuda")
    assert (
        "gxx_impl_linux-64" not in fetched(triton_alone)
        and "NVCC_APPEND_FLAGS" not in report["env"]
    )


@pytest.mark.usefixtures("ampere")
def test_a_missing_nvcc_forces_no_fallback_but_fails_strict(triton_alone):
    report = triton_alone.ensure("--nvcc", "--offline", "--strict", code=1)
    assert (report["status"], codes(report, "error")) == ("ready", ["nvcc-unavailable"])


def test_a_missing_piece_fails_strict_only_for_a_library_that_needs_it(triton_alone):
    only_compiler(triton_alone, "")
    triton_alone.tcprov("install", "nvcc==13.0")
    report = triton_alone.ensure("--nvcc", "--offline", "--strict", code=0)
    assert set(codes(report, "warning")) == {"nvcc-incomplete"}
    nvcc(triton_alone, report, PLAIN)
    pretend_installed(triton_alone, "flashinfer")
    report = triton_alone.ensure("--nvcc", "--offline", "--strict", code=1)
    assert set(codes(report, "error")) == {"nvcc-incomplete", "nvcc-ninja-missing"}
    assert report["backend"] is None and report["status"] == "repaired"
    report = triton_alone.ensure("--nvcc", "--strict", code=0)
    assert triton_alone.run("env", "ninja", "--version", env=report["env"]).stdout.startswith(
        "1.13"
    )


def test_a_library_that_no_nvcc_at_hand_suits_is_named(triton_alone):
    triton_alone.target(90, "12.8")
    triton_alone.tcprov("install", "nvcc==12.4")
    pretend_installed(triton_alone, "deep_gemm")
    report = triton_alone.ensure("--nvcc", "--offline", "--strict", code=1)
    assert "DeepGEMM needs nvcc 12.9" in finding(report, "nvcc-unsuited")
    report = triton_alone.ensure("--nvcc", "--strict", code=0)
    assert "release 12.9," in nvcc(triton_alone, report, "", "--version").stdout


@pytest.mark.usefixtures("ampere")
def test_doctor_names_each_library_and_nothing_is_fetched_for_it(triton_alone):
    triton_alone.env["CUDA_HOME"] = "/nowhere"
    for module in ("flashinfer", "tilelang"):
        pretend_installed(triton_alone, module)
    assert triton_alone.ensure()["status"] == "ready" and not triton_alone.index.requests
    said = triton_alone.tcprov("doctor").stdout
    for name in ("FlashInfer", "TileLang"):
        assert f"{name} builds kernels with nvcc, and cannot here: it finds none" in said
    assert "`tcprov run --nvcc -- ...`" in said and not triton_alone.index.requests
    plan = triton_alone.ensure("--nvcc", "--dry-run")
    assert "CUDA_HOME" in plan["env"] and not triton_alone.index.requests

    triton_alone.env = triton_alone.environment(
        {**triton_alone.ensure("--nvcc")["env"], "TCPROV_MANAGED": None}
    )
    report = triton_alone.ensure("--smoke", command="doctor")
    flashinfer, tilelang = (f for f in report["findings"] if f["code"] == "nvcc-needed")
    assert "lacks lib64/libcublas.so" in flashinfer["message"]  # there is no torch to bring it
    assert (tilelang["severity"], "can use nvcc 13." in tilelang["message"]) == ("info", True)


def test_the_hook_acts_before_a_library_looks(triton_alone):
    pretend_installed(triton_alone, "tilelang", "import shutil; print(shutil.which('nvcc'))")
    looks = (
        "import importlib.util as u, os; u.find_spec('tilelang'); print('CUDA_HOME' in os.environ)"
    )
    triton_alone.tcprov("hook", "install")
    assert (
        triton_alone.program("import tilelang").stdout == "None\n"
        and not triton_alone.index.requests
    )
    triton_alone.tcprov("hook", "install", "--nvcc")
    assert triton_alone.program(looks).stdout == "False\n" and not triton_alone.index.requests
    assert os.path.isfile(triton_alone.program("import tilelang").stdout.strip())


def with_libraries(machine, torch, triton, *requirements):
    machine.install(triton, torch)
    layers = [lab.layer(requirement) for requirement in requirements]
    layers.append(lab.layer(lab.LIBRARIES_NEED, deps=True))
    pth = lab.site_packages(machine.python) / "1-libraries.pth"
    pth.write_text("".join(f"{layer}\n" for layer in layers))
    machine.target(90, "13.0")
    machine.env["TCPROV_CONDA_CHANNEL"] = machine.index.channel
    hide_system_toolkit(machine)


def fails_then_builds(machine, source, error):
    assert error in machine.program(source, code=1).stderr
    return machine.tcprov("run", "--nvcc", "--strict", "--", machine.python, "program.py").stdout


BOTH_TORCHES = pytest.mark.parametrize("versions", [("2.14.1", "3.8.0"), ("2.16.0", "3.9.0")])


@pytest.mark.slow
@BOTH_TORCHES
def test_flashinfer_builds_and_links(machine, mounts, versions):
    with_libraries(machine, *versions, lab.FLASHINFER)
    machine.env["FLASHINFER_CUDA_ARCH_LIST"] = "9.0a"
    source = """
        import ctypes, flashinfer.jit.sampling
        module = flashinfer.jit.sampling.gen_sampling_module()
        module.build(verbose=False)
        print(module.get_library_path())
    """
    library = fails_then_builds(machine, source, "Could not find nvcc").split()[-1]
    assert "libcudart.so.13" in machine.run("readelf", "-d", library).stdout


@pytest.mark.slow
@BOTH_TORCHES
def test_deepspeed_builds_and_loads_an_operator_that_links_curand(machine, mounts, versions):
    with_libraries(machine, *versions, "deepspeed==0.20.3")
    machine.env.update(TORCH_CUDA_ARCH_LIST="9.0")
    source = """
        import ctypes, sys, torch
        if sys.argv[1:]:
            import tcprov; tcprov.activate(nvcc=True, strict=True)
        from deepspeed.ops.op_builder.random_ltd import RandomLTDBuilder
        print(RandomLTDBuilder().load().token_sort_.__name__)
        ctypes.CDLL("libcurand.so.10")
    """
    assert fails_then_builds(machine, source, "CUDA_HOME").split()[-1] == "token_sort_"
    assert machine.program(source, "activate").stdout.split()[-1] == "token_sort_"


@pytest.mark.slow
def test_vllms_own_checks_find_the_toolkit_through_the_hook(machine, mounts):
    with_libraries(machine, "2.14.1", "3.8.0", "vllm==0.35.0", lab.FLASHINFER)
    source = """
        from vllm.utils import deep_gemm, flashinfer
        nvcc = deep_gemm._deep_gemm_nvcc_path()
        print(flashinfer.has_flashinfer(), nvcc and deep_gemm._nvcc_version(nvcc))
    """
    assert machine.program(source).stdout.splitlines()[-1] == "False None"
    machine.tcprov("hook", "install", "--nvcc")
    assert machine.program(source).stdout.splitlines()[-1] == "True (13, 0)"


@pytest.mark.slow
@pytest.mark.parametrize("versions", [("2.14.1", "3.8.0"), ("2.8.0", "3.4.0")])
def test_load_inline_builds_with_no_toolkit_on_the_machine(machine, mounts, versions):
    with_libraries(machine, *versions)
    source = """
        import sys, tcprov
        from torch.utils.cpp_extension import load_inline
        if sys.argv[1:]:
            tcprov.activate(nvcc=True, strict=True)
        cuda = "#include <ATen/cuda/CUDAContext.h>\\n"
        cuda += "__global__ void k() {}  int answer() { return 42; }"
        print(load_inline("e", "int answer();", cuda, functions=["answer"]).answer())
    """
    machine.program(source, fails_with="nvcc-missing")
    assert machine.program(source, "repair").stdout.split()[-1] == "42"
