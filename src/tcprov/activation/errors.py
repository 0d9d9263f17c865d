"""Errors that must reach the program, although the guard and the hook swallow their own."""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

# It is an attribute, not a class, because a process may hold several copies of this package.
_MARK = "tcprov_is_for_program"


def mark_for_program(error: Exception) -> None:
    vars(error)[_MARK] = True


def is_for_program(error: Exception) -> bool:
    return _MARK in vars(error)


def comes_from_system(error: OSError) -> bool:
    """Tell a failed system call from an OSError, such as TimeoutError, of a signal handler's."""
    return error.errno is not None


def toolchain_error(message: str, report: dict[str, Any]) -> Exception:
    """Return a tcprov.ToolchainError, or a lookalike where the program cannot import tcprov."""
    attributes: dict[str, Any] = {_MARK: True}
    try:
        public = importlib.import_module("tcprov.report")
        bases: tuple[type, ...] = (public.ToolchainError,)
        attributes["report"] = public.Report.from_dict(report)
    except ImportError:
        bases = (RuntimeError,)
        attributes["report"] = types.SimpleNamespace(**report)

    # Dynamo wraps a backend's error in BackendCompilerFailed, which `except ToolchainError` would
    # miss. From torch 2.7 it lets that class itself pass, so the error is made both.
    dynamo = sys.modules.get("torch._dynamo.exc")
    if dynamo and hasattr(dynamo, "ShortenTraceback"):
        bases += (dynamo.BackendCompilerFailed,)
        attributes.update(first_useful_frame=None, backend_name="inductor", inner_exception=None)

    kind: Any = type("ToolchainError", bases, {"__module__": "tcprov"})
    error: Exception = kind.__new__(kind, message)
    vars(error).update(attributes)
    return error
