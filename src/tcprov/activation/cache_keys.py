"""Keep graphs that were compiled with tcprov's repairs apart in Inductor's and vLLM's caches.

Their keys hold neither ptxas nor Triton's own key. `cache_key_tag` cannot serve for this: it
belongs to the user, who may set it at any time, and vLLM does not read it.
"""

from __future__ import annotations

import os
from typing import Any

from . import PTXAS_TAG_VARIABLE, packed_adds
from .patching import wrap_once


def extend_inductors_key(codecache: Any) -> None:
    """Add the repairs to `get_system`, which the graph cache and the autograd cache both hash."""
    wrap_once(codecache.CacheBase, "get_system", _with_repairs)


def extend_vllms_key(envs: Any) -> None:
    """Add the repairs to vLLM's own key, which leaves `get_system` out when it compiles ahead."""
    if hasattr(envs, "compile_factors"):
        wrap_once(envs, "compile_factors", _with_repairs)


def _with_repairs(original: Any) -> Any:
    tags = [os.environ.get(PTXAS_TAG_VARIABLE), packed_adds.rewrite_in_force()]
    return {**original(), "tcprov": " ".join(filter(None, tags))} if any(tags) else original()
