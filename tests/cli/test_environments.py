"""The environment that the user means is served, and one command pays for one cold start."""

import sys

import lab
import pytest
from machine import TCPROV, codes, finding, script

from tcprov.cache import search_paths
from tcprov.options import parsing
from tcprov.report import OptionError

COLD = "Testing the compiler"
PROGRAM = "import tcprov, witness; tcprov.activate(); print(witness.check(121))"


@pytest.fixture
def project(machine):
    """tcprov is a tool elsewhere. The project's .venv is not activated, and needs a repair."""
    machine.install("3.4.0", name=".venv")
    machine.target(121, "13.0")
    (machine.folder / "pyproject.toml").write_text("[project]\nname = 'x'\nversion = '1'\n")
    machine.program("")
    (machine.folder / "program.py").write_text(PROGRAM)
    machine.env.update(UV_NO_SYNC="1", UV_OFFLINE="1")
    return machine


@pytest.mark.parametrize("way", ["python", "wrapped", "script", "long path", "shim", "uv run"])
def test_run_serves_its_command_and_starts_cold_once(project, way):
    other = lab.environment(project.folder / "other", lab.triton("3.5.1"))
    project.env["VIRTUAL_ENV"] = other.parent.parent
    (project.folder / "tool").write_text(f"#!{project.python}\n{PROGRAM}")
    relaunch = f"#!/bin/sh\n'''exec' \"{project.python}\" \"$0\" \"$@\"\n' '''\n{PROGRAM}"
    (project.folder / "long").write_text(relaunch)
    for name in ("tool", "long"):
        (project.folder / name).chmod(0o755)
    shim = script(project.folder / "shims/python", f'exec {project.python} "$@"')
    command = {
        "python": [".venv/bin/python", "program.py"],
        "wrapped": ["env", "A=1", "nice", ".venv/bin/python3", "program.py"],
        "script": ["./tool"],
        "long path": ["./long"],
        "shim": [shim, "program.py"],
        "uv run": [lab.UV, "run", "program.py"],
    }[way]
    run = project.run(*TCPROV, "run", "--", *command)
    assert run.stdout.startswith(str(project.cache)) and "Waiting" not in run.stderr
    assert run.stderr.count(COLD) == run.stderr.count(f"Checking {project.folder}/.venv/") == 1
    assert "tcprov:" not in project.run(*TCPROV, "run", "--", *command).stderr


def test_the_active_environment_comes_before_a_venv_above(project):
    other = lab.environment(project.folder / "other", lab.triton("3.5.1")).parent.parent

    def served(**env):
        return project.run(*TCPROV, "doctor", env=env, cwd=project.home, code=None).stdout

    assert f"Checking {project.python}, the nearest .venv" in served()
    assert "other/bin/python, the active environment" in served(VIRTUAL_ENV=other)
    assert "the active conda environment" in served(CONDA_PREFIX=other)
    assert "the nearest .venv" in served(CONDA_PREFIX=other, CONDA_DEFAULT_ENV="base")
    # An interpreter with no torch only starts others.
    launcher = [sys.executable, "-c", "import os; print(os.environ['TRITON_PTXAS_PATH'])"]
    assert project.run(*TCPROV, "run", "--", *launcher).stdout.startswith(str(project.cache))
    assert f"{project.folder}/.venv/lib" in project.run(*TCPROV, "hook", "install").stdout


def test_uv_run_with_another_package_is_warm(project):
    project.ensure()
    wheels = lab.wheel(lab.tool("ninja")["options"][0][0]["file"]).parent
    uv = [lab.UV, "run", "--no-index", "--find-links", wheels, "--with", "ninja", "program.py"]
    run = project.run(*uv)
    assert run.stdout.startswith(str(project.cache)) and COLD not in run.stderr


@pytest.mark.parametrize("fails", [False, True], ids=["a repair", "a failure"])
def test_only_what_the_search_paths_resolve_to_matters(project, fails):
    project.env["TCPROV_OFFLINE"] = str(fails)
    project.ensure()
    (project.folder / "empty").mkdir()
    noise = f"{project.folder}/empty:/missing::/missing"
    for name in search_paths.VARIABLES:
        value = f"{noise}:/usr/bin/:/bin:/usr/bin" if name == "PATH" else noise
        assert not project.ensure(env={name: value})["is_cold"], name
    script(project.folder / "empty/gcc", 'exec /usr/bin/gcc "$@"')
    assert project.ensure(env={"PATH": f"{noise}:/usr/bin"})["is_cold"]


