"""The five ways in which tcprov reaches a program, and how a training program is judged."""

import json
import zlib

import lab
import pytest

TRAINING = lab.ROOT / "tests/programs/training.py"
WAYS = ("activate", "hook", "run", "env", "report.env")
_ACTIVATE_FIRST = (
    "import runpy, sys, tcprov; tcprov.activate(); del sys.argv[0];"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


def start(machine, way, program, *arguments, **named):
    """Options come from the machine's TCPROV_* variables. A `way` of None leaves tcprov out."""
    command = [machine.python, program, *arguments]
    if way == "activate":
        command[1:1] = ["-c", _ACTIVATE_FIRST]
    elif way == "hook":
        machine.tcprov("hook", "install")
    elif way == "run":
        command[:0] = [machine.python, "-m", "tcprov", "run", "--"]
    elif way == "env":
        command[:0] = ["/bin/sh", "-c", 'eval "$("$0" -m tcprov env --shell sh)" && exec "$0" "$@"']
    elif way == "report.env":
        named["env"] = machine.ensure()["env"]
    return machine.run(*command, **named)


def healthy(machine, torch):
    """Inductor's own results, with no tcprov. They take minutes, so they are kept."""

    def train(path):
        env = {"PATH": "/usr/bin:/bin", "TORCHINDUCTOR_CACHE_DIR": machine.folder / "healthy"}
        path.write_text(machine.run(machine.python, TRAINING, "cpu", env=env).stdout)

    name = f"healthy/{torch}-{zlib.crc32(TRAINING.read_bytes())}"
    return json.loads(lab.kept(name, train).read_text().splitlines()[-1])


def outcome(run):
    return json.loads(run.stdout.splitlines()[-1])


def assert_trains_alike(ours, healthy):
    assert ours["cases"].keys() == healthy["cases"].keys()
    for name, case in ours["cases"].items():
        if name == "dropout":
            assert not any(case["wrong"].values()), case
        elif name == "memory":
            assert case["kept"] < case["otherwise"] / 2, case
        else:
            expected = healthy["cases"][name]
            assert case["keys"] == expected["keys"], name
            for values, right in zip(case["values"], expected["values"], strict=True):
                assert values == pytest.approx(right, rel=2e-3, abs=2e-5), name
