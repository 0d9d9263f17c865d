"""A C++ compiler, which Inductor needs on the CPU."""

from __future__ import annotations

from dataclasses import replace

from tcprov.report import error
from tcprov.survey import compilers

from . import hints
from .context import Context, Outcome, lost, watching


def check(context: Context) -> Outcome:
    if context.machine.gpus:
        return Outcome()
    name = context.env.get("CXX", "g++")
    cxx = compilers.on_path((name.split() or [""])[-1], context.env)
    fault = compilers.cxx_fault(context.runner, cxx) if cxx else None
    if cxx and not fault:
        return watching(cxx) + Outcome(machine=replace(context.machine, c_compiler=cxx))
    what = f"{cxx} does not work ({fault})" if fault else f"there is no {name}"
    message = f"On the CPU, Inductor needs a C++ compiler, and {what}."
    missing = error("cxx-missing", message, hints.install_from_system("c++"))
    return watching(cxx) + lost(missing, "inductor-cpu")
