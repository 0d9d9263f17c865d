"""The import rules hold, and would notice if they did not."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import lab
import pytest

SOURCE = lab.ROOT / "src/tcprov"


def test_at_most_six_loose_modules():
    assert len(list(SOURCE.glob("[a-z]*.py"))) <= 6


def test_supply_knows_no_tools_name():
    text = "".join(path.read_text() for path in SOURCE.glob("supply/*.py")).lower()
    assert [name for name in ("ptxas", "nvcc", "zig", "g++", "python.h") if name in text] == []


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("probes/try_torch.py", "import tcprov.report"),
        ("activation/guard.py", "import tcprov.warm.settings"),
        ("activation/carrier/sitecustomize.py", "import filelock"),
        ("parts/libcuda.py", "from . import nvcc"),
        ("engine/loop.py", "import requests"),
        ("warm/settings.py", "import tcprov.manifest"),
        ("stray.py", ""),
    ],
)
def test_a_planted_import_is_caught(tmp_path, file, line):
    shutil.copytree(SOURCE, tmp_path / "tcprov", ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / "tcprov" / file).open("a") as source:
        source.write(f"{line}\n")
    command = [
        Path(sys.executable).with_name("lint-imports"),
        "--config",
        lab.ROOT / "pyproject.toml",
    ]
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert run.returncode == 1 and "BROKEN" in run.stdout
