"""The sitecustomize shim reaches children and Inductor's workers, and harms no other Python."""

import subprocess
from pathlib import Path

import lab
import pytest
from machine import QUICKER, codes

from tcprov.activation import SHIM_FOLDER

COMPILE = "import torch; print(torch.compile(lambda x: x.sin() * 0 + 2)(torch.ones(())).item())"
IN_A_WORKER = """
    import multiprocessing, sys, tcprov

    def compile_something():
        exec(sys.argv[1])

    if __name__ == "__main__":
        own_folder = sys.path[0]
        tcprov.activate()
        from torch._inductor.async_compile import AsyncCompile

        question = "__import__('sitecustomize').__file__,"
        question += "'_tcprov_carried' in __import__('sys').modules"
        print(*AsyncCompile.process_pool().submit(eval, question).result(), flush=True)
        child = multiprocessing.get_context("spawn").Process(target=compile_something)
        child.start()
        child.join()
        print(sys.path[0] == own_folder)
"""


@pytest.mark.parametrize("is_debians", [False, True], ids=["own Python", "Debian's Python"])
def test_it_reaches_inductors_workers_and_spawned_children(no_cxx, is_debians):
    hidden = f"{SHIM_FOLDER}/sitecustomize.py"
    if is_debians:
        no_cxx.use_debians_python()
        hidden = no_cxx.run(no_cxx.python, "-c", "import sitecustomize as s; print(s.__file__)")
        hidden = hidden.stdout.strip()
    (lab.site_packages(no_cxx.python) / "tcprov.pth").unlink()
    run = no_cxx.program(IN_A_WORKER, COMPILE, env={"TORCHINDUCTOR_COMPILE_THREADS": "2"})
    assert run.stdout.split() == [hidden, "True", "2.0", "True"]


def test_what_cannot_load_it_is_named_and_the_rest_does_no_harm(no_cxx):
    assert no_cxx.tcprov("run", "--", no_cxx.python, "-I", "-c", COMPILE).stdout == "2.0\n"
    (lab.site_packages(no_cxx.python) / "tcprov.pth").unlink()
    run = no_cxx.tcprov("run", "--", no_cxx.python, "-I", "-c", COMPILE, code=1)
    assert "python -I runs no start-up file" in run.stderr and "tcprov hook install" in run.stderr
    assert "InvalidCxxCompiler" in run.stderr


def test_a_guard_config_that_has_travelled_to_a_healthy_machine_causes_no_fallback(no_cxx):
    inherited = no_cxx.ensure()["env"]
    guard_config = inherited["TCPROV_GUARD"].replace('"is_fatal":false', '"is_fatal":true')
    source = f"{COMPILE}; print(torch._inductor.metrics.generated_kernel_count)"
    here = {**inherited, **QUICKER, "TCPROV_GUARD": guard_config, "PATH": no_cxx.path_with_gxx}
    assert no_cxx.program(source, env=here).stdout == "2.0\n0\n"
    assert no_cxx.program(source, env={**here, "CUDA_VISIBLE_DEVICES": "1"}).stdout == "2.0\n1\n"


@pytest.mark.parametrize("version", ["3.6", "3.8", lab.OWN_PYTHON])
@pytest.mark.parametrize(
    "guard_config", ["{}", "not JSON", '{"release": "0.1.0", "torch": "/elsewhere"}']
)
def test_any_python_starts_and_runs_the_sitecustomize_that_it_hides(
    tmp_path, version, guard_config
):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    (tmp_path / "torch.py").touch()
    env = {"PYTHONPATH": f"{SHIM_FOLDER}:{tmp_path}", "TCPROV_GUARD": guard_config}
    command = [lab.interpreter(version), "-B", "-c", "import torch; print('mine')"]
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("theirs\nmine\n", "")


def test_the_operators_choices_stand_against_a_library(no_cxx):
    source = f"""
        import os, tcprov
        before = dict(os.environ)
        print(tcprov.activate(fallback="none").backend, os.environ == before)
        {COMPILE}
    """
    (no_cxx.folder / "job.py").write_text(source.replace("\n        ", "\n"))
    run = no_cxx.tcprov("run", "--fallback", "eager", "--", no_cxx.python, "job.py")
    assert run.stdout == "eager True\n2.0\n" and run.stderr.count("Testing the compiler") == 1


@pytest.fixture
def with_library(machine):
    machine.install("3.5.1")
    machine.target(80, "13.0")
    (machine.folder / "library.py").write_text(
        "import tcprov\n"
        "def prepare(**options):\n"
        "    return tcprov.activate(fallback='none', **options).ptxas[0].version"
    )
    return machine


def test_a_library_keeps_the_ptxas_and_the_nvcc_that_run_chose(with_library):
    source = "import library, os; print(library.prepare(ptxas='bundled'), os.environ['CUDA_HOME'])"
    command = [with_library.python, "-c", source]
    run = with_library.tcprov("run", "--nvcc", "--ptxas", "12.9", "--", *command)
    version, home = run.stdout.split()
    assert version == "12.9.86" and Path(home, "bin/nvcc").exists()
    assert "nvcc-missing" in codes(with_library.ensure("--nvcc", "--ptxas", "12.9"))


def test_an_argument_lasts_until_a_later_call_gives_another(with_library):
    run = with_library.program("""
        import library, tcprov
        tcprov.activate(ptxas="12.9")
        print(library.prepare(), library.prepare(ptxas="bundled"))
        print(tcprov.activate().ptxas[0].version)
    """)
    assert run.stdout.split() == ["12.9.86", "12.8.93", "12.8.93"]


def test_a_library_keeps_the_options_that_are_stored_with_the_hook(with_library):
    with_library.tcprov("ensure", "--persist", "--ptxas", "12.9")
    assert with_library.program("import library; print(library.prepare())").stdout == "12.9.86\n"
