"""Kernels that were saved without the workarounds are compiled again, or else warned of."""

import lab
import pytest
import ways
from gpu_lab import PROGRAMS
from machine import QUICKER

pytestmark = pytest.mark.gpu
PROGRAM = PROGRAMS / "saved_kernels.py"


@pytest.fixture
def saving(gpu):
    """The GPU machine with a CUDA toolkit, which AOTInductor needs."""
    gpu.env.update(QUICKER, CUDA_HOME=lab.toolkit_on_path())
    return gpu


def save(machine, way, form):
    folder = machine.folder / f"{way}-{form}"
    folder.mkdir()
    ways.start(machine, way, PROGRAM, "save", form, folder / "saved")


def load(machine, way, form, saved_by):
    """Return "right" or "wrong", and the number of warnings that say to build the file again."""
    path = machine.folder / f"{saved_by}-{form}/saved"
    run = ways.start(machine, way, PROGRAM, "load", form, path)
    return run.stdout.split()[-1], run.stderr.count("again under tcprov")


@pytest.mark.parametrize(
    ("form", "way", "result"),
    [
        ("aot_compile", "run", "right"),
        ("aot_compile", "hook", "right"),
        ("aot_compile_with_aoti", "activate", "wrong"),
        ("artifact", "activate", "right"),
        ("artifact_unpacked", "env", "right"),
        ("artifact_with_cpp_wrapper", "run", "wrong"),
        ("package", "run", "wrong"),
        ("package", "hook", "wrong"),
        ("library", "activate", "wrong"),
    ],
)
def test_a_saved_file_is_warned_of_only_if_it_lacks_the_workarounds(saving, form, way, result):
    save(saving, None, form)
    save(saving, "run", form)
    assert load(saving, None, form, saved_by=None) == ("wrong", 0)
    assert load(saving, None, form, saved_by="run") == ("right", 0)
    assert load(saving, way, form, saved_by=None) == (result, 1)
    assert load(saving, way, form, saved_by="run") == ("right", 0)


@pytest.mark.parametrize("way", ["run", "hook"])
def test_precompiled_functions_miss(gpu, way):
    gpu.env["TORCH_CACHING_PRECOMPILE"] = "1"
    save(gpu, None, "caches")
    program = (PROGRAM, "load", "caches", gpu.folder / "None-caches/saved")
    assert ways.start(gpu, None, *program).stdout == "hits in Dynamo's cache: 1\nwrong\n"
    run = ways.start(gpu, way, *program)
    assert run.stdout == "hits in Dynamo's cache: 0\nright\n" and "saved graph" not in run.stderr
