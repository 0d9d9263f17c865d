"""The hook serves programs that never mention tcprov, and leaves all others alone."""

import shutil
import sys

import lab
import pytest
from machine import QUICKER, TCPROV, files_under

COMPILE = "import witness; print(witness.check(121))"


@pytest.mark.essential
def test_install_status_and_remove(gb10):
    site = lab.site_packages(gb10.python)
    before = files_under(site)
    assert "not installed" in gb10.tcprov("hook", "status").stdout
    assert str(site) in gb10.tcprov("hook", "install").stdout
    assert "It works." in gb10.tcprov("hook", "status").stdout
    gb10.tcprov("hook", "remove")
    assert files_under(site) == before


def test_persist_keeps_the_options_and_serves_subprocesses(machine):
    machine.install("3.4.0")
    run = machine.tcprov("ensure", "--persist", "--arch", "121", "--driver-cuda", "13.0")
    assert "Installed the hook" in run.stdout
    parent = (
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {COMPILE!r}], check=True)"
    )
    served = machine.program(parent)
    assert served.stdout.startswith(str(machine.cache)) and not served.stderr
    assert (
        "sm_121a"
        in machine.program(
            COMPILE, env={"TCPROV_DISABLE": "1"}, fails_with="ptxas-too-old-for-gpu"
        ).stderr
    )


def test_a_kernel_launch_triggers_it_in_an_interpreter_without_tcprov(machine):
    machine.python = str(lab.environment(machine.folder / "env", lab.triton("3.4.0")))
    machine.add_gpus(121)
    machine.run(sys.executable, "-m", "tcprov", "hook", "install", "--python", machine.python)
    launch = "import os, witness; witness.scale[(1,)]; print(os.environ['TRITON_PTXAS_PATH'])"
    assert machine.program(launch).stdout.startswith(str(machine.cache))
    assert machine.program(COMPILE).stdout.startswith(str(machine.cache))


def test_an_unusable_cache_of_inductors_is_moved_to_the_same_folder_each_time(machine):
    machine.install("3.8.0", "2.14.1")
    (machine.folder / "file").touch()
    machine.env.update(QUICKER, TORCHINDUCTOR_CACHE_DIR=machine.folder / "file/cache")
    source = "import os, torch._dynamo; print(os.environ['TORCHINDUCTOR_CACHE_DIR'])"
    assert "NotADirectoryError" in machine.program(source, code=1).stderr
    machine.tcprov("ensure", "--persist")
    first, second = (machine.program(source).stdout for _ in range(2))
    assert first == second and first.startswith(str(machine.cache))


def test_a_program_that_never_compiles_starts_nothing(machine):
    machine.install("3.8.0", "2.14.1")
    machine.tcprov("hook", "install")
    run = machine.program("""
        import importlib.util, torch, triton, witness

        assert importlib.util.find_spec("triton")
        torch.optim.Adam(torch.nn.Linear(2, 2).parameters())
        never_called = torch.compile(torch.sin)
        own = torch.compile(lambda x: x + 1, backend=lambda graph, _: print("own") or graph)
        own(torch.ones(1))
    """)
    assert run.stdout == "own\n" and "tcprov" not in run.stderr and not machine.cache.exists()


@pytest.mark.parametrize("fallback", ["eager", "aot_eager"])
def test_the_fallback_leaves_a_backend_of_the_users_own(machine, fallback):
    machine.install(torch="2.14.1")
    unusable = "/etc/passwd/cache"
    machine.env.update(PATH="/nowhere", TCPROV_FALLBACK=fallback, TORCHINDUCTOR_CACHE_DIR=unusable)
    machine.tcprov("hook", "install")
    run = machine.program("""
        import torch

        for mode in ("default", "max-autotune"):
            print(torch.compile(lambda x: x * 2, fullgraph=True, mode=mode)(torch.ones(1)).item())
        own = torch.compile(lambda x: x + 1, backend=lambda graph, _: print("own") or graph)
        own(torch.ones(1))
    """)
    assert run.stdout == "2.0\n2.0\nown\n" and run.stderr.count("torch.compile will run") == 1


def test_it_never_breaks_the_interpreter(gb10):
    gb10.tcprov("hook", "install")
    healthy = "import witness; witness.check(80)"
    gb10.cache.write_text("not a folder")
    assert "The hook could not check" in gb10.program(healthy).stderr
    site = lab.site_packages(gb10.python)
    (site / "0-layers.pth").write_text(str(lab.triton("3.4.0")[0]))  # tcprov is uninstalled
    assert not gb10.program(healthy).stderr
    status = [*TCPROV, "hook", "status", "--python", gb10.python]
    assert "does not work: the tcprov that installed it is gone" in gb10.run(*status, code=1).stdout
    shutil.rmtree(site / "__pycache__")
    (site / "_tcprov_hook.py").write_text("damaged(")
    assert not gb10.program(healthy).stderr


def test_it_works_on_a_python_that_runs_no_import_lines(machine):
    python = lab.environment(machine.folder / "env", [], version="3.15")
    run = machine.tcprov("hook", "install", "--python", python)
    assert "warning: neither torch nor Triton" in run.stderr
    count = "import sys; print(sum(type(f).__module__ == '_tcprov_hook' for f in sys.meta_path))"
    assert machine.run(python, "-W", "error", "-c", count).stdout == "1\n"
    (lab.site_packages(python) / "tcprov-hook.pth").write_text("")
    assert "It works." in machine.tcprov("hook", "status", "--python", python).stdout
