"""Notice compiled code that the program runs and that `verify` cannot check."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from typing import Any

from ...activation.patching import wrap_once
from . import records

_AOT_INDUCTOR = (
    "The program loads an AOTInductor model, whose graph and kernels verify cannot see.\n"
    "hint: run the same model through torch.compile under verify."
)
_SAVED_GRAPH = (
    "The program loads a graph that was compiled and saved earlier, which verify cannot check.\n"
    "hint: make the program compile it again. Unset TORCH_CACHING_PRECOMPILE, set "
    "VLLM_DISABLE_COMPILE_CACHE=1, or call torch.compile in place of loading the file."
)

_this_thread = threading.local()


def mark_this_process() -> None:
    """Show `verify/processes.py` that this process is checked. A forked child inherits the mark."""
    path = os.path.join(records.settings().folder, records.RECORDS_FOLDER, records.WATCHED_MARK)
    with suppress(OSError):
        os.open(path, os.O_RDONLY)  # it stays open for as long as the process lives


def note_compiles(compile_fx: Any) -> None:
    """Patch the two functions in which Inductor compiles a graph, or finds it in a cache."""
    wrap_once(compile_fx, "compile_fx", _compile_and_note)
    if hasattr(compile_fx, "_compile_fx_inner"):  # a backward graph comes this way
        wrap_once(compile_fx, "_compile_fx_inner", _compile_and_note)
    if "kernels" in records.settings().checks:
        wrap_once(compile_fx, "compile_fx", _compile_cpp_wrapper_afresh)


def _compile_and_note(original: Any, /, *arguments: Any, **named: Any) -> Any:
    outer, _this_thread.is_compiling = getattr(_this_thread, "is_compiling", False), True
    try:
        return original(*arguments, **named)
    finally:
        _this_thread.is_compiling = outer


def _compile_cpp_wrapper_afresh(original: Any, /, *arguments: Any, **named: Any) -> Any:
    """Bypass the cache for a C++ wrapper, whose kernels Python launches only as they are tuned."""
    config = sys.modules["torch._inductor.config"]
    patches = named.get("config_patches") or {}
    if patches.get("cpp_wrapper", config.cpp_wrapper) and len(arguments) == 2:
        uncached = {"fx_graph_cache": False, "fx_graph_remote_cache": False}
        if getattr(config, "fx_graph_cache", False):
            named["config_patches"] = {**patches, **uncached}
    return original(*arguments, **named)


def watch_saved_graphs(codecache: Any) -> None:
    if hasattr(getattr(codecache, "FxGraphCache", None), "cache_hit_post_compile"):
        wrap_once(codecache.FxGraphCache, "cache_hit_post_compile", _load_graph_and_report)


def _load_graph_and_report(original: Any, graph: Any, /, *arguments: Any, **named: Any) -> Any:
    """Report a graph that is loaded by name. Its saved cubins may differ from those of today."""
    is_wanted = "graphs" in records.settings().checks or "cuda" in graph.device_types
    if is_wanted and not getattr(_this_thread, "is_compiling", False):
        records.write_problem(_SAVED_GRAPH)
    return original(graph, *arguments, **named)


def watch_packages(package: Any) -> None:
    if hasattr(package, "AOTICompiledModel"):
        wrap_once(package.AOTICompiledModel, "__init__", _load_model_and_report)


def watch_libraries(export: Any) -> None:
    if hasattr(export, "aot_load"):
        wrap_once(export, "aot_load", _load_model_and_report)


def _load_model_and_report(original: Any, /, *arguments: Any, **named: Any) -> Any:
    loaded = original(*arguments, **named)
    records.write_problem(_AOT_INDUCTOR)
    return loaded
