"""Wrap a function of torch, Triton or vLLM in place."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable


def wrap_once(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Make `owner.name(...)` call `replacement(original, ...)`, unless it does so already.

    A process may hold several copies of this package. The first copy's wrapper serves them all,
    so a replacement must keep no state in its own module.
    """
    attribute = inspect.getattr_static(owner, name)
    original = getattr(attribute, "__func__", attribute)
    mark = f"tcprov_{replacement.__name__}"
    if hasattr(original, mark):
        return

    @functools.wraps(original)
    def wrapper(*arguments: Any, **named: Any) -> Any:
        return replacement(original, *arguments, **named)

    setattr(wrapper, mark, True)
    for method in ("cache_clear", "cache_info"):  # callers of a memoised function expect these
        if hasattr(original, method):
            setattr(wrapper, method, getattr(original, method))
    is_plain = not isinstance(attribute, (staticmethod, classmethod))
    setattr(owner, name, wrapper if is_plain else type(attribute)(wrapper))
