"""A failure gets its true cause, or none. Each machine first fails without tcprov."""

import json
import shlex
import shutil
from pathlib import Path

import lab
import pytest
from machine import QUICKER, SYSTEM_PATH, codes, cured, finding, script

TRAIN = """
import torch
x = torch.zeros(2, requires_grad=True)
torch.compile(lambda x: x.sin() * 2)(x).sum().backward()
print(x.grad.tolist(), torch._inductor.metrics.generated_kernel_count > 0)
"""
TRAINED = "[2.0, 2.0] True\n"
ACTIVATE = "import tcprov; tcprov.activate()"
slow = pytest.mark.slow


def cpu(machine, torch="2.14.1"):
    machine.install(torch=torch)
    machine.env.update(QUICKER, TCPROV_OFFLINE="1")
    return machine


@pytest.mark.parametrize("torch", ["2.14.1", pytest.param("2.8.0", marks=slow)])
def test_a_space_in_the_users_name(machine, torch):
    cpu(machine, torch).env.update(USER="Ann Lee", PATH=SYSTEM_PATH)
    del machine.env["TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"]
    machine.program(TRAIN, fails_with="path-unquoted")
    machine.env["PATH"] = machine.path_with_gxx
    run = machine.program(f"{ACTIVATE}{TRAIN}")
    assert run.stdout == TRAINED and "apt-get" not in run.stderr and "unquoted" in run.stderr


@slow
def test_a_space_in_the_path_of_an_older_torch(machine):
    cpu(machine, "2.8.0").env["PATH"] = SYSTEM_PATH
    [layer] = lab.torch("2.8.0")
    (machine.folder / "my packages").mkdir()
    lab.breakable_copy(layer / "torch", machine.folder / "my packages/torch")
    machine.env["PYTHONPATH"] = machine.folder / "my packages"
    machine.program(TRAIN, fails_with="path-unquoted")
    assert machine.program(f"{ACTIVATE}{TRAIN}").stdout == TRAINED


@pytest.mark.parametrize("torch", ["2.8.0", pytest.param("2.13.0", marks=slow)])
def test_a_cxx_of_several_words_still_does_the_building(machine, torch):
    launcher = script(machine.folder / "launcher", f'touch {machine.folder}/used; exec "$@"')
    cpu(machine, torch).env["CXX"] = f"{launcher} g++"
    machine.program(TRAIN, fails_with="cxx-command")
    report = machine.ensure()
    assert codes(report, "fixed") == ["cxx-command"]
    (machine.folder / "used").unlink()
    assert machine.program(TRAIN, env=report["env"]).stdout == TRAINED
    assert (machine.folder / "used").exists()


@slow
def test_a_locale_in_which_inductor_cannot_be_imported(machine):
    cpu(machine, "2.13.0").env.update(LC_ALL="C", PYTHONCOERCECLOCALE="0", PYTHONUTF8="0")
    machine.program(TRAIN, fails_with="locale-not-utf8")
    report = machine.ensure()
    assert (report["status"], codes(report, "error")) == (
        "unusable",
        ["locale-not-utf8", "fallback-unavailable"],
    )
    assert all(words in finding(report, "locale-not-utf8") for words in ("ascii", "PYTHONUTF8=1"))
    assert machine.program(f"{ACTIVATE}{TRAIN}", env={"PYTHONUTF8": "1"}).stdout == TRAINED


def test_a_compiler_that_works_alone_is_not_blamed_for_an_unknown_error(machine):
    settings = script(machine.folder / "site/build.conf", "")
    refusal = f'case "$*" in *C10_*) echo "policy {settings} forbids this" >&2; exit 1;; esac'
    script(machine.folder / "bin/g++", f'{refusal}; PATH=/usr/bin exec /usr/bin/g++ "$@"')
    cpu(machine).env["PATH"] = machine.folder / "bin"
    report = machine.ensure()
    text = finding(report, "inductor-fails")
    assert (report["status"], codes(report, "error")) == ("fallback", ["inductor-fails"])
    assert f"policy {settings} forbids this. tcprov does not know the cause" in text
    assert f"involves {settings}" in text and "install" not in text


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("-lgone", "cannot find -lgone"),
        ("-Wl,--no-undefined -Dmalloc=gone", "undefined reference to `gone'"),
        ("-Wl,--version-script=/gone", "cannot open linker script file /gone"),
    ],
)
def test_a_link_that_fails_is_quoted_by_its_cause(host, flag, cause):
    gcc = script(host.folder / "bin/gcc", f'PATH=/usr/bin exec /usr/bin/gcc "$@" {flag}')
    text = finding(host.ensure("--offline", env={"PATH": gcc.parent}), "compiler-missing")
    assert cause in text and "ld returned" not in text


@pytest.mark.parametrize("answered", ["--version", "--version|--help"])
def test_a_pinned_ptxas_that_fails_is_quoted(machine, answered):
    machine.install("3.4.0")
    machine.target(80, "12.8")
    real = lab.ptxas("12.8")
    refusal = 'echo "licence server is down" >&2; exit 3'
    text = f'case "$1" in {answered}) exec {real} "$@";; esac; {refusal}'
    report = machine.ensure("--ptxas", script(machine.folder / "site/ptxas", text))
    text = finding(report, "ptxas-pin-unfit")
    assert "licence server is down" in text and "does not know" not in text


