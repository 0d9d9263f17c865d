"""A check leaves the program's signals, logging, modules and errors as they were."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import lab
import pytest
from machine import INTERRUPTIBLE, script

from tcprov import system
from tcprov.activation import SHIM_FOLDER
from tcprov.environment import undo_record

pytestmark = pytest.mark.essential
ACTIVATE = "import tcprov; tcprov.activate()"


@pytest.fixture
def shared_results():
    """Every probe really runs here, since it is the probes that could leave something behind."""
    return None


@pytest.fixture
def hanging_compiler(gb10):
    """CC never ends. Returns a function that waits for it to start, and gives its process id."""
    mark = gb10.folder / "compiler.pid"
    gb10.env["CC"] = script(
        gb10.folder / "cc", f"echo $$ > {mark}.new; mv {mark}.new {mark}; sleep 600"
    )

    def process_id():
        assert soon(mark.exists, 120)
        return int(mark.read_text())

    return process_id


def soon(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def has_ended(process_id):
    try:
        return "zombie" in Path(f"/proc/{process_id}/status").read_text()
    except OSError:
        return True


@pytest.mark.parametrize("way", ["activate", "hook", "hook from another environment"])
def test_an_error_of_the_programs_signal_handler_reaches_the_program(gb10, hanging_compiler, way):
    if way != "activate":
        installer = gb10.python if way == "hook" else sys.executable
        gb10.run(installer, "-m", "tcprov", "hook", "install", "--python", gb10.python)
    (gb10.folder / "job.py").write_text(f"""
import signal
def give_up(*_):
    raise TimeoutError("mine")
signal.signal(signal.SIGALRM, give_up)
try:
    {ACTIVATE if way == "activate" else "import witness; witness.check(121)"}
except TimeoutError as error:
    print(error)
