"""`--kernel-cache` keeps every JIT's kernels on one volume, for the next container."""

import json
import os
import shutil
import stat
from pathlib import Path

import lab
import pytest
import ways
from machine import BUILD, codes, files_under, finding, script

from tcprov.environment import kernel_cache
from tcprov.model import Request
from tcprov.options.declared import Options

VARIABLES = {
    *("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH", "VLLM_CACHE_ROOT"),
    *("FLASHINFER_WORKSPACE_BASE", "DG_JIT_CACHE_DIR", "TILELANG_CACHE_DIR"),
    *("SGLANG_CACHE_DIR", "SGLANG_JIT_CACHE_DIR", "CUDA_TILE_CACHE_DIR", "CUTE_DSL_CACHE_DIR"),
}
COMPILE = "import witness; witness.compile_kernel(witness.total, 80)"
TRAIN = """
import torch
x = torch.zeros(2, requires_grad=True)
torch.compile(lambda x: x.sin() * 2)(x).sum().backward()
print(x.grad.tolist())
"""


@pytest.fixture
def volume(machine):
    machine.env["TCPROV_KERNEL_CACHE"] = machine.folder / "volume"
    return machine.folder / "volume"


@pytest.fixture
def ampere(machine):
    machine.install("3.4.0")
    machine.target(80, "12.8")
    return machine


def moved(report, folder):
    return {name for name, value in report["env"].items() if value.startswith(f"{folder}/")}


def new_container(machine, name):
    """Give the machine another home, user name, temporary folder and cache of tcprov's."""
    for folder in ("home", "tmp"):
        (machine.folder / name / folder).mkdir(parents=True, exist_ok=True)
    own = {"HOME": machine.folder / name / "home", "TMPDIR": machine.folder / name / "tmp"}
    machine.env.update(own, USER=name, TCPROV_CACHE_DIR=None)
    rename = f'echo {name} > /proc/sys/kernel/hostname; exec "$@"'
    machine.prefix = [lab.program("unshare"), "-ru", "/bin/sh", "-c", rename, "sh"]


def is_cold(machine, *options, **named):
    return "Testing the compiler" in machine.tcprov("run", *options, "true", **named).stderr


def builds_under(folder):
    """Return each compiled file with its date, leaving out the tools in tcprov's own cache."""
    paths = (p for p in files_under(folder) if p.suffix in (".so", ".cubin", ".gch"))
    return {
        p: p.stat().st_mtime_ns for p in paths if "tcprov-v1" not in p.parts and not p.is_symlink()
    }


@pytest.mark.essential
def test_every_cache_moves_unless_the_user_has_placed_it(ampere):
    volume = ampere.folder / "my volume"
    assert ampere.ensure()["env"] == {}
    report = ampere.ensure("--kernel-cache", "my volume/")
    assert moved(report, volume) == VARIABLES
    assert (report["status"], report["findings"], report["is_cold"]) == ("ready", [], False)

    def staying(**env):
        return VARIABLES - moved(ampere.ensure("--kernel-cache", volume, env=env), volume)

    assert staying(VLLM_CACHE_ROOT="/mine", TILELANG_CACHE_DIR="") == {"VLLM_CACHE_ROOT"}
    assert staying(TRITON_HOME=ampere.home) == {"TRITON_CACHE_DIR"}
    assert staying(TORCHINDUCTOR_CACHE_DIR=ampere.home) == {"TORCHINDUCTOR_CACHE_DIR"}
    assert "is not a folder" in ampere.tcprov("ensure", "--kernel-cache", " ", code=2).stderr


@pytest.mark.parametrize("way", ["activate", pytest.param("hook", marks=pytest.mark.slow)])
def test_the_default_that_inductor_has_written_gives_way(machine, volume, way):
    machine.install(torch="2.14.1")
    machine.env["TORCHINDUCTOR_VEC_ISA_OK"] = "1"
    early = "import os, torch._dynamo; assert os.environ['TORCHINDUCTOR_CACHE_DIR']"
    if way == "hook":
        machine.tcprov("hook", "install", "--kernel-cache", "volume")
        del machine.env["TCPROV_KERNEL_CACHE"]
    activate = "import tcprov; tcprov.activate()" * (way == "activate")
    assert machine.program(f"{early}\n{activate}{TRAIN}").stdout == "[2.0, 2.0]\n"
    assert builds_under(volume) and not builds_under(machine.folder / "tmp")


