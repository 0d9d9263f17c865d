"""Faults that lie in the environment or in the program's own process, and not in a tool."""

import shutil

import lab
import pytest
import ways
from machine import BUILD, QUICKER, causes, codes, cured, finding, script

PRELOAD = """
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
__attribute__((constructor)) static void stop(int count, char **words) {
  if (!strcmp(program_invocation_short_name, VICTIM) && count > FEWEST) abort();
}
"""


def preload_that_kills(machine, program, with_more_words_than=0):
    library = machine.folder / "preloaded.so"
    flags = (f'-DVICTIM="{program}"', f"-DFEWEST={with_more_words_than}")
    lab.call("gcc", "-shared", "-fPIC", "-xc", "-", *flags, "-o", library, input=PRELOAD)
    machine.env["LD_PRELOAD"] = library


@pytest.mark.parametrize("spared_words", [0, 2], ids=["at its start", "when it assembles"])
def test_a_preloaded_library_that_kills_every_ptxas(machine, spared_words):
    machine.install("3.4.0")
    machine.target(80, "12.8")
    preload_that_kills(machine, "ptxas", spared_words)
    assert machine.witness(80) is None
    report = machine.ensure()
    assert "fails under LD_PRELOAD" in finding(report, "loader-variable")
    assert report["status"] == "repaired" and not machine.index.requests
    assert machine.witness(80, report) == "12.8.93"


def test_an_option_that_every_ptxas_refuses_costs_no_download(machine):
    machine.install("3.6.0")
    machine.target(80, "13.0")
    report = machine.ensure(env={"PTXAS_OPTIONS": "--no-such-option"})
    assert "PTXAS_OPTIONS" in finding(report, "smoke-failed") and not machine.index.requests


def test_a_preloaded_library_that_kills_the_c_compiler(host):
    preload_that_kills(host, "cc1")
    report = cured(host, "compiler-missing", "cc1", BUILD, cause="tool-crashed")
    assert "It works without LD_PRELOAD" in finding(report, "compiler-missing")
    assert not host.index.requests


def test_a_preloaded_library_that_kills_nvcc_is_named(machine):
    machine.install("3.5.1")
    machine.target(80, "13.0")
    machine.env["TCPROV_CONDA_CHANNEL"] = machine.index.channel
    preload_that_kills(machine, "cicc")
    report = machine.ensure("--nvcc", "--strict", code=1)
    assert "LD_PRELOAD" in finding(report, "loader-variable")
    machine.ensure("--nvcc", "--strict", env={"LD_PRELOAD": None}, code=0)


def test_a_library_path_that_breaks_the_cxx_compiler(machine):
    machine.install(torch="2.14.1")
    broken = script(machine.folder / "old/libmpfr.so.6", "")
    machine.env.update(PATH="/usr/bin:/bin", LD_LIBRARY_PATH=broken.parent, TCPROV_OFFLINE="1")
    report = machine.ensure(command="doctor")
    assert "It works without LD_LIBRARY_PATH" in finding(report, "cxx-missing")
    assert "without-variables" in finding(report, "cxx-missing")


TWO_COMPILES = """
import os, shutil, sys, tempfile, torch
x = torch.zeros(2, requires_grad=True)
torch.compile(lambda x: x + 1)(x.detach())
shutil.rmtree(os.environ["TORCHINDUCTOR_CACHE_DIR"])
torch.compile(lambda x: x.sin() * 2)(x).sum().backward()
print(x.grad.tolist(), torch._inductor.metrics.generated_kernel_count > 2)
"""


def test_a_cache_that_is_wiped_between_two_compiles(machine):
    machine.install(torch="2.14.1")
    # The tests' own g++ would hand out an earlier build, and never miss the header.
    machine.env.update(TORCHINDUCTOR_VEC_ISA_OK="1", PATH="/usr/bin:/bin")
    machine.program(TWO_COMPILES, fails_with="cache-vanished")
    run = ways.start(machine, "run", "program.py")
    assert run.stdout == "[2.0, 2.0] True\n" and "was deleted while" in run.stderr


def test_run_brings_the_guard_even_after_a_full_test_with_nothing_to_repair(machine):
    machine.install(torch="2.14.1")
    machine.env.update(QUICKER)
    assert machine.ensure()["status"] == "ready"
    assert "TCPROV_GUARD=" in machine.tcprov("run", "env").stdout


@pytest.fixture
def tensorflow(machine):
    machine.use_layers([*lab.triton("3.7.1"), lab.layer("tensorflow==2.21.0", deps=True)])
    machine.target(80, "13.0")
    return machine


