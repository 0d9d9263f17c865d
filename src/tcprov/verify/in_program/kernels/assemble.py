"""Assemble a kernel's PTX again: as the reference, or in another way that may cure it."""

from __future__ import annotations

import functools
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from ....activation.own_python import own_interpreter
from ....activation.patches import workarounds
from ....activation.startup import VERIFY_VARIABLE
from .. import records
from ..skipping import Skip
from .kernel import Kernel

_SECONDS = 300
_NO_FUSING = "--fmad=false"
_REGISTER_FLAG = "--regAllocOptLevel=2"  # newer releases of Triton always pass this


class Assembly(NamedTuple):
    """One way to turn a kernel into machine code."""

    ptxas: str
    flags: tuple[str, ...]
    ptx: str

    def command(self, source: str, output: str) -> list[str]:
        target = re.findall(r"(?m)^\.target (sm_\w+)", self.ptx)[0]
        return [self.ptxas, *self.flags, f"--gpu-name={target}", source, "-o", output]


def _run(command: list[str], env: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        env=env,
        timeout=_SECONDS,
    )


def _tritons_backend() -> dict[str, Any]:
    """Return the names in the module of Triton's NVIDIA compiler, which 3.3 does not register."""
    backend = sys.modules["triton.backends"].backends["nvidia"].compiler
    names: dict[str, Any] = inspect.unwrap(backend.make_cubin).__globals__
    return names


@functools.lru_cache(maxsize=None)
def _tritons_flags() -> tuple[str, ...]:
    source = inspect.getsource(_tritons_backend()["CUDABackend"].make_cubin)
    return ("-lineinfo", _REGISTER_FLAG) if _REGISTER_FLAG in source else ("-lineinfo",)


def _ptxas_for(kernel: Kernel) -> str:
    """Ask Triton which ptxas it uses. Its function for that differs between releases."""
    get_ptxas = _tritons_backend()["get_ptxas"]
    tool = get_ptxas(kernel.capability) if inspect.signature(get_ptxas).parameters else get_ptxas()
    return str(tool[0] if isinstance(tool, tuple) else tool.path)


def _fusing_flags(kernel: Kernel) -> tuple[str, ...]:
    return () if kernel.metadata["enable_fp_fusion"] else (_NO_FUSING,)


def as_in_program(kernel: Kernel) -> Assembly:
    own = (kernel.metadata.get("ptx_options") or "").split()
    flags = (*_tritons_flags(), *_fusing_flags(kernel), *own)
    return Assembly(_ptxas_for(kernel), flags, kernel.ptx)


def reference(kernel: Kernel) -> Assembly:
    """Return the assembly without optimisation, from the PTX as Triton wrote it."""
    flags = (*_fusing_flags(kernel), "--opt-level=0")
    return Assembly(_ptxas_for(kernel), flags, kernel.original_ptx)


def build(assembly: Assembly, folder: str) -> str:
    """Run ptxas in `folder`, and return the path of the cubin."""
    source, output = Path(folder, "kernel.ptx"), os.path.join(folder, "kernel.cubin")
    source.write_text(assembly.ptx)
    done = _run(assembly.command(str(source), output))
    newest = re.search(r"Unsupported \.version .* current version is '([\d.]+)'", done.stderr)
    if newest:
        # With this older ptxas, Triton would have written the older version's number.
        source.write_text(re.sub(r"(?m)^\.version .*$", f".version {newest[1]}", assembly.ptx))
        done = _run(assembly.command(str(source), output))
    if done.returncode:
        last_line = (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1]
        raise Skip(f"ptxas could not assemble it again ({last_line})", failure="error")
    return output


@functools.lru_cache(maxsize=None)
def version_of(ptxas: str) -> str:
    return "".join(re.findall(r"V(\d+\.\d+\.\d+)", _run([ptxas, "--version"]).stdout)[:1])


def alternatives(kernel: Kernel) -> Iterator[tuple[dict[str, str], Assembly]]:
    """Yield each other optimised assembly that the user could choose, with its description."""
    used = as_in_program(kernel)
    rewritten = workarounds.rewrite(used.ptx, kernel.capability)
    if rewritten != used.ptx:
        yield {"change": "workarounds"}, used._replace(ptx=rewritten)
    if kernel.original_ptx != used.ptx:
        yield {"change": "no-workarounds"}, used._replace(ptx=kernel.original_ptx)
    if _NO_FUSING not in used.flags:
        yield {"change": "no-fused-multiply-add"}, used._replace(flags=(*used.flags, _NO_FUSING))
    for version, path in _fitting_ptxas().items():
        if version != version_of(used.ptxas):
            yield {"change": "ptxas", "version": version, "path": path}, used._replace(ptxas=path)


@functools.lru_cache(maxsize=None)
def _fitting_ptxas() -> dict[str, str]:
    """Return the path of each release of ptxas on this machine that tcprov could select."""
    unwanted = ("TCPROV_DISABLE", VERIFY_VARIABLE)
    env = {name: value for name, value in os.environ.items() if name not in unwanted}
    doctor = [records.settings().python, "-m", "tcprov", "doctor", "--json"]
    found = json.loads(_run([*doctor, "--python", own_interpreter()], env).stdout)["candidates"]
    return {ptxas["version"]: ptxas["path"] for ptxas in reversed(found) if ptxas["fits"]}