def test_a_second_container_builds_no_cpp_though_its_compiler_is_a_repair(machine, volume, mounts):
    machine.install(torch="2.14.1")
    old = script(machine.folder / "old/g++", 'echo "error: too old" >&2; exit 1')
    machine.env.update(CXX=old, TORCHINDUCTOR_VEC_ISA_OK="1")
    (machine.folder / "train.py").write_text(TRAIN)
    built = []
    for name in ("first", "second"):
        new_container(machine, name)
        assert ways.start(machine, "run", "train.py").stdout == "[2.0, 2.0]\n"
        built.append(builds_under(machine.folder))
    assert built[0] == built[1] == builds_under(volume) != {}


def test_a_second_container_compiles_no_kernel_though_it_needs_repairs(machine, volume, mounts):
    machine.install("3.8.0")
    driver = machine.add_gpus(
        90, cuda=11080, on_path=False, triton=lab.triton("3.8.0")[0] / "triton"
    )
    machine.env["TRITON_LIBCUDA_PATH"] = driver  # the loader does not look there
    program = f"{BUILD}; import witness; witness.compile_kernel(witness.total, 90)"
    machine.program("")
    built = []
    for name in ("first", "second"):
        new_container(machine, name)
        run = machine.tcprov("run", "--", machine.python, "-c", program)
        assert "as sm_89" in run.stderr and "links to it" in run.stderr
        built.append(builds_under(machine.folder))
    assert built[0] == built[1]
    assert {path.suffix for path in builds_under(volume)} == {".so", ".cubin"}


def test_a_second_container_takes_the_result_of_the_first_ones_test(ampere, volume, mounts):
    def is_cold_in(name):
        new_container(ampere, name)
        return is_cold(ampere)

    assert is_cold_in("first") and not is_cold_in("second")
    ampere.program(f"import tcprov; tcprov.activate()\n{COMPILE}")
    assert all(path.suffix == ".said" for path in files_under(ampere.folder / "second"))
    assert is_cold(ampere, "--strict")
    new_container(ampere, "for-ensure")
    assert ampere.ensure()["is_cold"]

    (ampere.folder / "third/home/.local/lib/python3.11/site-packages/triton").mkdir(parents=True)
    assert is_cold_in("third")
    (volume / "tcprov.files").chmod(0o777)  # now anyone may have written that result
    assert is_cold_in("fourth")


def test_a_second_container_takes_no_tool_from_another_cache(gb10, volume, mounts):
    for name in ("first", "second"):
        new_container(gb10, name)
        assert f"TRITON_PTXAS_PATH={gb10.folder}/{name}/" in gb10.tcprov("run", "env").stdout
    new_container(gb10, "third")
    assert not is_cold(gb10, env={"XDG_CACHE_HOME": gb10.folder / "second/home/.cache"})


def test_a_failure_removes_the_shared_result_and_reaches_no_other_container(ampere, volume, mounts):
    broken = ampere.folder / "broken"
    wrapper = f'[ -e {broken} -a "$1" != --version ] && exit 1; exec {lab.ptxas("12.8")} "$@"'
    ampere.env["TCPROV_PTXAS"] = script(ampere.folder / "bin/ptxas", wrapper)
    assert ampere.ensure()["status"] == "repaired"
    broken.touch()
    assert ampere.ensure("--refresh")["status"] == "unusable"
    broken.unlink()
    new_container(ampere, "second")
    assert is_cold(ampere) and ampere.ensure()["status"] == "repaired"


def test_a_cxx_that_the_user_has_wrapped_does_not_lead_back_to_itself(volume):
    def stable(users):
        request = Request(Options(), {"CXX": users})
        placed = {"TORCHINDUCTOR_CACHE_DIR": f"{volume}/inductor"}
        return kernel_cache.stable_paths(request, {"CXX": "/cache/g++"}, placed)

    assert stable(f"ccache {stable('g++')['CXX']}") == {}