def test_zig_stands_in_for_a_gcc_without_libcs_headers(host, mounts):
    include = Path(shutil.copytree("/usr/include", host.folder / "include", symlinks=True))
    for name in ("stdlib.h", "stdio.h", "features.h", "dlfcn.h", "limits.h"):
        (include / name).unlink()
    for header in include.glob("*/sys/errno.h"):
        header.unlink()
    mount = 'mount --bind "$0" /usr/include && exec "$@"'
    host.prefix = [lab.program("unshare"), "-rm", "sh", "-c", mount, str(include)]
    assert "zig cc" in finding(cured(host, "compiler-missing", "No such file"), "compiler-missing")


@pytest.mark.essential
def test_a_gcc_without_as_on_path_is_named_and_is_mended_where_as_lies_beside_it(host):
    (host.folder / "bin").mkdir()
    (host.folder / "bin/gcc").symlink_to("/usr/bin/gcc")
    host.env.update(PATH=host.folder / "bin", TCPROV_OFFLINE="1")
    text = finding(host.ensure(), "compiler-missing")
    assert "`as` and `ld` on PATH" in text and "install gcc" not in text
    del host.env["TCPROV_NO_SYSTEM"]
    cured(host, "compiler-missing", "cannot execute", cause="binutils-missing")


BFLOAT16 = """
import triton, triton.language as tl, witness

@triton.jit
def triple(source, target):
    n = tl.arange(0, 256)
    tl.store(target + n, (tl.load(source + n).to(tl.bfloat16) * 3).to(tl.float32))

witness.compile_kernel(triple, 75)
"""


@pytest.mark.parametrize(("triton", "fails"), [("3.2.0", True), ("3.3.1", False)])
def test_bfloat16_is_named_exactly_where_it_does_not_compile(machine, triton, fails):
    machine.install(triton)
    machine.target(75, "12.8")
    machine.program(BFLOAT16, fails_with="no-bfloat16" if fails else None)
    report = machine.ensure()
    assert report["status"] == "ready" and ("no-bfloat16" in codes(report)) == fails
    assert not fails or "float16 or float32" in finding(report, "no-bfloat16")


LOAD = """
from triton.backends.nvidia.driver import CudaUtils
try:
    CudaUtils().load_binary("kernel", b"", None, None)
except TypeError:
    print("it has parsed its arguments")
"""


def test_a_cuda_utils_that_another_python_built(machine):
    machine.install("3.2.0", name="newer", python="3.13")
    machine.add_gpus(80)
    machine.program(LOAD)
    machine.install("3.2.0")
    cured(machine, "cache-corrupt", "SystemError", LOAD)


LAUNCH = """
import witness
kernel = witness.compile_kernel(witness.scale, 80)
print(witness.loads_on(kernel.asm["cubin"], 80))
"""


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda cubin: cubin.write_bytes(cubin.read_bytes()[:600]), id="cut short"),
        pytest.param(lambda cubin: cubin.write_bytes(b""), id="empty", marks=slow),
        pytest.param(Path.unlink, id="missing", marks=slow),
    ],
)
def test_the_command_that_doctor_names_repairs_a_cubin_damaged_after_a_good_run(machine, damage):
    machine.install("3.4.0")
    target = ["--arch", "80", "--driver-cuda", "12.8"]
    assert "cached" not in machine.tcprov("ensure", *target).stdout
    size = f"{LAUNCH}print(len(kernel.asm['cubin']))"
    healthy = machine.program(size).stdout
    [cubin] = machine.home.glob(".triton/cache/*/scale.cubin")
    damage(cubin)
    assert machine.program(size, code=None).stdout != healthy
    assert "cached. To check again, add --refresh" in machine.tcprov("ensure", *target).stdout

    verdict = machine.tcprov("doctor", *target, code=1).stdout.splitlines()[-1]
    assert verdict.startswith("Next, run `tcprov ensure ")
    machine.tcprov(*shlex.split(verdict.split("`")[1])[1:])
    assert machine.tcprov("run", *target, machine.python, "program.py").stdout == healthy


def test_only_the_damaged_cache_moves_and_the_users_own_files_do_not_count(machine):
    cpu(machine)
    cache = machine.folder / "tmp/torchinductor_me"
    machine.env["USER"] = "me"
    for own in ("project/__init__.py", "ui/__init__.py", "notes.json", "project/data/cut.so"):
        (cache / own).parent.mkdir(parents=True, exist_ok=True)
        (cache / own).touch()
    assert machine.ensure("--dry-run")["status"] == "ready"
    script(cache / "ab" / f"c{'a' * 51}.main.so", "cut short")
    report = machine.ensure("--dry-run")
    assert codes(report, "error") == ["cache-corrupt"]
    assert "TORCHINDUCTOR_CACHE_DIR" in report["env"] and "TMPDIR" not in report["env"]


@pytest.mark.parametrize(("gpu", "is_unknown"), [("GB10", True), ("B300", True), ("B200", False)])
def test_an_nvrtc_that_is_older_than_the_gpu(machine, gpu, is_unknown):
    machine.install("3.4.0", "2.8.0")
    report = machine.ensure("--dry-run", "--arch", gpu, "--driver-cuda", "13.0")
    assert ("nvrtc-too-old" in codes(report, "warning")) == is_unknown
    command = "pip install --no-deps 'nvidia-cuda-nvrtc-cu12==12.9.*'"
    assert not is_unknown or command in finding(report, "nvrtc-too-old")


def test_offline_with_nvcc_and_no_gxx_nothing_promises_a_download(machine):
    machine.install("3.8.0", "2.14.1")
    machine.target(80, "13.0")
    machine.env["PATH"] = script(machine.folder / "bin/gcc", 'PATH=/usr/bin exec gcc "$@"').parent
    report = machine.ensure("--nvcc", "--offline")
    assert "tcprov is offline" in finding(report, "cxx-missing")
    assert "will" not in json.dumps(report["findings"])
