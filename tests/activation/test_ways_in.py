"""The repairs reach a program however it is started, with tcprov installed from its wheel."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import lab
import pytest
from machine import codes, script

essential = pytest.mark.essential
# Prints whether Triton hands a packed add to ptxas, which it does unless the workarounds are on.
JOB = """
import os, packed_adds
print("unsplit" if packed_adds.describe(os.environ["NVDISASM"], 90)["is_packed"] else "split")
"""
ACTIVATE = "import tcprov; tcprov.activate()\n"
PYTHON_PATH_NOTICE = "through PYTHONPATH"


@pytest.fixture
def hopper(machine, built):
    machine.install_wheel(built["wheel"], lab.triton("3.4.0"))
    machine.target(90, "13.0")
    machine.env.update(NVDISASM=lab.nvdisasm(), TCPROV_OFFLINE=1)
    shutil.copy(lab.ROOT / "tests/programs/packed_adds.py", machine.folder)
    (machine.folder / "job.py").write_text(JOB)
    return machine


def job(machine, **named):
    return machine.run("python", "job.py", **named).stdout.strip()


def from_outside(machine, *arguments, **named):
    """Run a tcprov that lies outside the served environment, as one from pipx does."""
    return machine.run(sys.executable, "-m", "tcprov", *arguments, **named)


def pip(machine, *arguments):
    lab.call(sys.executable, "-m", "pip", "--python", machine.python, *arguments)


@essential
def test_ensure_is_enough_for_a_plain_python(hopper):
    assert job(hopper) == "unsplit"
    [line] = [line for line in hopper.tcprov("ensure").stdout.splitlines() if "hook" in line]
    assert "`tcprov hook remove`" in line
    run = hopper.run("python", "job.py")
    assert (run.stdout, run.stderr) == ("split\n", "")
    assert "hook" not in hopper.tcprov("ensure").stdout
    hopper.tcprov("hook", "remove")
    assert job(hopper) == "unsplit"


SPAWNS = """
import multiprocessing, runpy
if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=runpy.run_path, args=["job.py"])
    worker.start()
    worker.join()
"""
LOSES_PYTHON_PATH = [
    "export PYTHONPATH=$PWD; python job.py",
    "env PYTHONPATH=. python job.py",
    "PYTHONPATH=$PWD/site:$PYTHONPATH python job.py",
    "python -E spawns.py",
]


@pytest.mark.parametrize("way", [pytest.param("start-up file", marks=essential), "hook"])
def test_a_launcher_cannot_lose_the_workarounds(hopper, way):
    (hopper.folder / "spawns.py").write_text(SPAWNS)
    script(hopper.folder / "site/sitecustomize.py", "")
    if way == "hook":
        pip(hopper, "uninstall", "-y", "tcprov")
        from_outside(hopper, "hook", "install", "--python", hopper.python)
    launch = ("run", "--strict", "--python", hopper.python, "--", "bash", "-c")
    tcprov = hopper.tcprov if way == "start-up file" else lambda *w: from_outside(hopper, *w)
    assert tcprov(*launch, "\n".join(LOSES_PYTHON_PATH)).stdout.split() == ["split"] * 4
    assert hopper.run("bash", "-c", LOSES_PYTHON_PATH[0], env={"TCPROV_DISABLE": 1}).stdout == (
        "unsplit\n"
    )


def test_a_child_of_a_program_that_has_activated_gets_them_too(hopper):
    source = f"{ACTIVATE}import os; assert 'PYTHONPATH' not in os.environ\n"
    assert hopper.program(source + f"os.system({LOSES_PYTHON_PATH[0]!r})").stdout == "split\n"


@essential
def test_a_launcher_that_gives_pythonpath_a_default_still_works(hopper):
    script(hopper.folder / "mine.py", "")
    (hopper.folder / "tools").mkdir()
    (hopper.folder / "tools/train.py").write_text("import mine; print('ok')")
    (hopper.folder / "Makefile").write_text(
        "export PYTHONPATH ?= .\nall:\n\t@python tools/train.py\n"
    )
    launchers = [
        "PYTHONPATH=$PYTHONPATH:x python tools/train.py",
        "PYTHONPATH=${PYTHONPATH:-.} python tools/train.py",
        lab.program("make"),
        """python -c 'import os; os.environ.setdefault("PYTHONPATH", "."); """
        """os.system("python tools/train.py")'""",
    ]
    command = ("bash", "-c", "\n".join(launchers))
    assert hopper.run(*command).stdout == hopper.tcprov("run", *command).stdout == "ok\n" * 4


