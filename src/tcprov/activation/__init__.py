"""The only code that changes the caller's process.

It imports nothing else from tcprov and runs on Python 3.8, so that the hook can load it into an
interpreter where tcprov is not installed.
"""

from __future__ import annotations

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_lock = _thread.RLock()
has_run = False


def lock() -> _thread.RLock:
    return _lock


def _renew_lock() -> None:
    """Another thread may have held it at the fork, and that thread does not exist in the child."""
    global _lock
    _lock = _thread.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def apply(report: dict[str, Any], fallback: str, inductor_only: bool = False) -> None:
    """With `inductor_only`, a compile may be under way, and other backends are left alone."""
    global has_run
    has_run = True
    changed = set()
    for name, value in report["env"].items():
        is_withheld = inductor_only and name == "TORCHDYNAMO_DISABLE"
        if os.environ.get(name) != value and not is_withheld:
            changed.add(name)
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
    changed.discard("TCPROV_MANAGED")
    is_in_use = "torch" in sys.modules or "triton" in sys.modules
    if changed and (is_in_use or changed & {"LD_LIBRARY_PATH", "TMPDIR"}):
        from .refresh import after_change

        after_change(changed, is_compiling=inductor_only)
    backend = report["backend"] if report["status"] == "fallback" else None
    if fallback != "none" and (backend or f"{__name__}.fallback" in sys.modules):
        from .fallback import force, skip_compile

        force(backend, inductor_only)
        if backend and any(finding["code"] == "python-too-new" for finding in report["findings"]):
            skip_compile()
