"""Repair a TRITON_LIBDEVICE_PATH that names no file, as in an image stripped of its toolkit."""

from __future__ import annotations

import os

from tcprov.report import fixed

from .context import CheckResult, Context, depending_on

VARIABLE = "TRITON_LIBDEVICE_PATH"


def check(context: Context) -> CheckResult:
    triton, named = context.machine.serves_triton, context.env.get(VARIABLE)
    if not triton or not named:
        return CheckResult()
    result = depending_on(named, kind="exists")
    inner = "backends/nvidia" if triton.release >= (3, 0) else "third_party/cuda"
    own = f"{triton.folder}/{inner}/lib/libdevice.10.bc"
    if os.path.isfile(named) or not os.path.isfile(own):
        return result
    problem = f"{VARIABLE} names {named}, which is not a file."
    repair = fixed("libdevice-missing", problem, "Triton's own library of maths functions")
    return result + CheckResult((repair,), {VARIABLE: own})
