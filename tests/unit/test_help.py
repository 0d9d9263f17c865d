"""What the commands say about themselves, and when `run` warns of a Python's options."""

import re
import shlex

import pytest
from click.testing import CliRunner

from tcprov import cli
from tcprov.cli import environments


def commands(group=cli.main, path=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if not command.hidden:
            yield (*path, name)
            if hasattr(command, "commands"):
                yield from commands(command, (*path, name))


def help_of(*path, width=80):
    return CliRunner().invoke(cli.main, [*path, "--help"], terminal_width=width).output


@pytest.mark.parametrize("path", list(commands()), ids=" ".join)
def test_a_commands_summary_is_never_cut_off_and_its_examples_parse(path):
    text = help_of(*path)
    summary = text.split("\n\n")[1].strip()
    assert summary in " ".join(help_of(*path[:-1], width=50).split())
    examples = re.findall(r"^    .*?(tcprov [^)\n]*)", text.partition("Example")[2], re.M)
    assert examples
    for example in examples[: 2 if "Examples" in text else 1]:
        command, words = cli.main, shlex.split(example)[1:]
        assert tuple(words[: len(path)]) == path
        while hasattr(command, "commands"):
            command = command.get_command(None, words.pop(0))
        context = command.make_context("tcprov", [], resilient_parsing=True)
        context.resilient_parsing = False
        command.make_parser(context).parse_args(words)  # this raises for an unknown option


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("python -I train.py", "-I"),
        ("srun -n 2 /env/bin/python3.12 -uE train.py", "-E"),
        ("python -W error -Xdev -S -Em train", "-E -S"),
        ("python -u train.py -I", ""),
        ("python -m pytest -S", ""),
        ("python -W ignore::ImportWarning -c -E", ""),
        ("srun -I python train.py", ""),
        ("torchrun -E train.py", ""),
    ],
)
def test_only_pythons_own_options_isolate_it(command, options):
    assert environments.isolating_options(command.split()) == options.split()


def test_an_embedded_python_is_known_by_its_path_file(tmp_path):
    assert not environments.is_embedded(str(tmp_path / "python.exe"))
    (tmp_path / "python312._pth").touch()
    assert environments.is_embedded(str(tmp_path / "python.exe"))
