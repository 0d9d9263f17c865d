"""Keep graphs that were compiled with tcprov's repairs apart in torch's and vLLM's caches.

Their keys hold neither ptxas nor Triton's own key. `cache_key_tag` cannot serve for this: it
belongs to the user, who may set it at any time, and neither Dynamo nor vLLM reads it.
"""

from __future__ import annotations

import hashlib
import os
from typing import Any

from .. import PTXAS_TAG_VARIABLE
from ..patching import wrap_once
from . import cpu_keys, triton_backend


def extend_inductors_key(codecache: Any) -> None:
    """Add the repairs to `get_system`, which the graph cache and the autograd cache both hash."""
    if hasattr(getattr(codecache, "CacheBase", None), "get_system"):  # torch 2.0 caches no graph
        wrap_once(codecache.CacheBase, "get_system", _factors_with_repairs)


def extend_vllms_key(envs: Any) -> None:
    """Add the repairs to vLLM's own key, which leaves `get_system` out when it compiles ahead."""
    if hasattr(envs, "compile_factors"):
        wrap_once(envs, "compile_factors", _factors_with_repairs_and_cpu)


def extend_dynamos_key(package: Any) -> None:
    """Add the repairs to the key of TORCH_CACHING_PRECOMPILE, whose hits skip Inductor."""
    if hasattr(package.CompilePackage, "source_id_from_fn"):
        wrap_once(package.CompilePackage, "source_id_from_fn", _source_id_with_repairs)


def _repairs() -> str:
    tags = [os.environ.get(PTXAS_TAG_VARIABLE), triton_backend.tag_of_new_graphs()]
    return " ".join(filter(None, tags))


def _factors_with_repairs(original: Any) -> Any:
    factors = original()  # Inductor initialises CUDA in here, after which the GPUs are certain
    repairs = _repairs()
    return {**factors, "tcprov": repairs} if repairs else factors


def _factors_with_repairs_and_cpu(original: Any) -> Any:
    """Add the CPU too, since vLLM loads a graph by this key alone, whether it holds C++ or not.

    Its default folder lies in the home folder, which the nodes of a cluster share.
    """
    return {**_factors_with_repairs(original), "tcprov_cpu": cpu_keys.instruction_set()}


def _source_id_with_repairs(original: Any, *arguments: Any, **named: Any) -> Any:
    source_id = original(*arguments, **named)
    repairs = " ".join(filter(None, [_repairs(), cpu_keys.tag()]))
    return hashlib.sha256(f"{source_id} {repairs}".encode()).hexdigest() if repairs else source_id
