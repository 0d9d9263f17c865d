"""Send torch.compile to another backend, with no change to the calls.

Every torch since 2.0 reaches Inductor through one wrapper class, so replacing its call covers
functions decorated earlier, any `mode` and every thread. For eager, TORCHDYNAMO_DISABLE and the
compiler's stance also spare the tracing.
"""

from __future__ import annotations

import sys

from . import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

backend: str | None = None
_inductors_call: Any = None
_has_set_stance = False


def compile_graph(wrapper: Any, graph: Any, inputs: Any, **_: Any) -> Any:
    return sys.modules["torch._dynamo.backends.registry"].lookup_backend(backend)(graph, inputs)


def _replace_inductor(torch: Any) -> None:
    global _inductors_call
    wrapper = getattr(torch, "_TorchCompileInductorWrapper", None)
    if wrapper and backend and not _inductors_call:
        _inductors_call, wrapper.__call__ = wrapper.__call__, compile_graph
    elif wrapper and _inductors_call and not backend:
        wrapper.__call__, _inductors_call = _inductors_call, None


def skip_compile() -> None:
    """For a torch that refuses this Python: its torch.compile raises, whatever the backend."""

    def uncompiled(model: Any = None, **_: Any) -> Any:
        return uncompiled if model is None else model

    imports.watch()
    imports.after("torch", lambda torch: setattr(torch, "compile", uncompiled))


def force(wanted: str | None, inductor_only: bool) -> None:
    """None lifts an earlier fallback."""
    global backend, _has_set_stance
    if wanted == backend:
        return
    backend = wanted
    imports.watch()
    imports.after("torch", _replace_inductor)
    dynamo = sys.modules.get("torch._dynamo")
    if inductor_only or not dynamo:
        return
    dynamo.reset()
    set_stance = getattr(dynamo, "set_stance", None)
    if set_stance and (backend == "eager" or _has_set_stance):
        _has_set_stance = backend == "eager"
        set_stance("force_eager" if _has_set_stance else "default")
