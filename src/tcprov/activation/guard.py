"""Where the guard stands: on the ways from Dynamo into Inductor. `attempts` has its rules.

It runs while a graph is compiled, and adds nothing to the calls of what comes out.
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any, Callable

from . import InForce, imports

_ORIGINAL = "tcprov_original"  # by this name, any copy of the guard can take over from another
_AOT_NEEDS_TOOLKIT = (
    "On a GPU, AOTInductor needs a CUDA toolkit, and found no whole one.\n"
    "hint: call tcprov.activate(nvcc=True), or start with `tcprov run --nvcc -- ...`."
)

_before_compiling: Callable[[dict[str, str]], None] | None = None
_this_thread = threading.local()


def is_installed(torch: Any) -> bool:
    return hasattr(getattr(torch, "_TorchCompileInductorWrapper", object).__call__, _ORIGINAL)


def _is_in_charge() -> bool:
    call = sys.modules["torch"]._TorchCompileInductorWrapper.__call__
    return getattr(call, "tcprov_owner", None) == __name__


def install(torch: Any, before_compiling: Callable[[dict[str, str]], None] | None = None) -> None:
    global _before_compiling
    _before_compiling = before_compiling or _before_compiling
    wrapper = getattr(torch, "_TorchCompileInductorWrapper", None)
    if wrapper is None:
        return
    orders = InForce.orders
    faults = orders["faults"] if orders and orders["backend"] != "none" else []
    if any(fault["ability"] == "dynamo" for fault in faults):
        from .fallback import skip_compile

        skip_compile()
    if _is_in_charge():
        return
    wrapper.__call__ = _wrapped(wrapper.__call__, _call_wrapper)
    imports.watch()
    imports.after("torch._dynamo.backends.inductor", _guard_registered_backend)
    imports.after("torch._dynamo.backends.common", _guard_backward_graphs)
    imports.after("torch._inductor.compile_fx", _prepare_inductor)


def _wrapped(function: Any, replacement: Callable[..., Any]) -> Any:
    """`replacement` gets torch's own function, and then the arguments."""
    original = getattr(function, _ORIGINAL, function)

    @functools.wraps(original)
    def guarded(*arguments: Any, **named: Any) -> Any:
        return replacement(original, *arguments, **named)

    vars(guarded).update({_ORIGINAL: original, "tcprov_owner": __name__})
    return guarded


def _guard_registered_backend(module: Any) -> None:
    registry = sys.modules["torch._dynamo.backends.registry"]
    table = getattr(registry, "_COMPILER_FNS", None) or registry._BACKENDS
    if _is_in_charge():
        module.inductor = table["inductor"] = _wrapped(table["inductor"], _call_backend)


def _guard_backward_graphs(module: Any) -> None:
    if _is_in_charge():
        module.aot_module_simplified = _wrapped(module.aot_module_simplified, _call_aot_autograd)


def _prepare_inductor(module: Any) -> None:
    from .refresh import stop_precompiling_if_asked

    stop_precompiling_if_asked()
    if _is_in_charge() and hasattr(module, "compile_fx_aot"):
        module.compile_fx_aot = _wrapped(module.compile_fx_aot, _call_aot_inductor)


def _call_wrapper(original: Any, wrapper: Any, /, *arguments: Any, **named: Any) -> Any:
    patches = {**wrapper.config, **(named.get("config_patches") or {})}
    return _compile(functools.partial(original, wrapper), patches, arguments, named)


def _call_backend(original: Any, /, *arguments: Any, **named: Any) -> Any:
    return _compile(original, named.get("config_patches") or {}, arguments, named)


def _call_aot_inductor(original: Any, /, *arguments: Any, **named: Any) -> Any:
    """It always needs the C++ compiler, and is never diverted."""
    from . import blame, messages, recheck

    patches = named.get("config_patches") or {}
    _prepare(patches)
    recheck.fetch_cpp_compiler(patches)
    try:
        return original(*arguments, **named)
    except Exception as error:
        if blame.lacks_toolkit(error):
            messages.warn(_AOT_NEEDS_TOOLKIT)
        raise


def _prepare(patches: dict[str, Any]) -> None:
    from . import recheck

    if _before_compiling:
        _before_compiling(recheck.inductors_variables(patches))
    recheck.before_compiling(patches)


def _compile(
    inductor: Any, patches: dict[str, Any], arguments: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    if len(arguments) != 2 or not hasattr(arguments[0], "graph"):
        return inductor(*arguments, **named)  # not as Dynamo calls it
    _prepare(patches)
    if not InForce.orders:
        return inductor(*arguments, **named)
    from .attempts import compile_forward

    def attempt(graph: Any) -> Any:
        outer, _this_thread.patches = getattr(_this_thread, "patches", None), patches
        try:
            return inductor(graph, arguments[1], **named)
        finally:
            _this_thread.patches = outer

    return compile_forward(attempt, arguments[0], arguments[1], patches)


def _call_aot_autograd(original: Any, /, *arguments: Any, **named: Any) -> Any:
    """A backward graph is compiled later, by a function that is handed over here."""
    patches, compiler = getattr(_this_thread, "patches", None), named.get("bw_compiler")
    if patches is not None and compiler:
        from .attempts import compile_backward

        def guarded(function: Any) -> Any:
            @functools.wraps(function)
            def compile_graph(graph: Any, inputs: Any) -> Any:
                if getattr(_this_thread, "patches", None) is not None:
                    return function(graph, inputs)  # with its forward graph, which is guarded
                return compile_backward(lambda g: function(g, inputs), graph, inputs, patches)

            return compile_graph

        if hasattr(compiler, "compiler_fn"):  # from 2.6, torch's cache needs the object around it
            compiler.compiler_fn = guarded(compiler.compiler_fn)
        else:
            named["bw_compiler"] = guarded(compiler)
    return original(*arguments, **named)