""")
    process = gb10.start(gb10.python, "job.py", env={"PYTHONPATH": lab.ROOT / "tests"})
    compiler = hanging_compiler()
    process.send_signal(signal.SIGALRM)
    assert process.communicate()[0] == "mine\n"
    assert soon(lambda: has_ended(compiler)) and not list(gb10.folder.glob("tmp/tcprov-scratch*"))


@pytest.mark.parametrize("stop", [signal.SIGHUP, signal.SIGKILL])
@pytest.mark.parametrize("arguments", [("-c", ACTIVATE), ("-m", "tcprov", "ensure")])
def test_a_compiler_ends_with_the_process_that_asked(gb10, hanging_compiler, stop, arguments):
    process = gb10.start(gb10.python, *arguments, **INTERRUPTIBLE)
    compiler = hanging_compiler()
    process.send_signal(stop)
    process.communicate()
    assert soon(lambda: has_ended(compiler))


def test_a_child_ends_even_if_tcprov_is_killed_as_soon_as_it_has_started(machine):
    source = """
        import os, subprocess
        from tcprov.system import native
        start = subprocess.Popen

        def start_and_die(argv, **options):
            process = start(argv, **options)
            if argv[0] == "sleep":
                os.write(1, b"%d" % process.pid)
                os.kill(os.getpid(), 9)
            return process

        subprocess.Popen = start_and_die
        native.start_child(["sleep", "60"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    """
    child = int(machine.program(source, code=-signal.SIGKILL).stdout)
    assert soon(lambda: has_ended(child))


def test_a_first_call_leaves_signals_logging_and_modules_alone(gb10):
    (lab.site_packages(gb10.python) / "noisy.pth").write_text("import sys; print(end='[noise]')")
    run = gb10.program("""
        import faulthandler, logging, os, signal, sys, tcprov
        faulthandler.register(signal.SIGTERM)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        logging.basicConfig(stream=sys.stdout, level=logging.WARNING)
        report = tcprov.activate()
        os.kill(os.getpid(), signal.SIGTERM)
        print(report.status, report.downloaded_bytes > 0, {"requests", "filelock"} & {*sys.modules})
    """)
    assert run.stdout.replace("[noise]", "") == "repaired True set()\n"
    assert "most recent call first" in run.stderr and "tcprov:" not in run.stderr


def test_the_childs_messages_go_to_the_programs_logger(gb10):
    run = gb10.program("""
        import logging, sys, tcprov
        logging.basicConfig(stream=sys.stdout, level="INFO", format="%(name)s: %(message)s")
        tcprov.activate()
    """)
    assert "tcprov: Downloading ptxas 12.9.86" in run.stdout and not run.stderr


def test_the_child_finds_tcprov_where_the_program_found_it(machine):
    machine.python = str(lab.environment(machine.folder / "env", lab.triton("3.4.0")))
    machine.target(80, "13.0")
    (machine.folder / "elsewhere").mkdir()
    (machine.folder / "elsewhere/json.py").write_text("raise SystemExit('not the real json')")
    source = f"""
        import sys
        sys.path += [{str(lab.ROOT / "src")!r}, {str(lab.site_packages(sys.executable))!r}]
        import tcprov
        print(tcprov.activate().status)
    """
    assert machine.program(source, cwd=machine.folder / "elsewhere").stdout == "ready\n"


@pytest.mark.parametrize("executable", ["/nowhere/python", "failing/python"])
def test_a_child_that_cannot_start_leaves_the_toolchain_unchecked(gb10, executable):
    script(gb10.folder / "failing/python", "exit 1")
    source = f"import sys, tcprov; sys.executable = {executable!r}; print(tcprov.activate().status)"
    run = gb10.program(source)
    assert run.stdout == "unchecked\n" and "Traceback" not in run.stderr


def test_children_start_under_a_long_pythonpath(gb10):
    long_path = os.pathsep.join(f"/no/{'x' * 120}/{number}" for number in range(900))
    assert 110_000 < len(long_path) < 128_000
    source = """
        import subprocess, sys, tcprov
        print(tcprov.activate().status, flush=True)
        undo = f'eval "$({sys.executable} -m tcprov env --undo)"; echo "$PYTHONPATH"'
        subprocess.run(undo, shell=True, check=True)
    """
    run = gb10.program(source, env={"PYTHONPATH": long_path})
    assert run.stdout == f"repaired\n{long_path}\n"


@pytest.mark.parametrize("before", [None, "", "short", "é" * 30_000])
@pytest.mark.parametrize("form", ["ours:{}", "{}:ours", "x" * 9000, "x" * 9000 + "{}"], ids=len)
def test_a_long_value_is_undone_unless_the_user_has_changed_it(before, form):
    users = {} if before is None else {"A": before}
    value = form.format(before or "")
    ours = system.overlay(users, undo_record.changes_for(users, {"A": value}))
    assert undo_record.users_own(ours) == users
    assert undo_record.users_own({**ours, "A": f"{value}!"}) == {"A": f"{value}!"}
    assert len(ours["TCPROV_MANAGED"]) < 100 or (before or "") not in value


@pytest.mark.parametrize(
    "source", ["import sitecustomize_extras", "raise ImportError('sitecustomize needs a licence')"]
)
def test_an_error_in_the_users_sitecustomize_is_shown_as_without_tcprov(tmp_path, source):
    (tmp_path / "sitecustomize.py").write_text(source)

    def errors(path):
        command = [sys.executable, "-B", "-c", "pass"]
        return subprocess.run(command, env={"PYTHONPATH": path}, capture_output=True).stderr

    assert errors(f"{SHIM_FOLDER}:{tmp_path}") == errors(str(tmp_path)) != b""


def test_importing_torch_does_not_wait_for_a_tcprov_that_hangs(gb10):
    gb10.run(sys.executable, "-m", "tcprov", "hook", "install", "--python", gb10.python)
    hook = lab.site_packages(gb10.python) / "_tcprov_hook.py"
    hanging = script(gb10.folder / "tool/python", f"touch {gb10.folder}/started; sleep 600")
    hook.write_text(hook.read_text().replace(sys.executable, str(hanging)))
    source = """
        import sys, triton
        sys.modules["_tcprov_hooked.activation.client"].LOOKUP_SECONDS = 1
        import torch
    """
    (gb10.folder / "torch.py").write_text("print('imported')")
    (gb10.cache / "tcprov-v1/tools/libcuda-compat-0123456789ab").mkdir(parents=True)
    assert gb10.program(source).stdout == "imported\n"
    assert (gb10.folder / "started").exists()


CATCH = """
    import json, tcprov
    try:
        {}
    except tcprov.ToolchainError as error:
        print(json.dumps([finding.code for finding in error.report.findings]))
"""


def test_the_error_of_a_strict_hook_from_another_environment_is_the_public_one(gb10):
    gb10.run(sys.executable, "-m", "tcprov", "hook", "install", "--python", gb10.python)
    gb10.env.update(TCPROV_STRICT="1", TCPROV_OFFLINE="1")
    run = gb10.program(CATCH.format("import witness; witness.check(121)"))
    assert "ptxas-unavailable" in json.loads(run.stdout)


def test_a_sitecustomize_may_call_activate(gb10):
    """Each start adds a line, and the fourth stops a chain of children that would never end."""
    starts = gb10.folder / "starts"
    source = f"""
import os, tcprov
if "TCPROV_PROBE_CHANNEL" not in os.environ:
    with open({str(starts)!r}, "a") as file:
        file.write(".")
    if os.path.getsize({str(starts)!r}) < 4:
        tcprov.activate()
"""
    (gb10.folder / "site").mkdir()
    (gb10.folder / "site/sitecustomize.py").write_text(source)
    run = gb10.program("import witness; witness.check(121)", env={"PYTHONPATH": "site"})
    assert starts.read_text() == ".." and "Traceback" not in run.stderr


def test_a_folder_that_hides_the_standard_library_does_not_break_the_child(gb10):
    (gb10.folder / "utils").mkdir()
    (gb10.folder / "utils/logging.py").write_text("raise SystemExit('the program has its own')")
    source = """
        import sys, tcprov
        sys.path.insert(0, "utils")
        print(*(finding.message for finding in tcprov.activate().findings))
    """
    assert "child process" not in gb10.program(source).stdout


def test_a_frozen_application_does_not_start_itself(gb10):
    application = script(gb10.folder / "app/run", f"touch {gb10.folder}/relaunched")
    source = f"""
        import sys, tcprov
        python, sys.executable, sys.frozen = sys.executable, {str(application)!r}, True
        print(tcprov.activate().status, tcprov.ensure(python=python).status)
    """
    assert gb10.program(source).stdout == "unchecked repaired\n"
    assert not (gb10.folder / "relaunched").exists()


def test_a_python_that_never_answers_is_given_up_on(gb10):
    host = script(gb10.folder / "stalled/python", "sleep 600")
    source = f"""
        import sys, tcprov
        sys.executable, tcprov.activation.client.START_SECONDS = {str(host)!r}, 1
        print(tcprov.activate().status)
    """
    assert gb10.program(source).stdout == "unchecked\n"


def test_a_path_without_tcprovs_dependencies_raises_nothing(gb10):
    source = f"""
        import sys, tcprov
        sys.path.remove({str(lab.site_packages(sys.executable))!r})
        print(tcprov.activate().status)
    """
    assert gb10.program(source, env={"TCPROV_CACHE_DIR": None}).stdout == "unchecked\n"
