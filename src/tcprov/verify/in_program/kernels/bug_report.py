"""Save what NVIDIA or Triton's maintainers need to study a kernel, and none of its inputs."""

from __future__ import annotations

import platform
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from .. import records
from . import assemble
from .kernel import Kernel, Launch


def save(kernel: Kernel, launch: Launch) -> str | None:
    """Write the kernel's files, and return their folder, or None if they cannot be written."""
    used, reference = assemble.as_in_program(kernel), assemble.reference(kernel)
    used_name = "kernel.ptx" if used.ptx == reference.ptx else "kernel.rewritten.ptx"
    commands = [
        "# The assembly that the program used",
        shlex.join(used.command(used_name, "optimised.cubin")),
        "# The reference",
        shlex.join(reference.command("kernel.ptx", "reference.cubin")),
    ]
    files = {
        "kernel.ptx": reference.ptx,
        used_name: used.ptx,
        "commands.sh": "\n".join(commands) + "\n",
        "details.txt": _details(kernel, launch, used.ptxas),
    }
    return records.save_files(kernel.name, kernel.hash, files)


def _details(kernel: Kernel, launch: Launch, ptxas: str) -> str:
    driver = "unknown"
    with suppress(OSError):
        driver = Path("/proc/driver/nvidia/version").read_text().partition("\n")[0]
    facts = {
        "kernel": kernel.name,
        "GPU": torch.cuda.get_device_name(),
        "driver": driver,
        "ptxas": assemble.version_of(ptxas),
        "Triton": sys.modules["triton"].__version__,
        "torch": torch.__version__,
        "Python": platform.python_version(),
        "grid": launch.grid,
        **{name: kernel.metadata.get(name) for name in ("num_warps", "num_ctas", "shared")},
        "arguments": "".join(f"\n  {_without_values(value)}" for value in launch.arguments),
    }
    return "".join(f"{name}: {value}\n" for name, value in facts.items())


def _without_values(argument: Any) -> str:
    if isinstance(argument, torch.Tensor):
        return f"{argument.dtype}, shape {tuple(argument.shape)}, strides {argument.stride()}"
    return type(argument).__name__