def test_a_cached_repair_keeps_the_users_present_search_path(machine):
    machine.install("3.4.0")
    folder = machine.add_gpus(80, on_path=False)
    machine.env["TRITON_LIBCUDA_PATH"] = folder
    links = machine.ensure()["env"]["LD_LIBRARY_PATH"]
    report = machine.ensure(env={"LD_LIBRARY_PATH": "/later"})
    assert not report["is_cold"] and report["env"]["LD_LIBRARY_PATH"] == f"{links}:/later"


@pytest.mark.parametrize(
    ("value", "former", "current", "right"),
    [
        ("/ours:/a:/b", "/a:/b", "/c:/a", "/ours:/c:/a"),
        ("/ours:/a:/last", "/a", "", "/ours:/last"),
        ("/ours", "", "/c", "/ours:/c"),
        ("/a/bin:/a", "/a", "/c", "/a/bin:/c"),
    ],
)
def test_rebasing(value, former, current, right):
    assert search_paths.rebased(value, former, current) == right


@pytest.mark.parametrize(
    ("text", "archs"),
    [
        ("H100", (90,)),
        ("NVIDIA H100 80GB HBM3, rtx4090", (89, 90)),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", (89,)),
        ("A100-SXM4-80GB;sm_86", (80, 86)),
        ("gb10 a10g t4", (75, 86, 121)),
        ("RTX 6000 Ada Generation", (89,)),
        ("RTX PRO 6000 Blackwell Server Edition", (120,)),
        ("Blackwell", (100, 103, 120, 121)),
    ],
)
def test_arch_takes_the_names_of_gpus(text, archs):
    assert parsing.archs(text) == archs


@pytest.mark.parametrize("text", ["RTX 6000", "H1000", "RTX"])
def test_a_name_of_no_one_gpu_is_refused(text):
    with pytest.raises(OptionError, match="such as H100"):
        parsing.archs(text)


def test_dotenv_is_plain_lines_and_nothing_else(machine):
    machine.install("3.3.1")
    machine.target(120, "13.0")
    machine.env.update(TCPROV_CACHE_DIR=machine.folder / "a 'b' $c", TCPROV_PTXAS="12.9")
    lines = machine.tcprov("env", "--shell", "DOTENV").stdout.splitlines()
    variables = dict(line.split("=", 1) for line in lines)
    assert variables == machine.ensure()["env"] and "TRITON_PTXAS-BLACKWELL_PATH" in variables
    assert not machine.tcprov("env", "--shell=dotenv", "--arch", "x", code=2).stdout
    undone = machine.tcprov("env", "--shell", "dotenv", "--undo", env=variables)
    assert not undone.stdout and "cannot unset" in undone.stderr


def test_a_dry_run_that_requires_a_gpu_goes_by_the_driver(machine):
    machine.install("3.4.0")
    assert "gpu-required" in codes(machine.ensure("--dry-run", "--require-gpu", code=1))
    machine.add_gpus(80, runs_ptx=True)
    assert "gpu-required" not in codes(machine.ensure("--dry-run", "--require-gpu", code=0))


def test_require_gpu_is_not_met_by_compiling_alone(gb10):
    report = gb10.ensure("--require-gpu", code=1)
    assert report["status"] == "repaired" and "visible GPU" in finding(report, "gpu-required")
    assert not gb10.tcprov("run", "--require-gpu", "--", "echo", "started", code=1).stdout
    assert "gpu-required" in codes(gb10.ensure("--require-gpu", command="doctor", code=1))
    source = "import tcprov; print(tcprov.activate(fallback='none').ran_on_gpu)"
    assert gb10.program(source).stdout == "False\n"
    refused = gb10.program(source, env={"TCPROV_REQUIRE_GPU": "1"}, fails_with="gpu-required")
    assert "ToolchainError" in refused.stderr and "A GPU is required" in refused.stderr
