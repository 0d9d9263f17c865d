"""An option that someone has chosen holds for later calls, commands and child processes."""

import json

import pytest

pytestmark = pytest.mark.essential
ENSURE = "import tcprov; print(tcprov.ensure().status)"


def test_ensure_is_offline_under_an_offline_run(gb10):
    command = ["run", "--offline", "--", gb10.python]
    assert gb10.tcprov(*command, "-c", ENSURE).stdout == "unusable\n"
    assert "is offline" in gb10.tcprov(*command, "-m", "tcprov", "ensure", code=1).stdout
    assert not gb10.index.requests


def test_ensure_is_offline_after_an_offline_activate(gb10):
    run = gb10.program(f"import tcprov; tcprov.activate(offline=True); {ENSURE}")
    assert run.stdout == "unusable\n" and not gb10.index.requests


def test_a_child_process_has_the_option_on_a_healthy_machine(machine):
    machine.install("3.4.0")
    machine.target(80, "13.0")
    del machine.env["TCPROV_NO_SYSTEM"]
    run = machine.program("""
        import subprocess, sys, tcprov
        print(tcprov.activate(no_system=True).status, flush=True)
        subprocess.run([sys.executable, "-c", "import tcprov; tcprov.activate()"], check=True)
    """)
    # The option is part of the cache key, so a child that lacked it would run a second check.
    assert run.stdout == "ready\n" and run.stderr.count("Testing the compiler") == 1


def test_an_argument_that_a_flag_overrules_gets_one_warning(gb10):
    source = "import tcprov; print(*(tcprov.activate(offline=False).status for _ in range(2)))"
    run = gb10.tcprov("run", "--offline", gb10.python, "-c", source)
    assert run.stdout == "unusable unusable\n"
    assert run.stderr.count("offline=False is ignored, because `tcprov run`") == 1


def test_commands_that_check_nothing_ignore_the_choices_of_a_shell(gb10):
    choices = {"offline": ["True", "<operator>"], "ptxas": ["/deleted/since", "<operator>"]}
    gb10.env["TCPROV_CHOICES"] = json.dumps(choices)
    assert gb10.tcprov("install", "ptxas==12.9").stdout.endswith("/bin/ptxas\n")
    assert "ptxas-12.9" in gb10.tcprov("cache", "list").stdout
