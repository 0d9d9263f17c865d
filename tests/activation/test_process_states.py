"""No state of the process or its streams makes activate() or `run` raise."""

import pytest

STREAMS = {
    "closed stderr": "exec 2>&-",
    "full stderr": "exec 2>/dev/full",
    "broken stderr": "mkfifo pipe; true <pipe & exec 2>pipe; wait; rm pipe",
    "closed stdout": "exec >&-",
    "all closed": "exec <&- >&- 2>&-",
    "deleted folder": "mkdir gone; cd gone; rmdir ../gone",
}
WRITE_PTXAS = "import os, sys; open(sys.argv[1], 'w').write(os.environ['TRITON_PTXAS_PATH'])"


@pytest.mark.parametrize("state", STREAMS)
@pytest.mark.parametrize("way", ["activate", "run"])
def test_the_program_is_repaired_and_ends_well(gb10, state, way):
    answer = gb10.folder / "answer"
    if way == "run":
        command = ["-m", "tcprov", "run", "--", gb10.python, "-c", WRITE_PTXAS]
    else:
        command = ["-c", f"import tcprov; tcprov.activate(); {WRITE_PTXAS}"]
    run = gb10.run("sh", "-c", f'{STREAMS[state]}; exec "$@"', "sh", gb10.python, *command, answer)
    assert answer.read_text().startswith(str(gb10.cache)), run.stderr


def test_an_application_that_embeds_python(gb10):
    source = (
        "import sys, tcprov; sys.executable = sys.stderr = None; print(tcprov.activate().status)"
    )
    assert gb10.program(source).stdout == "repaired\n"


@pytest.mark.parametrize(
    "refusal",
    [
        "threading.Thread.start = refuse(RuntimeError('can\\'t start new thread'))",
        "subprocess._fork_exec = refuse(BlockingIOError(11, 'Resource temporarily unavailable'))",
        "resource.setrlimit(resource.RLIMIT_NOFILE, (8, 8))",
    ],
)
def test_a_process_at_its_limits_goes_on_unchecked(gb10, refusal):
    """The limit on processes is not enforced for root, so its two effects are stood in for."""
    patch = f"""
        import resource, subprocess, threading
        def refuse(error):
            def refusing(*arguments, **named):
                raise error
            return refusing
        {refusal}
    """
    run = gb10.program("import tcprov; print(tcprov.activate().status)", env=gb10.patching(patch))
    assert run.stdout == "unchecked\n" and "Traceback" not in run.stderr
