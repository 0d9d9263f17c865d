"""The part of `tcprov verify` that runs in the user's program.

That interpreter may lack tcprov and may be as old as Python 3.8, so this package uses only relative
imports, and needs nothing else from tcprov but `activation`.
"""

from __future__ import annotations

from ...activation import imports

# Each module that launches kernels, with the function in hooks.py that patches it.
_HOOKS = {
    "triton": "hook_triton",
    "torch._inductor.runtime.triton_heuristics": "hook_static_launcher",
    "torch._inductor.triton_bundler": "hook_graph_cache",
    "torch._dynamo.trace_rules": "hide_from_dynamo",
}


def start() -> None:
    """Patch Triton and Inductor when the program imports them."""
    imports.watch()
    for module, hook in _HOOKS.items():
        _hook_after(module, hook)


def _hook_after(module: str, hook: str) -> None:
    def install(imported: object) -> None:
        from . import hooks, records

        try:
            getattr(hooks, hook)(imported)
        except hooks.CannotHook as error:
            records.write_problem(str(error))
        except Exception as error:
            records.write_problem(
                f"tcprov cannot see the kernels that this release of {module.partition('.')[0]} "
                f"launches ({type(error).__name__}: {error})."
            )

    imports.after(module, install)