def test_an_unknown_command_is_told_once_which_environment_is_covered(hopper):
    assert "switches to another" not in hopper.tcprov("run", "python", "-c", "").stderr
    assert f"that {hopper.python} runs" in hopper.tcprov("run", "bash", "-c", ":").stderr
    assert not hopper.tcprov("run", "bash", "-c", ":").stderr


def test_a_pythonpath_that_is_set_reaches_an_environment_that_tcprov_has_not_seen(hopper):
    other = lab.environment(hopper.folder / "other", lab.triton("3.4.0"))
    run = hopper.tcprov("run", "bash", "-c", f"{other} job.py", env={"PYTHONPATH": "/project"})
    assert run.stdout == "split\n" and "switches to another" not in run.stderr


def test_pythonpath_is_the_last_resort_and_that_is_said_once(hopper):
    (lab.site_packages(hopper.python) / "tcprov.pth").write_text("")
    first, second = (hopper.tcprov("run", "python", "job.py") for _ in range(2))
    assert first.stdout == second.stdout == "split\n" and not second.stderr
    assert first.stderr.count(PYTHON_PATH_NOTICE) == 1 and "tcprov hook install" in first.stderr
    assert "ignores PYTHONPATH" in hopper.tcprov("run", "python", "-E", "job.py").stderr


def test_an_install_with_target_has_no_start_up_file_that_runs(hopper, built):
    pip(hopper, "uninstall", "-y", "tcprov")
    pip(hopper, "install", "--no-deps", "--target", hopper.folder / "target", built["wheel"])
    source = f"import os, site; site.addsitedir('target'); {ACTIVATE}os.system('python job.py')"
    run = hopper.program(source)
    assert run.stdout == "split\n" and PYTHON_PATH_NOTICE in run.stderr
    hopper.tcprov("ensure", env={"PYTHONPATH": "target"})
    assert job(hopper, env={"TCPROV_CACHE_DIR": hopper.folder / "empty"}) == "split"


def test_an_editable_install_has_the_start_up_file(hopper):
    lab.call(lab.UV, "pip", "install", "--python", hopper.python, "--no-deps", "-e", lab.ROOT)
    assert hopper.tcprov("run", "bash", "-c", LOSES_PYTHON_PATH[0]).stdout == "split\n"


def test_the_start_up_file_imports_nothing_that_is_not_needed(hopper):
    loaded = "import sys; print(*[name for name in sys.modules if 'tcprov' in name])"
    assert hopper.run("python", "-c", loaded).stdout == "\n"
    assert hopper.tcprov("run", "python", "-c", loaded).stdout == "_tcprov_start\n"


def test_the_start_up_file_works_on_a_python_that_runs_no_import_lines(machine, built):
    python = lab.environment(machine.folder / "env", [], version="3.15")
    lab.call(lab.UV, "pip", "install", "--python", python, "--no-deps", built["wheel"])
    (lab.site_packages(python) / "tcprov.pth").unlink()
    (machine.folder / "triton.py").touch()
    source = "import sys, triton; print(sys.tcprov_start_up, '_tcprov_carried' in sys.modules)"
    command = (python, "-W", "error", "-c", source)
    assert machine.run(*command).stdout == "True False\n"
    assert machine.run(*command, env={"TCPROV_SPLIT_PACKED_ADDS": 1}).stdout == "True True\n"


