"""The main job from real installs outside the checkout: pip, uv, uvx, other Pythons and conda."""

import json
import os
import sys
from pathlib import Path

import lab
import pytest
import trustme
from lab import CONDA_FORGE, MICROMAMBA, call, conda_tool
from packaging.requirements import Requirement
from ruamel.yaml import YAML
from server import Index

slow = pytest.mark.slow
needs_conda_forge = pytest.mark.skipif(not MICROMAMBA, reason="needs micromamba")


def repairs(machine, *tcprov, **named):
    report = json.loads(machine.run(*tcprov, "ensure", "--json", **named).stdout)
    return report["status"] == "repaired" and machine.witness(121, report)


@pytest.mark.parametrize(
    ("installer", "source"),
    [
        ("uv", "wheel"),
        *(pytest.param(*pair, marks=slow) for pair in [("uv", "sdist"), ("uv", "git")]),
        *(pytest.param("pip", source, marks=slow) for source in ("wheel", "sdist", "git")),
    ],
)
def test_an_installed_copy_does_the_main_job(machine, built, installer, source):
    machine.python = str(lab.environment(machine.folder / "env", lab.triton("3.4.0")))
    machine.target(121, "13.0")
    if installer == "uv":
        call(lab.UV, "pip", "install", "--python", machine.python, built[source])
    else:
        call(sys.executable, "-m", "pip", "--python", machine.python, "install", built[source])
    assert repairs(machine, Path(machine.python).with_name("tcprov"))
    assert "not installed" in machine.tcprov("hook", "status").stdout


def test_uvx_serves_the_active_environment(gb10, built):
    uvx = [lab.UV, "tool", "run", "--python", sys.executable, "--from", built["wheel"], "tcprov"]
    assert repairs(
        gb10, *uvx, env={**lab.MACHINE_ENV, **gb10.env, "VIRTUAL_ENV": gb10.folder / "env"}
    )


@slow
@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_it_runs_on_the_oldest_and_newest_python(gb10, built, version):
    python = lab.interpreter(version)
    call(lab.UV, "venv", "--python", python, gb10.folder / "tool")
    call(lab.UV, "pip", "install", "--python", gb10.folder / "tool", built["wheel"])
    tcprov, active = gb10.folder / "tool/bin/tcprov", {"VIRTUAL_ENV": gb10.folder / "env"}
    assert repairs(gb10, tcprov, env=active)
    assert "Testing" not in gb10.run(tcprov, "ensure", env=active).stderr


def test_python_3_8_is_served_with_python_and_by_the_hook(machine):
    python = lab.environment(machine.folder / "old", lab.triton("3.1.0", "3.8"), version="3.8")
    machine.target(80, "11.8")
    assert machine.ensure("--python", python, "--persist")["status"] == "repaired"
    assert lab.witness(python, 80, machine.environment({})) == "11.8.89"


@pytest.fixture(scope="module")
def channel():
    call("make", "-C", lab.ROOT, "conda")
    return lab.ROOT / "build/channel"


