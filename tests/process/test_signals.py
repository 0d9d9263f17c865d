"""A signal ends tcprov and leaves nothing behind, at whichever moment it arrives."""

import signal
import sys

import pytest
from machine import INTERRUPTIBLE

pytestmark = pytest.mark.essential
EXIT_CODES = {signal.SIGINT: 1, signal.SIGTERM: -signal.SIGTERM}

# Each of these sends the signal STOP once, at a moment that a real one hits only now and then.
DURING_A_FORK = """
    import _thread, functools, os, sys
    assert "logging" not in sys.modules  # its at-fork handler has to run right after this one
    send_once = map(_thread.interrupt_main, [STOP])
    os.register_at_fork(after_in_parent=functools.partial(next, send_once, None))
"""
AS_THE_SCRATCH_FOLDER_IS_MADE = """
    import os, signal
    mkdir = os.mkdir
    def make_and_stop(path, *arguments):
        mkdir(path, *arguments)
        if "tcprov-scratch" in str(path):
            signal.raise_signal(STOP)
    os.mkdir = make_and_stop
"""
AS_THE_SCRATCH_FOLDER_IS_REMOVED = """
    import signal, sys
    def stop(event, arguments):
        if event == "shutil.rmtree" and "tcprov-scratch" in str(arguments[0]).split("/")[-1]:
            signal.raise_signal(STOP)
    sys.addaudithook(stop)
"""
AS_POPEN_TAKES_ITS_LOCK = """
    import signal, sys
    def stop(frame, event, function):
        is_polling = frame.f_code.co_name == "_internal_poll"
        if is_polling and event == "c_return" and function.__name__ == "acquire":
            sys.setprofile(None)
            signal.raise_signal(STOP)
    sys.setprofile(stop)
"""
IN_A_FINALIZER = """
    import signal, subprocess
    def stop(self):
        subprocess.Popen.__del__ = lambda self: None
        signal.raise_signal(STOP)
    subprocess.Popen.__del__ = stop
"""


def stopped(machine, moment, stop, *arguments):
    """Run tcprov, send it the signal at that moment, and return its exit code and its stderr."""
    env = machine.patching(moment.replace("STOP", str(int(stop))))
    process = machine.start(machine.python, "-m", "tcprov", *arguments, env=env, **INTERRUPTIBLE)
    _, stderr = process.communicate(timeout=120)
    return process.returncode, stderr


@pytest.mark.parametrize("stop", EXIT_CODES, ids=lambda stop: stop.name)
@pytest.mark.parametrize("command", ["ensure", "doctor"])
@pytest.mark.parametrize(
    "moment",
    [
        pytest.param(DURING_A_FORK, id="fork"),
        pytest.param(AS_THE_SCRATCH_FOLDER_IS_MADE, id="mkdir"),
        pytest.param(AS_THE_SCRATCH_FOLDER_IS_REMOVED, id="rmtree"),
        pytest.param(AS_POPEN_TAKES_ITS_LOCK, id="poll"),
    ],
)
def test_a_signal_at_an_awkward_moment_ends_the_command_cleanly(gb10, moment, command, stop):
    code, stderr = stopped(gb10, moment, stop, command)
    assert code == EXIT_CODES[stop] and "Traceback" not in stderr
    assert stderr.endswith("Aborted!\n") == (stop == signal.SIGINT)
    assert not [*gb10.folder.glob("tmp/*"), *gb10.cache.glob("*/locks/*.held")]


def test_ctrl_c_while_another_interpreter_is_asked_does_not_start_the_program(gb10):
    other = gb10.python
    gb10.install("3.4.0", name="other")
    arguments = ("run", "--python", other, "--", other, "-c", "open('started', 'w')")
    gb10.tcprov("ensure", "--python", other)
    code, stderr = stopped(gb10, DURING_A_FORK, signal.SIGINT, *arguments)
    assert (code, stderr.strip()) == (1, "Aborted!") and not (gb10.folder / "started").exists()


@pytest.mark.parametrize(("stop", "expected"), EXIT_CODES.items())
def test_a_signal_still_ends_the_command_if_python_drops_its_exception(gb10, stop, expected):
    code, _ = stopped(gb10, IN_A_FINALIZER, stop, "ensure")
    assert code == expected and not list(gb10.folder.glob("tmp/*"))


def test_a_program_that_checks_another_interpreter_is_never_forked(gb10):
    other, gb10.python = gb10.python, sys.executable
    run = gb10.program(f"""
        import os, tcprov
        os.register_at_fork(before=lambda: print("forked"))
        for _ in ("cold", "cached"):
            print(tcprov.ensure(python={other!r}).status)
    """)
    assert run.stdout.split() == ["repaired", "repaired"]
