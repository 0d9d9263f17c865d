"""This interpreter's own torch and Triton, and broken copies of them."""

import importlib.util
import os
from pathlib import Path

import lab
import verifying

PROGRAMS = Path(__file__).parent / "programs"
RESORTS = ("another target", "nvJitLink", "newer driver", "stale driver")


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


def use_triton(machine, triton):
    if triton != "own":
        import_first(machine, lab.layer(f"triton=={triton}"))


def verify(machine, *arguments, **named):
    """Return the JSON result of a Python program under `verify`, with the finished process."""
    return verifying.verify(machine, machine.python, *arguments, **named)


def strip(machine):
    """No ptxas anywhere."""
    import_first(machine, lab.kept(f"stripped/{folder_of('torch').stat().st_ino}", make_stripped))


def force(machine, resort):
    """Make a healthy Hopper machine need this. Returns words that the report must then hold."""
    machine.env["TCPROV_CONDA_CHANNEL"] = machine.index.channel
    if resort == "another target":
        machine.env["TCPROV_PTXAS"] = "11.8"
        return "compiling for sm_90 as sm_89"
    if resort == "nvJitLink":
        strip(machine)
        machine.env["TCPROV_OFFLINE"] = "1"
        return "Now using nvJitLink"
    if resort == "newer driver":
        machine.env["TCPROV_COMPAT"] = "13.2"
        return "driver for CUDA 13.2"
    stale = Path(machine.tcprov("install", "driver==12.9").stdout.strip()).parent
    machine.env["LD_LIBRARY_PATH"] = f"{stale}:{machine.env.get('LD_LIBRARY_PATH', '')}"
    return "error 803"


def build_image(machine):
    """Run the recipe's `ensure --arch` with no GPU in sight, and return its report."""
    target = ["--arch", "9.0 10.0", "--driver-cuda", "13.0"]
    return machine.ensure("--strict", *target, env={"CUDA_VISIBLE_DEVICES": ""}, code=0)


def compiled_files(*folders):
    """Return every cubin and shared library under these folders, with its date."""
    paths = (path for folder in folders for path in folder.rglob("*"))
    return {
        p: p.stat().st_mtime_ns
        for p in paths
        if p.suffix in (".so", ".cubin") and not p.is_symlink()
    }