@slow
@needs_conda_forge
@pytest.mark.xdist_group("conda")
@pytest.mark.parametrize("manager", ["micromamba", "conda"])
def test_the_conda_package_from_creation_to_removal(machine, channel, manager):
    program = MICROMAMBA if manager == "micromamba" else conda_tool("conda", "conda") / "bin/conda"
    prefix, channels = machine.folder / "my-env", ["-c", channel.as_uri(), *CONDA_FORGE]
    machine.env = {**lab.MACHINE_ENV, **machine.env, "CONDA_PKGS_DIRS": lab.KEPT / "conda/packages"}
    machine.env["CONDA_OVERRIDE_CUDA"] = "12.9"
    del machine.env["TCPROV_NO_PERSIST"]
    machine.target(110, "13.0")  # newer than the ptxas that conda-forge's Triton depends on

    def manage(*arguments, **named):
        run = machine.run(program, arguments[0], "-y", "-p", prefix, *arguments[1:], **named)
        return run.stdout + run.stderr

    assert "installed yet" in manage("create", *channels, "tcprov", "python=3.13")
    manage("install", *channels, "triton=3.6.0=cuda129*")
    inside = [program, "run", "-p", prefix]
    assert "Now using cuda.h" in machine.run(*inside, "tcprov", "ensure").stdout
    witness = ["python", lab.ROOT / "tests/witness.py", "110"]
    machine.run(*inside, *witness, env={"TCPROV_DISABLE": "1"}, code=1)
    assert str(machine.cache) in machine.run(*inside, *witness).stdout

    scripts = (
        f'. "$CONDA_PREFIX"/etc/conda/{step}.d/zz-tcprov.sh' for step in ("activate", "deactivate")
    )
    steps = "; env | grep ^TRITON; ".join([*scripts, ":"])
    users = {"CONDA_PREFIX": prefix, "TRITON_PTXAS_PATH": "/a", "TRITON_PTXAS_BLACKWELL_PATH": "/a"}
    shown = machine.run("sh", "-c", steps, env=users).stdout.split()
    assert str(machine.cache) in "".join(shown[:2]) and all(
        line.endswith("=/a") for line in shown[2:]
    )

    failing = {"TCPROV_OFFLINE": "1", "TCPROV_CACHE_DIR": machine.folder / "empty"}
    assert "tcprov is offline" in manage(
        "install", *channels, "--force-reinstall", "tcprov", env=failing
    )
    # The hook has outlived that reinstall, which does what an update does.
    assert "It works" in machine.run(*inside, "tcprov", "hook", "status").stdout
    machine.run(*inside, "tcprov", "hook", "remove")
    manage("install", *channels, "--force-reinstall", "tcprov")
    assert "not installed" in machine.run(*inside, "tcprov", "hook", "status").stdout
    machine.run(*inside, "python", "-c", "import sys; assert sys.tcprov_start_up")
    machine.run(*inside, "tcprov", "hook", "install")
    manage("remove", "--force", "tcprov")
    assert [path.name for path in prefix.rglob("*tcprov*")] == [".tcprov-hook.json"]


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"TCPROV_POST_LINK_SECONDS": "0"}, "was stopped"),
        ({"TCPROV_ARCH": "x"}, "unknown arch"),
        ({}, "Now using"),
    ],
)
def test_the_post_link_script_always_exits_0_and_leaves_a_message(gb10, env, words):
    (lab.site_packages(gb10.python) / "triton").symlink_to(lab.triton("3.4.0")[0] / "triton")
    run = gb10.run(
        "sh", lab.ROOT / "conda/post-link.sh", env={"PREFIX": gb10.folder / "env", **env}
    )
    assert words in (gb10.folder / "env/.messages.txt").read_text() and not run.stdout + run.stderr


def test_a_hook_from_uvx_outlives_uvs_cache(gb10, built):
    gb10.python = str(lab.environment(gb10.folder / ".venv", lab.triton("3.4.0")))
    env = {**lab.MACHINE_ENV, **gb10.env, "UV_CACHE_DIR": gb10.folder / "uv", "VIRTUAL_ENV": None}
    uvx = [lab.UV, "tool", "run", "--python", sys.executable, "--from", built["wheel"], "tcprov"]
    refusal = gb10.run(*uvx, "hook", "install", env=env, cwd="/", code=2).stderr
    assert "which is tcprov's own: activate your environment" in refusal
    gb10.run(*uvx, "hook", "install", env=env)
    gb10.run(lab.UV, "cache", "clean", env=env)
    assert gb10.witness(121) == "12.9.86"
    assert "It works." in gb10.run(*uvx, "hook", "status", env=env).stdout
    gb10.run(*uvx, "hook", "remove", env=env)
    assert not list(lab.site_packages(gb10.python).glob("*tcprov*"))


def installed(python):
    listing = json.loads(call(lab.UV, "pip", "list", "--python", python, "--format", "json"))
    return {package["name"]: package["version"] for package in listing}


def test_it_brings_at_most_15_packages(tmp_path, built):
    python = lab.environment(tmp_path / "env", [], version="3.11")
    call(lab.UV, "pip", "install", "--python", python, built["wheel"])
    assert "tcprov" in installed(python) and len(installed(python)) <= 15


