"""Check Microsoft's C++ runtime, which Triton loads, and `cl`, which Inductor needs."""

from __future__ import annotations

import os
import struct
from pathlib import Path

from tcprov.detect import compilers
from tcprov.report import error, warning
from tcprov.smoke.torch_runs import TorchTest
from tcprov.system import native
from tcprov.versions import Version, dotted

from .context import CheckResult, Context, broken_by, depending_on, noting
from .notes import Suspect

RUNTIME = "msvcp140.dll"
# Code from a later compiler crashes on a mutex of any runtime older than this.
OLDEST_RUNTIME = (14, 40)
_VERSION_MARK = struct.pack("<I", 0xFEEF04BD)  # begins VS_FIXEDFILEINFO
_BUILD_TOOLS = (
    "winget install Microsoft.VisualStudio.2022.BuildTools --override "
    '"--passive --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended", '
    "then start your program from its x64 Native Tools prompt."
)


def _version_of(library: str) -> Version:
    try:
        minor, major = struct.unpack_from(
            "<4xHH", Path(library).read_bytes().split(_VERSION_MARK)[-1]
        )
    except (OSError, struct.error):
        return ()
    return major, minor


def check_runtime(context: Context) -> CheckResult:
    if not context.machine.triton or not context.machine.gpus:
        return CheckResult()
    python = context.machine.python
    folders = [python.base or python.prefix, *native.driver_folders(context.env)]
    places = [os.path.join(folder, RUNTIME) for folder in folders]
    loaded = next(filter(os.path.isfile, places), None)
    version = _version_of(loaded) if loaded else ()
    if version >= OLDEST_RUNTIME:
        return depending_on(*places)
    hint = "winget install Microsoft.VCRedist.2015+.x64"
    if loaded == places[0] and os.path.isdir(os.path.join(folders[0], "conda-meta")):
        hint = 'conda install -c conda-forge "vc14_runtime>=14.42"'
    elif loaded == places[0]:
        hint = (
            f"ren {native.quoted(loaded)} {RUNTIME}.old, since it hides the system's; then {hint}"
        )
    found = f"{loaded} is {dotted(version)}" if version else "none is installed"
    message = f"Triton needs the Visual C++ runtime {dotted(OLDEST_RUNTIME)} or later, and {found}."
    old = warning("vc-runtime-old", message, hint)
    return CheckResult((old,), notes=(Suspect(old),)) + depending_on(*places)


def check_compiler(context: Context) -> CheckResult:
    if not context.machine.torch or context.is_broken("eager"):
        return CheckResult()
    name = context.env.get("CXX", "cl")
    compiler = compilers.on_path(name, context.env)
    if compiler:
        return depending_on(compiler)
    if context.machine.gpus:
        message = f"There is no {name}, so a graph that holds a CPU tensor will fall back."
        missing = warning("cxx-missing", message, _BUILD_TOOLS)
    else:
        message = f"On the CPU, Inductor needs a C++ compiler, and there is no {name}."
        missing = error("cxx-missing", message, _BUILD_TOOLS)
    return broken_by(missing, "inductor-cpu", is_certain=True)


def test_with_inductor(context: Context) -> CheckResult:
    machine = context.machine
    is_due = context.can_test and context.so_far.is_checked and not context.is_blocked
    if not machine.torch or machine.gpus or not is_due:
        return CheckResult()
    test = TorchTest(context.runner, machine, "inductor", context.probe_env)
    return noting(test.result())