def test_a_lax_umask_does_not_move_the_next_containers_caches(ampere, volume):
    ampere.program("")
    ampere.tcprov("run", "--", ampere.python, "-c", COMPILE, umask=0)
    assert ampere.ensure()["env"]["TRITON_CACHE_DIR"].startswith(f"{volume}/triton.")


def test_several_containers_use_it_at_once(ampere, volume):
    volume.mkdir()
    volume.chmod(0o1777)
    ampere.program("")
    command = [ampere.python, "-m", "tcprov", "run", "--", ampere.python, "-c", COMPILE]
    runs = [ampere.start(*command) for _ in range(4)]
    assert not any("warning" in run.communicate()[1] or run.returncode for run in runs)
    assert len(list(volume.rglob("total.cubin"))) == 1


@pytest.mark.parametrize(
    ("options", "words"), [("ro", "is read-only"), ("noexec", "noexec"), ("size=1m", "full")]
)
def test_on_a_volume_that_cannot_serve_the_program_runs_and_is_told(
    ampere, volume, mounts, options, words
):
    ampere.mount(volume, options)
    for _ in range(2):
        run = ampere.program(
            f"import tcprov; assert tcprov.activate().status == 'ready'\n{COMPILE}"
        )
        assert words in run.stderr and "default caches" in run.stderr
    assert list(ampere.home.rglob("total.cubin"))


@pytest.mark.essential
def test_a_volume_that_everyone_can_write_to_gets_a_private_folder(ampere, volume):
    volume.mkdir()
    volume.chmod(0o777)
    private = volume / f"uid-{os.getuid()}"
    assert moved(ampere.ensure(), private) == VARIABLES
    private.chmod(0o2770)  # as Kubernetes leaves it
    assert moved(ampere.ensure(), private) == VARIABLES
    assert stat.S_IMODE(private.stat().st_mode) == 0o700

    def is_refused():
        report = ampere.ensure()
        return not report["env"] and codes(report, "warning") == ["kernel-cache-unusable"]

    private.chmod(0o777)
    assert is_refused()
    private.chmod(0o755)
    if os.getuid() == 0:
        os.chown(private, 4321, 4321)
        assert is_refused()
        os.chown(private, 0, 0)
        os.chown(next(private.glob("triton.*")), 4321, 4321)
        assert is_refused()
        (volume / "theirs").mkdir()
        os.chown(volume / "theirs", 4321, 4321)
        assert not ampere.ensure("--kernel-cache", volume / "theirs/a/b")["env"]
    shutil.rmtree(private)
    private.symlink_to(ampere.home)
    assert is_refused()


def test_without_file_locks_the_caches_that_would_leave_lock_files_stay_out(ampere, volume):
    patch = "import tcprov.system; tcprov.system.native.has_file_locks = lambda folder: False"
    report = ampere.ensure(env=ampere.patching(patch))
    assert VARIABLES - moved(report, volume) == {
        "TORCHINDUCTOR_CACHE_DIR",
        "FLASHINFER_WORKSPACE_BASE",
    }
    assert "no file locks" in finding(report, "kernel-cache-unusable")


def test_doctor_lists_each_cache_with_its_size_and_makes_none(ampere, volume):
    ampere.tcprov("doctor")
    assert not volume.exists()
    tritons = Path(ampere.ensure()["env"]["TRITON_CACHE_DIR"])
    script(tritons / "entry/kernel", "#" * 2_000_000)
    script(ampere.home / ".cache/vllm/graph", "")
    assert f"2.0 MB  {tritons}" in ampere.tcprov("doctor").stdout
    run = ampere.tcprov("doctor", "--json", env={"TCPROV_KERNEL_CACHE": None})
    caches = {cache["variable"]: cache for cache in json.loads(run.stdout)["caches"]}
    assert set(caches) == VARIABLES
    assert [cache["name"] for cache in caches.values() if cache["bytes"]] == ["vLLM"]


@pytest.mark.slow
def test_vllm_reads_its_variable(ampere, volume):
    envs = lab.layer("vllm==0.35.0") / "vllm/envs.py"
    ask = f"import runpy; envs = runpy.run_path('{envs}'); "
    ask += "print(envs['environment_variables']['VLLM_CACHE_ROOT']())"
    assert ampere.tcprov("run", ampere.python, "-c", ask).stdout.startswith(f"{volume}/vllm.")
