"""An option that someone has chosen holds for later calls, commands and child processes."""

import json

import pytest

pytestmark = pytest.mark.essential
ENSURE = "import tcprov; print(tcprov.ensure().status)"


def test_ensure_is_offline_under_an_offline_run(spark):
    command = ["run", "--offline", "--", spark.python]
    assert spark.tcprov(*command, "-c", ENSURE).stdout == "unusable\n"
    assert "is offline" in spark.tcprov(*command, "-m", "tcprov", "ensure", code=1).stdout
    assert not spark.index.requests


def test_ensure_is_offline_after_an_offline_activate(spark):
    run = spark.program(f"import tcprov; tcprov.activate(offline=True); {ENSURE}")
    assert run.stdout == "unusable\n" and not spark.index.requests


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


def test_an_argument_that_a_flag_overrules_gets_one_warning(spark):
    source = "import tcprov; print(*(tcprov.activate(offline=False).status for _ in range(2)))"
    run = spark.tcprov("run", "--offline", spark.python, "-c", source)
    assert run.stdout == "unusable unusable\n"
    assert run.stderr.count("offline=False is ignored, because `tcprov run`") == 1


def test_commands_that_check_nothing_ignore_the_choices_of_a_shell(spark):
    choices = {"offline": ["True", "<operator>"], "ptxas": ["/deleted/since", "<operator>"]}
    spark.env["TCPROV_CHOICES"] = json.dumps(choices)
    assert spark.tcprov("install", "ptxas==12.9").stdout.endswith("/bin/ptxas\n")
    assert "ptxas-12.9" in spark.tcprov("cache", "list").stdout