@pytest.mark.slow
def test_tensorflow_before_triton(tensorflow):
    source = "import tensorflow, witness; witness.check(80); print(int(tensorflow.add(1, 2)))"
    tensorflow.program(source, code=-11)
    for way in ("run", "activate"):
        assert ways.start(tensorflow, way, "program.py").stdout.endswith("3\n")
    report = tensorflow.ensure()
    assert "tensorflow-first" in codes(report, "warning") and "TCPROV_PATCHES" not in report["env"]
    assert "TCPROV_PATCHES" not in tensorflow.tcprov("env").stdout
    # Now it is too late, and a program that never imports Triton must still live.
    late = tensorflow.program("import tensorflow, tcprov; tcprov.activate()")
    assert "[tensorflow-first]" in late.stderr


@pytest.mark.parametrize("triton_crashes", [True, False])
def test_triton_is_loaded_first_only_where_the_crash_was_shown(machine, triton_crashes):
    """This TensorFlow crashes a later import of Triton, unless its library is loaded already."""
    crash = "sys.addaudithook(lambda e, a: e == 'import' and a[0] == 'triton' and os.abort())"
    is_loaded = "'libtriton' in open('/proc/self/maps').read()"
    stand_in = machine.folder / "packages/tensorflow/__init__.py"
    stand_in.parent.mkdir(parents=True)
    stand_in.write_text(
        f"import os, sys\nearly = {is_loaded}\nearly or {triton_crashes} and {crash}"
    )
    machine.use_layers([*lab.triton("3.4.0"), machine.folder / "packages"])
    machine.target(80, "12.8")
    source = "import tensorflow, triton; print(tensorflow.early)"
    machine.program(source, code=-6 if triton_crashes else 0)
    for way in ("run", "activate"):
        assert ways.start(machine, way, "program.py").stdout == f"{triton_crashes}\n"


@pytest.mark.parametrize("way", ["run", "hook"])
def test_a_home_cache_that_is_a_dead_link(machine, way):
    """These packages make their folders as vLLM and FlashInfer do."""
    for name, variable, default, inner in (
        ("vllm", "VLLM_CACHE_ROOT", "~/.cache/vllm", ""),
        ("flashinfer", "FLASHINFER_WORKSPACE_BASE", "~", "/.cache/flashinfer"),
    ):
        (machine.folder / "packages" / name).mkdir(parents=True)
        folder = f"os.path.expanduser(os.getenv({variable!r}, {default!r})) + {inner!r}"
        source = f"import os; os.makedirs({folder}, exist_ok=True)"
        (machine.folder / "packages" / name / "__init__.py").write_text(source)
    machine.use_layers([*lab.triton("3.4.0"), machine.folder / "packages"])
    machine.target(80, "12.8")
    (machine.home / ".cache").symlink_to("/scratch/gone")
    machine.program("import vllm, flashinfer", fails_with="folder-unusable")
    said = ways.start(machine, way, "program.py").stderr
    assert said.count(f"a link that leads nowhere, {machine.home}/.cache") == 2


@pytest.mark.parametrize("has_flashinfer", [True, False])
def test_flashinfer_cannot_replace_the_tested_ptxas(machine, has_flashinfer):
    variable = "TRITON_PTXAS_BLACKWELL_PATH"
    (machine.folder / "packages" / ("flashinfer" if has_flashinfer else "other")).mkdir(
        parents=True
    )
    machine.use_layers([*lab.triton("3.6.0"), machine.folder / "packages"])
    machine.target(120, "12.9")
    machine.env["PATH"] += f":{lab.ptxas('13.0').parent}"
    report = machine.ensure()
    assert report["env"].get(variable) == (report["ptxas"][0]["path"] if has_flashinfer else None)
    assert report["ptxas"][0]["version"].startswith("12.9")


def test_offline_with_no_compiler_the_cause_comes_first_and_explain_finds_it(machine):
    machine.install("3.8.0", "2.14.1")
    machine.target(80, "13.0")
    machine.env.update(QUICKER, PATH="/nowhere", TCPROV_OFFLINE="1")
    shutil.copy("/bin/true", machine.folder)
    said = machine.tcprov("run", machine.folder / "true").stderr
    first = next(line for line in said.splitlines() if "Testing the compiler" not in line)
    assert first.startswith("tcprov: Triton needs a C compiler")
    assert "will try to download" not in said and causes(said) == ["compiler-missing"]
    explained = machine.tcprov("explain", stdin=script(machine.folder / "log", said).open()).stdout
    assert "could not repair" in explained and "tcprov run" not in explained
