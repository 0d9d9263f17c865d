"""Make Triton build a kernel again if its files on a `--kernel-cache` volume are damaged.

Triton and Inductor load whatever exists there, so every later container would fail in the same way.
"""

from __future__ import annotations

import os
from typing import Any

from .. import VOLUME_MARK
from ..damage import set_aside_if_damaged
from ..patching import wrap_once


def check_entries(cache: Any) -> None:
    """Check each entry when Triton looks it up. `cache` is `triton.runtime.cache`."""
    wrap_once(cache.FileCacheManager, "__init__", _open_whole_entry)


def check_bundles(bundler: Any) -> None:
    """Check the entries that a cached graph of Inductor's loads without asking Triton."""
    wrap_once(bundler.TritonBundler, "read_and_emit", _emit_over_damaged_entries)


def _open_whole_entry(original: Any, manager: Any, /, *arguments: Any, **named: Any) -> None:
    original(manager, *arguments, **named)
    entry = str(manager.cache_dir)
    if VOLUME_MARK in entry and set_aside_if_damaged(entry):
        os.makedirs(entry, exist_ok=True)


def _emit_over_damaged_entries(original: Any, bundle: Any) -> Any:
    folder = os.environ.get("TRITON_CACHE_DIR", "")
    if VOLUME_MARK in folder:
        for kernel in getattr(bundle, "kernel_artifacts", bundle):  # a plain list before torch 2.8
            set_aside_if_damaged(os.path.join(folder, kernel.kernel_hash))
    return original(bundle)
