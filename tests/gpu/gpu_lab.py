"""This interpreter's own torch and Triton, and broken copies of them."""

import importlib.util
import os
from pathlib import Path


def folder_of(package):
    return Path(importlib.util.find_spec(package).origin).parent


def linked_copy(source, destination, without):
    """A tree of links that lacks one file or folder."""
    first, _, rest = without.partition("/")
    destination.mkdir(parents=True)
    for path in source.iterdir():
        if path.name != first:
            (destination / path.name).symlink_to(path)
        elif rest:
            linked_copy(path, destination / first, rest)


def make_stripped(folder):
    linked_copy(folder_of("triton"), folder / "triton", "backends/nvidia/bin")
    linked_copy(folder_of("torch"), folder / "torch", "bin/ptxas")


def import_first(machine, folder):
    machine.env["PYTHONPATH"] = os.pathsep.join([str(folder), machine.env.get("PYTHONPATH", "")])