KILLS_THE_CHECK = """
    import os, sys
    if sys.argv == ["-c"]:
        os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize(
    ("way", "trouble", "cause"),
    [
        pytest.param("activate", "killed", "killed by signal 9", marks=essential),
        ("hook", "killed", "killed by signal 9"),
        ("hook from outside", "bad option", "TCPROV_FALLBACK"),
        ("activate", "time limit", "in time"),
        ("run", "time limit", "in time"),
        ("activate", "broken dependency", "RuntimeError: not this one"),
    ],
)
def test_a_check_that_fails_keeps_the_workarounds_and_says_why(hopper, way, trouble, cause):
    if way.startswith("hook"):
        tcprov = hopper.tcprov if way == "hook" else lambda *words: from_outside(hopper, *words)
        tcprov("hook", "install", "--python", hopper.python)
    script(hopper.folder / "broken/packaging.py", "raise RuntimeError('not this one')")
    env = {
        "killed": hopper.patching(KILLS_THE_CHECK),
        "bad option": {"TCPROV_FALLBACK": "none at all"},
        "time limit": {"TCPROV_TIMEOUT": "0.01"},
        "broken dependency": {"PYTHONPATH": "broken"},
    }[trouble]
    start = "import logging; logging.basicConfig()\n" + (ACTIVATE if way == "activate" else "")
    (hopper.folder / "job.py").write_text(start + JOB)
    command = ["tcprov", "run"] if way == "run" else []
    run = hopper.run(*command, "python", "job.py", env=env)
    assert run.stdout == "split\n" and "Traceback" not in run.stderr
    assert cause in run.stderr and "workarounds for bugs in ptxas are on" in run.stderr
    run = hopper.run(*command, "python", "job.py", env={**env, "TCPROV_NO_WORKAROUNDS": 1})
    assert run.stdout == "unsplit\n" and "workarounds for bugs in ptxas are off" in run.stderr


@pytest.mark.parametrize("state", ["exec >&- 2>&-", "echo 'raise OSError' > packaging.py"])
def test_closed_streams_and_a_packaging_module_do_not_stop_the_check(hopper, state):
    report = "open('status', 'w').write(tcprov.activate().status)"
    hopper.run("sh", "-c", f'{state}; python -c "import tcprov; {report}"')
    assert (hopper.folder / "status").read_text() == "repaired"


@pytest.mark.parametrize("gpus", [(), (80,)], ids=["none", "older"])
def test_a_login_node_passes_the_workarounds_on_to_the_job(machine, built, gpus):
    machine.install_wheel(built["wheel"], [*lab.triton("3.8.0"), *lab.torch("2.14.1")])
    machine.env.update(NVDISASM=lab.nvdisasm())
    shutil.copy(lab.ROOT / "tests/programs/packed_adds.py", machine.folder)
    if gpus:
        machine.target(80, "13.0")
    key = (
        "from torch._inductor.codecache import CacheBase; print('tcprov' in CacheBase.get_system())"
    )
    (machine.folder / "job.py").write_text(JOB + key)
    node = machine.add_gpus(90, on_path=False, triton=lab.triton("3.8.0")[0] / "triton")
    script(machine.folder / "srun", f'LD_LIBRARY_PATH={node} exec "$@"')
    assert machine.tcprov("run", "./srun", "python", "job.py").stdout == "split\nTrue\n"
    # On the login node itself, Inductor's cache stays as it is without tcprov.
    assert machine.run("sh", "-c", 'eval "$(tcprov env)"; python job.py').stdout == "split\nFalse\n"


@pytest.mark.parametrize("variable", ["TCPROV_NO_WORKAROUNDS", "TCPROV_DISABLE"])
def test_a_switch_with_quotes_has_one_reading(hopper, variable):
    for text, expected in (('"0"', "split"), ("'Yes' ", "unsplit")):
        run = hopper.tcprov("run", "python", "job.py", env={variable: text})
        assert run.stdout.strip() == expected
    hopper.tcprov("ensure")
    assert job(hopper, env={variable: '"0"'}) == "split"
    assert job(hopper, env={variable: '"1"'}) == "unsplit"


def test_a_hook_that_is_a_copy_of_an_older_release_is_noticed_and_renewed(hopper):
    # uv's cache is marked with this file, so a tcprov that runs from there copies itself.
    old = lab.environment(hopper.folder / "uv/old", [lab.oldest_dependencies()])
    (hopper.folder / "uv/CACHEDIR.TAG").touch()
    package = lab.site_packages(old) / "tcprov"
    shutil.copytree(lab.release("135a1ed") / "tcprov", package)
    shutil.copy(lab.release("135a1ed").parent / "manifests/manifest.json", package)
    install = ("ensure", "--persist", "--no-system", "--python", hopper.python)
    hopper.run(old, "-m", "tcprov", *install)
    program = ("python", lab.ROOT / "tests/programs/machine_code.py", lab.nvdisasm(), "90")
    assert json.loads(hopper.run(*program).stdout)["90"]

    assert "it runs tcprov 0.4.0" in hopper.tcprov("hook", "status", code=1).stdout
    assert "hook-broken" in codes(hopper.ensure(command="doctor", code=1))
    assert "it runs tcprov 0.4.0" in hopper.tcprov("ensure", "--no-persist").stdout
    assert "Renewed the hook" in hopper.tcprov("ensure", "--strict").stdout
    assert json.loads(hopper.run(*program).stdout)["90"] == []
    assert "It works." in hopper.tcprov("hook", "status").stdout
    site = lab.site_packages(hopper.python)
    assert "'no_system': 'True'" in (site / "_tcprov_hook.py").read_text()
    assert not (site / "tcprov-hook.env").exists()


@pytest.mark.parametrize("way", ["both", "hook", "start-up file", "PYTHONPATH"])
def test_verify_finds_tritons_launcher_by_every_way_in(hopper, way):
    if way in ("both", "hook"):
        hopper.tcprov("ensure")
    if way in ("hook", "PYTHONPATH"):
        (lab.site_packages(hopper.python) / "tcprov.pth").unlink()
    hooked = "from triton.backends.nvidia.driver import CudaLauncher as C\n"
    hooked += "print(hasattr(C.__call__, '__wrapped__'))"
    (hopper.folder / "job.py").write_text(JOB + hooked)
    launch = "python job.py" if way == "PYTHONPATH" else LOSES_PYTHON_PATH[0]
    run = hopper.tcprov("verify", "--json", "result.json", "bash", "-c", launch, code=1)
    assert run.stdout == "split\nTrue\n"
    assert json.loads((hopper.folder / "result.json").read_text())["problems"] == []


def test_doctor_counts_what_the_hook_repairs(hopper):
    assert "[fix]" in hopper.tcprov("doctor", code=1).stdout
    hopper.tcprov("ensure")
    text = hopper.tcprov("doctor", code=0).stdout
    assert "[hook] Miscompiles" in text and "tcprov run" not in text
    assert codes(hopper.ensure(command="doctor", code=0), "fixed") == ["wrong-results"]
    assert "[fix]" in hopper.tcprov("doctor", "--ptxas", "bundled", code=1).stdout
    hopper.tcprov("ensure", "--persist", "--no-workarounds")
    assert "turned off" in hopper.tcprov("doctor", code=1).stdout
    hopper.tcprov("ensure", "--strict", code=1)


# The thread activates at the moment when the main thread has begun to import torch.
ACTIVATES_DURING_IMPORT = """
    import faulthandler, sys, threading, time
    faulthandler.dump_traceback_later(240, exit=True)
    import tcprov, triton

    class Pause:
        def find_spec(self, name, path=None, target=None):
            if name == sys.argv[1] and not thread.ident:
                thread.start()
                time.sleep(0.2)

    thread = threading.Thread(target=tcprov.activate)
    sys.meta_path.insert(0, Pause())
    import torch
    thread.join()
    print(torch.compile(lambda x: x + 1)(torch.ones(())).item())