EARLY_2024 = (
    "click==8.1.7 conda-package-streaming==0.9.0 filelock==3.13.1 hyperpyyaml==1.2.2 idna==3.4 "
    "packaging==23.2 platformdirs==3.10.0 requests==2.31.0 ruamel.yaml==0.17.28 "
    "truststore==0.8.0 typing_extensions==4.10.0 urllib3==1.26.18"
)


def test_it_changes_nothing_in_an_environment_from_early_2024(tmp_path, built):
    python = lab.environment(tmp_path / "env", [], version="3.11")
    call(lab.UV, "pip", "install", "--python", python, *EARLY_2024.split())
    before = installed(python)
    call(sys.executable, "-m", "pip", "--python", python, "install", built["wheel"])
    assert before.items() < installed(python).items()


@pytest.mark.essential
def test_the_conda_recipe_has_the_same_dependencies():
    recipe = YAML(typ="safe").load(lab.ROOT / "conda/recipe.yaml")["requirements"]["run"]
    # Of two lines for one package, the later has the higher floor.
    wanted = {each.name: each.specifier for each in map(Requirement, lab.dependencies())}
    listed = {each.name: each.specifier for each in map(Requirement, recipe[1:])}
    assert listed == wanted


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_the_dependencies_work_at_their_floors_on_other_pythons(gb10, built, version):
    """Over TLS with a private authority, and from a conda channel."""
    tool = gb10.folder / "tool"
    call(lab.UV, "venv", "--python", lab.interpreter(version), tool)
    call(lab.UV, "pip", "install", "--python", tool, built["wheel"], *lab.floors())
    (gb10.folder / "uv.toml").write_text("offline = false")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(gb10.folder / "ca.pem")
    with Index(authority.issue_cert("localhost")) as secure:
        gb10.env.update(PIP_CERT="ca.pem", VIRTUAL_ENV=gb10.folder / "env")
        gb10.env.update(TCPROV_INDEX_URL=secure.url, TCPROV_CONDA_CHANNEL=secure.channel)
        assert repairs(gb10, tool / "bin/tcprov")
        gb10.run(tool / "bin/tcprov", "install", "library-headers")
    # With no source named, the default index and channel are looked up, and then refused.
    unnamed = {
        "TCPROV_INDEX_URL": None,
        "TCPROV_CONDA_CHANNEL": None,
        "PIP_CONFIG_FILE": os.devnull,
    }
    for spec in ("ninja", "c++"):
        env = {**unnamed, "https_proxy": "http://127.0.0.1:9"}
        assert "the proxy" in gb10.run(tool / "bin/tcprov", "install", spec, env=env, code=1).stderr


@slow
def test_pipx_serves_the_nearest_venv_and_its_hook_works(gb10, built):
    gb10.python = str(lab.environment(gb10.folder / ".venv", lab.triton("3.4.0")))
    homes = {"PIPX_HOME": gb10.folder / "pipx", "PIPX_BIN_DIR": gb10.folder / "bin"}
    env = {**lab.MACHINE_ENV, **homes, "PYTHONPATH": lab.layer("pipx", deps=True)}
    gb10.run(sys.executable, "-m", "pipx", "install", built["wheel"], env=env)
    assert repairs(gb10, gb10.folder / "bin/tcprov")
    gb10.run(gb10.folder / "bin/tcprov", "hook", "install")
    assert gb10.witness(121) == "12.9.86"


@slow
@needs_conda_forge
@pytest.mark.xdist_group("conda")
def test_pixi_applies_the_repair_on_activation(machine, channel):
    pixi = conda_tool("pixi", "pixi") / "bin/pixi"
    machine.env = {
        **lab.MACHINE_ENV,
        **machine.env,
        "PIXI_CACHE_DIR": lab.KEPT / "conda/pixi-cache",
    }
    machine.env["CONDA_OVERRIDE_CUDA"] = "12.9"
    machine.target(110, "13.0")
    machine.run(pixi, "init", "-c", channel.as_uri(), "-c", "conda-forge")
    machine.run(pixi, "add", "tcprov", "python=3.13", "triton==3.6.0 cuda129*")
    witness = [pixi, "run", "python", lab.ROOT / "tests/witness.py", "110"]
    assert str(machine.cache) in machine.run(*witness).stdout
    assert machine.run(*witness, env={"TCPROV_DISABLE": "1"}, code=None).returncode
