"""Keep the CPU code of different CPUs apart, in a cache of Inductor's that nodes may share.

Inductor writes C++ for this CPU's vector width, and builds it with -march=native, but has neither
in its keys. On another CPU, a cached graph gives wrong values and a cached build may crash.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import os
import platform
import re
import sys
from contextlib import suppress
from typing import Any, Iterator

from ..damage import is_cut_short
from ..patching import wrap_once

# Each compiled graph is marked with its CPU. The mark is a plain string, so that it can be found in
# the pickled graph, and so that the graph also loads where tcprov is not installed.
_MARK = "tcprov-cpu-{}"
# Inductor names a kernel of C++ source in the code of a graph by these words.
_CPP_KERNELS = (b"async_compile.cpp_pybinding", b"async_compile.cpp(", b"at::vec::")
_INDUCTORS_HASH = re.compile(r"c[a-z2-7]{51}")
_MAX_DAMAGED_BUILDS = 10
_LOCAL_FOLDERS = ("/tmp/", "/var/tmp/", "/dev/shm/")


def tag() -> str:
    """Return a name for this CPU's instruction set, or "" if no other node uses Inductor's cache.

    Only the default folder, in one of the system's temporary folders, is taken to be the node's
    own. Clusters often point TMPDIR at a scratch folder that all nodes share.
    """
    folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR", "")
    runtime = sys.modules.get("torch._inductor.runtime.runtime_utils")
    default = getattr(runtime, "default_cache_dir", str)()
    is_default = not folder or os.path.abspath(folder) == os.path.abspath(default)
    is_remote = os.environ.get("TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE") == "1"
    return "" if is_default and is_local(default) and not is_remote else instruction_set()


def is_local(folder: str) -> bool:
    """Return whether a temporary folder is taken to be the node's own. An unnamed one is."""
    return not folder or f"{folder}/".startswith(_LOCAL_FOLDERS) or sys.platform != "linux"


def instruction_set() -> str:
    """Return a short name for what this CPU offers, and for what torch is told to use of it."""
    torch = sys.modules.get("torch")
    checks = sorted(name for name in dir(getattr(torch, "cpu", None)) if "_supported" in name)
    offered = [name for name in checks if torch and getattr(torch.cpu, name)()]
    text = ascii((_features(), offered, os.environ.get("ATEN_CPU_CAPABILITY")))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@functools.lru_cache(maxsize=None)
def _features() -> list[str]:
    """Return the first core's features, which decide what -march=native may use."""
    with suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        for line in file:
            name, _, features = line.partition(":")
            if name.strip().lower() in ("flags", "features"):
                return [platform.machine(), *sorted(features.split())]
    return [platform.machine(), platform.processor()]


def extend_keys(codecache: Any) -> None:
    """Add the CPU to the keys of C++ builds and graphs. `codecache` is Inductor's module."""
    wrap_once(codecache, "write", _write_for_this_cpu)
    if hasattr(codecache, "FxGraphHashDetails"):
        wrap_once(codecache.FxGraphHashDetails, "__init__", _describe_with_cpu)
    if hasattr(codecache, "GuardedCache"):
        wrap_once(codecache.GuardedCache, "iterate_over_candidates", _candidates_for_this_cpu)


def mark_new_graphs(output_code: Any) -> None:
    wrap_once(output_code.CompiledFxGraph, "__init__", _create_and_mark_with_cpu)


def _write_for_this_cpu(original: Any, /, *arguments: Any, **named: Any) -> Any:
    """Write a source under a name that holds the CPU, and whose earlier build is not damaged.

    Inductor names a build after its source, and loads any that exists. One that was cut short would
    kill the program with SIGBUS.
    """
    call = inspect.signature(original).bind(*arguments, **named)
    given = dict(call.arguments)
    extension = given.get("extension", given.get("ext", ""))
    cpu = tag() if extension.endswith("cpp") else ""
    key = given.get("key")
    if not cpu or (key and not _INDUCTORS_HASH.fullmatch(key)):  # the user has named this file
        return original(*arguments, **named)
    for attempt in range(_MAX_DAMAGED_BUILDS):
        salt = f" tcprov {cpu} {attempt}"
        if key:
            call.arguments["key"] = original.__globals__["get_hash"](key, salt)
        else:
            call.arguments["extra"] = given.get("extra", "") + salt
        name, source = original(*call.args, **call.kwargs)
        stem = os.path.splitext(source)[0]
        if not is_cut_short(f"{stem}.so") and not is_cut_short(f"{stem}.o"):
            break
    return name, source


def _describe_with_cpu(
    original: Any, details: Any, graph: Any, inputs: Any, *arguments: Any, **named: Any
) -> None:
    original(details, graph, inputs, *arguments, **named)
    cpu = tag()
    if cpu and _may_compute_on_cpu(graph, inputs):
        details.tcprov_cpu = cpu  # Inductor hashes every attribute


def _may_compute_on_cpu(module: Any, inputs: Any) -> bool:
    """Return False for a graph whose tensors all lie elsewhere, so that CPUs can share it.

    Single numbers do not count: attention returns its seed in one, and they get no vector code.
    """
    torch = sys.modules["torch"]
    graphs = [m.graph for m in getattr(module, "modules", list)() if hasattr(m, "graph")]
    nodes = [node for graph in graphs for node in getattr(graph, "nodes", ())]
    values = [inputs, *(node.meta.get(name) for node in nodes for name in ("val", "example_value"))]
    leaves = torch.utils._pytree.tree_flatten(values)[0]
    devices = {t.device.type for t in leaves if isinstance(t, torch.Tensor) and t.dim()}
    return "cpu" in devices or not devices


def _create_and_mark_with_cpu(original: Any, graph: Any, /, *arguments: Any, **named: Any) -> None:
    original(graph, *arguments, **named)
    if tag():
        graph.tcprov_cpu = _MARK.format(tag())


def _candidates_for_this_cpu(original: Any, /, *arguments: Any, **named: Any) -> Iterator[Any]:
    """Pass over a cached graph that holds C++ for another CPU, although its key did not show that.

    The autograd cache makes its key before operations are expanded, and one may hide CPU work.
    """
    cpu = tag()
    for candidate in original(*arguments, **named):
        pickled = candidate[1]
        has_cpp = cpu and any(words in pickled for words in _CPP_KERNELS)
        if not has_cpp or _MARK.format(cpu).encode() in pickled:
            yield candidate
