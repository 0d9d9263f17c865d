"""Cures, findings and stamps that several parts have in common."""

from __future__ import annotations

import os
import shlex
from typing import Literal

from tcprov.manifest import Manifest, Tool
from tcprov.report import Finding, error, warning
from tcprov.smoke.failure import Failure
from tcprov.survey import host
from tcprov.survey.facts import Torch
from tcprov.warm.parsing import dotted

from .context import Context, Outcome, Stamp, lost, stamps, unchecked

SEE_OUTPUT = "`tcprov ensure --refresh -v` shows its whole output."
_FIRST_DRIVER = {11: 450, 12: 525, 13: 580}
_LAST_TORCH = {11: "2.7"}  # the last release with builds for this CUDA major
_SYSTEM_PARTS = ("c", "c++", "headers")
_SYSTEM_PACKAGES = {
    "debian": ("apt-get install", "gcc libc6-dev", "g++", "libpython{version}-dev"),
    "fedora": ("dnf install", "gcc glibc-devel", "gcc-c++", "python{version}-devel"),
    "rhel": ("dnf install", "gcc glibc-devel", "gcc-c++", "python{version}-devel"),
    "suse": ("zypper install", "gcc glibc-devel", "gcc-c++", "python{digits}-devel"),
    "alpine": ("apk add", "gcc musl-dev", "g++", "python3-dev"),
    "arch": ("pacman -S", "gcc", "gcc", "python"),
    None: ("conda install", "c-compiler", "cxx-compiler", "python={version}"),
}


def install_from_system(part: Literal["c", "c++", "headers"], python: str = "") -> str:
    command, *packages = _SYSTEM_PACKAGES[host.distribution_family()]
    package = packages[_SYSTEM_PARTS.index(part)]
    return f"{command} {package.format(version=python, digits=python.replace('.', ''))}"


def lookup_stamps(context: Context, program: str) -> tuple[Stamp, ...]:
    """The program that PATH leads to, and each place where another would come before it."""
    if os.sep in program:
        return stamps(program)
    found: tuple[Stamp, ...] = ()
    for folder in dict.fromkeys(context.env.get("PATH", os.defpath).split(os.pathsep)):
        found += stamps(os.path.join(folder, program) if os.path.isabs(folder) else None)
        if found and found[-1].state:
            break
    return found


def air_gap(tool: Tool, spec: str) -> str:
    platform = "" if tool.machine == "x86_64" else f"--platform {tool.machine} "
    return (
        f"on a machine with a network, run `tcprov download --dest DIR {platform}{spec}`; "
        "here, set TCPROV_FIND_LINKS=DIR."
    )


def update_driver(cuda_major: int) -> str:
    if cuda_major not in _FIRST_DRIVER:
        return f"update the NVIDIA driver to CUDA {cuda_major}"
    return (
        f"update the NVIDIA driver to {_FIRST_DRIVER[cuda_major]} or later, for CUDA {cuda_major}"
    )


def torch_for_cuda(cuda_major: int) -> str:
    hint = f"install a torch built for CUDA {cuda_major}"
    if cuda_major in _LAST_TORCH:
        hint += f" (torch {_LAST_TORCH[cuda_major]} or older)"
    return hint


def wanted_triton(torch: Torch | None, manifest: Manifest) -> tuple[str, str] | None:
    """A distribution's name and a specifier: from torch's own metadata, else from the table."""
    if not torch:
        return None
    paired = [rules for rules in manifest.triton if torch.release in rules.torch]
    listed = ("triton", f"=={dotted(paired[0].release)}.*") if paired else None
    return torch.wants_triton or listed


def triton_requirement(torch: Torch | None, manifest: Manifest) -> str:
    return shlex.quote("".join(wanted_triton(torch, manifest) or ("triton",)))


def torch_broken(cause: str, variable: str | None = None) -> Finding:
    hint = unset(variable) or "pip install --force-reinstall torch"
    return error("torch-broken", f"torch cannot be imported: {cause}", hint)


def unset(variable: str | None) -> str | None:
    return variable and f"unset or correct {variable}: the same test passes without it."


def timed_out(what: str) -> Outcome:
    hint = "allow more seconds with TCPROV_TIMEOUT, then run `tcprov ensure --refresh`."
    return unchecked(warning("probe-timeout", f"{what} did not finish in time.", hint))


def inconclusive(failure: Failure) -> Outcome | None:
    """The outcome, if this failure says nothing about the toolchain."""
    if failure.timed_out:
        return timed_out("The smoke test")
    if failure.gpu_is_busy:
        message = f"The GPU is busy, so the smoke test could not run ({failure.cause})."
        return unchecked(
            warning("gpu-busy", message, "run `tcprov ensure --refresh` when it is free.")
        )
    return None


def torch_cannot_run(failure: Failure) -> Outcome | None:
    """The outcome, if a test of torch.compile ended before it could show anything of its own."""
    outcome = inconclusive(failure)
    if outcome or failure.step not in ("start", "eager"):
        return outcome
    message = f"torch fails here even in eager mode: {failure.cause}."
    return lost(error("eager-fails", message, "check the GPU with `nvidia-smi`."), "eager")