"""


@pytest.mark.parametrize("has_hook", [False, True], ids=["no hook", "hook"])
def test_activate_in_a_thread_while_torch_is_imported(machine, built, has_hook):
    machine.install_wheel(built["wheel"], [*lab.triton("3.8.0"), *lab.torch("2.14.1")])
    machine.env.update(PATH="/nowhere", LD_LIBRARY_PATH="/nowhere", TCPROV_OFFLINE=1)
    machine.tcprov("ensure", "--persist" if has_hook else "--no-persist")
    # With a driver in the cache, the hook takes tcprov's lock before torch is imported.
    (machine.cache / "tcprov-v1/tools/libcuda-compat-0123456789ab").mkdir(parents=True)
    for moment in ("torch", "torch._C"):
        run = machine.program(ACTIVATES_DURING_IMPORT, moment)
        assert run.stdout == "2.0\n" and "upgrade tcprov" not in run.stderr


EMBEDS_PYTHON = r"""
#include <Python.h>
int main(int count, char **words) {
  fputs("started\n", fopen(getenv("STARTS"), "a"));
  PyConfig config;
  PyConfig_InitIsolatedConfig(&config);
  PyConfig_SetBytesString(&config, &config.program_name, words[0]);
  Py_InitializeFromConfig(&config);
  return PyRun_SimpleString(getenv("SOURCE")) || Py_FinalizeEx();
}
"""


@pytest.mark.parametrize("way", ["activate", "hook", "hook from outside"])
def test_an_application_that_embeds_python_is_started_once(hopper, way):
    setting = sysconfig.get_config_var
    if not setting("Py_ENABLE_SHARED"):
        pytest.skip("needs a Python with a shared library")
    application = Path(hopper.python).with_name("application")
    linking = [f"-L{setting('LIBDIR')}", f"-Wl,-rpath,{setting('LIBDIR')}"]
    linking.append(f"-lpython{setting('LDVERSION')}")
    include = f"-I{sysconfig.get_path('include')}"
    lab.call("gcc", "-xc", "-", include, *linking, "-o", application, input=EMBEDS_PYTHON)
    if way != "activate":
        tcprov = hopper.tcprov if way == "hook" else lambda *words: from_outside(hopper, *words)
        tcprov("hook", "install", "--python", hopper.python)
    source = "import sys; assert sys.executable.endswith('application'); sys.path.append('.')\n"
    source += (ACTIVATE if way == "activate" else "") + JOB
    run = hopper.run(application, env={"SOURCE": source, "STARTS": hopper.folder / "starts"})
    assert run.stdout == "split\n" and "unchecked" not in run.stderr
    assert (hopper.folder / "starts").read_text() == "started\n"


def test_nothing_that_pip_uninstall_leaves_does_anything(hopper, built):
    pip(hopper, "install", "--force-reinstall", "--no-deps", built["wheel"])
    hopper.tcprov("ensure")
    other = lab.environment(hopper.folder / "old", lab.triton("3.1.0", "3.8"), version="3.8")
    assert hopper.tcprov("run", other, "job.py").stdout == "split\n"
    hopper.tcprov("ensure", "--python", other)
    assert hopper.run(other, "job.py").stdout == "split\n"
    variables = hopper.ensure()["env"]
    pip(hopper, "uninstall", "-y", "tcprov")
    assert "ModuleNotFoundError" in hopper.run("python", "-c", "import tcprov", code=1).stderr
    for python in (hopper.python, other):
        run = hopper.run(python, "job.py", env=variables)
        assert (run.stdout, run.stderr) == ("unsplit\n", "")


NEVER_COMPILE = {
    "torch": ["-c", "import torch; torch.optim.SGD(torch.nn.Linear(1, 1).parameters())"],
    "loader": [
        "-c",
        "from torch.utils.data import DataLoader; print(*DataLoader(range(4), num_workers=2))",
    ],
    "pip": [
        "-m",
        "pip",
        "show",
        "--disable-pip-version-check",
        "--no-python-version-warning",
        "pip",
    ],
    "pytest": ["-m", "pytest", "-q", "--collect-only", "-qq", "test_mine.py"],
}
# Writes a line for each process that is started and each use of the network.
WATCHES = """
    import os, sys
    events = ("subprocess.Popen", "os.fork", "os.exec", "os.system", "os.posix_spawn", "socket.")
    def watch(event, _, out=os.open("events", os.O_WRONLY | os.O_APPEND | os.O_CREAT)):
        if event.startswith(events):
            os.write(out, event.encode() + b" ")
    sys.addaudithook(watch)
