"""The part of `tcprov verify` that runs in the user's program.

That interpreter may lack tcprov and may be as old as Python 3.8, so this package uses only relative
imports, and needs nothing else from tcprov but `activation`.
"""

from __future__ import annotations

import importlib
from typing import Any

from ...activation import imports
from . import records, skipping, unseen

# Each module of Triton or torch that is patched, with the module and function here that do it.
_KERNEL_HOOKS = (
    ("triton", "kernels.hooks", "hook_triton"),
    ("torch._inductor.runtime.triton_heuristics", "kernels.hooks", "hook_static_launcher"),
    ("torch._inductor.triton_bundler", "kernels.hooks", "hook_graph_cache"),
)
_GRAPH_HOOKS = (("torch._inductor.compile_fx", "graphs", "hook_inductor"),)
_COMMON_HOOKS = (
    ("torch._inductor.compile_fx", "unseen", "note_compiles"),
    ("torch._inductor.codecache", "unseen", "watch_saved_graphs"),
    ("torch.export.pt2_archive._package", "unseen", "watch_packages"),
    ("torch._inductor.package.package", "unseen", "watch_packages"),  # before torch 2.8
    ("torch._export", "unseen", "watch_libraries"),
)


def start() -> None:
    """Patch Triton and Inductor when the program imports them."""
    checks = records.settings().checks
    unseen.mark_this_process()
    imports.watch()
    imports.after("torch._dynamo.trace_rules", _hide_from_dynamo)
    kernel_hooks = _KERNEL_HOOKS if "kernels" in checks else ()
    graph_hooks = _GRAPH_HOOKS if "graphs" in checks else ()
    for hook in (*_COMMON_HOOKS, *kernel_hooks, *graph_hooks):
        _hook_after(*hook)


def _hook_after(patched: str, module: str, function: str) -> None:
    def install(imported: object) -> None:
        try:
            getattr(importlib.import_module(f".{module}", __package__), function)(imported)
        except records.CannotHook as error:
            records.write_problem(str(error))
        except Exception as error:
            records.write_problem(
                f"tcprov cannot see what this release of {patched.partition('.')[0]} compiles "
                f"({skipping.described(error)}).\nhint: upgrade tcprov, or report this."
            )

    imports.after(patched, install)


def _hide_from_dynamo(trace_rules: Any) -> None:
    """Keep Dynamo from compiling the hooks, which can run below a compiled function."""
    for package in (__package__, imports.__package__):
        trace_rules.add(package)