"""


def test_programs_that_never_compile_see_nothing_of_the_hook(machine, built):
    layers = [*lab.triton("3.8.0"), *lab.torch("2.14.1"), lab.layer("pip pytest", deps=True)]
    machine.install_wheel(built["wheel"], layers)
    machine.env["LD_LIBRARY_PATH"] = "/usr/local/nvidia/lib64"
    (machine.folder / "test_mine.py").write_text("import torch\ndef test_it(): pass")

    def observed():
        for arguments in NEVER_COMPILE.values():
            run = machine.run(machine.python, *arguments, env=machine.patching(WATCHES))
            yield run.stdout, run.stderr, sorted((machine.folder / "events").read_text().split())
            os.unlink(machine.folder / "events")

    without = list(observed())
    assert "os.fork" in without[1][2]
    for tcprov in (machine.python, sys.executable):
        machine.run(tcprov, "-m", "tcprov", "hook", "install", "--python", machine.python)
        assert list(observed()) == without
    assert not machine.cache.exists() and not machine.index.requests


def test_the_hook_does_not_bring_the_fallback_back_under_run_strict(hopper):
    hopper.tcprov("ensure")
    source = JOB + "import tcprov.activation as a; print(a.InForce.guard_config['fallback'])"
    assert hopper.program(source).stdout == "split\naot_eager\n"
    assert hopper.tcprov("run", "--strict", "python", "program.py").stdout == "split\nnone\n"


def test_a_hook_in_the_users_site_packages(machine, built):
    python = lab.interpreter("3.13")
    machine.env.update(PYTHONUSERBASE=machine.home / "base", PIP_BREAK_SYSTEM_PACKAGES=1)
    install = [python, "-m", "pip", "install", "--user", built["wheel"]]
    machine.run(*install, env={**lab.MACHINE_ENV, "HOME": machine.home})
    machine.run(python, "-m", "tcprov", "hook", "install")
    assert list(machine.home.glob("base/lib/*/site-packages/tcprov-hook.pth"))
    assert "It works." in machine.run(python, "-m", "tcprov", "hook", "status").stdout
    machine.run(python, "-m", "tcprov", "hook", "remove")
    assert not list(machine.home.glob("base/lib/*/site-packages/*hook*"))
