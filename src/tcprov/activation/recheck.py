"""The guard's questions to tcprov: whether its orders still hold, and why a compile failed."""

from __future__ import annotations

import importlib.util
import os
import time
from typing import Any

from . import InForce, apply, graphs, lock, messages, refresh, service, whereabouts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import Fault, Orders
    from .blame import Blame

_fruitless: set[str] = set()  # checks that repaired nothing, and need not be made again
_has_confirmed = False


def inductors_variables(patches: dict[str, Any]) -> dict[str, str]:
    """The settings with which a program has overridden a variable."""
    compilers = graphs.setting("cpp.cxx", patches)
    named = [compilers] if isinstance(compilers, str) else [c for c in compilers or () if c]
    is_default = not named or os.environ.get("CXX", "g++") in named
    return {} if is_default else {"CXX": str(named[-1])}


def _whereabouts(patches: dict[str, Any]) -> str:
    spec = importlib.util.find_spec("triton")
    origin = spec and spec.origin
    parent = os.path.dirname(os.path.dirname(origin)) if origin else None
    return whereabouts(parent, {**os.environ, **inductors_variables(patches)})


def _check(orders: Orders, patches: dict[str, Any], **details: Any) -> bool | None:
    """Ask, and apply the answer. Returns whether anything was repaired; None for no answer."""
    question: Any = service.question(inductors_variables(patches))
    question.update(details, fallback=orders["fallback"])
    was_missing = [path for path in orders["tools"] if not os.path.exists(path)]
    ask = InForce.ask
    try:
        answer = ask(question) if ask else None
    except Exception:
        messages.logger.debug("tcprov could not be asked", exc_info=True)
        return None
    if not ask or not answer or not answer["orders"]:
        return None
    report, new_orders = answer["report"], answer["orders"]
    if report["status"] == "unchecked":
        # It shows nothing against what is in force, though it may have repairs to add.
        if None in report["env"].values():
            return None
        doubtful = [fault for fault in new_orders["faults"] if fault.get("is_doubtful")]
        new_orders["faults"] = orders["faults"] + [f for f in doubtful if f not in orders["faults"]]
    told = {fault["message"] for fault in orders["faults"] if fault["is_told"]}
    for fault in new_orders["faults"]:
        fault["is_told"] = fault["message"] in told
    changed = apply(report["env"], new_orders, ask, in_compile=True)
    new_orders["where"] = _whereabouts(patches)
    changed -= refresh.NEED_NO_RECOMPILE
    if changed:
        repairs = [f["message"] for f in report["findings"] if f["severity"] == "fixed"]
        if repairs:
            messages.announce("\n".join(repairs))
    return bool(changed) or any(map(os.path.exists, was_missing))


def _once(purpose: str, patches: dict[str, Any], **details: Any) -> bool:
    orders = InForce.orders

    def situation() -> str:
        return ascii((purpose, sorted(os.environ.items()), inductors_variables(patches)))

    if not orders or situation() in _fruitless:
        return False
    if _check(orders, patches, **details):
        refresh.forget_attempts()
        return True
    _fruitless.add(situation())
    return False


def before_compiling(patches: dict[str, Any]) -> None:
    """Renew orders that were made elsewhere or long ago, and tools that have been deleted."""
    global _has_confirmed
    with lock():
        orders = InForce.orders
        if not orders:
            return
        # Only at the start: ranks that saw a failure expire at different graphs would part ways.
        is_old = not _has_confirmed and (orders["expires"] or float("inf")) < time.time()
        _has_confirmed = True
        has_moved = bool(orders["faults"]) and orders["where"] != _whereabouts(patches)
        # Triton passes over a ptxas that is missing, and would take the faulty one again.
        lacks_tools = not all(map(os.path.exists, orders["tools"]))
        if has_moved or lacks_tools or (is_old and orders["faults"]):
            _once("renewal", patches)


def finish_proof(patches: dict[str, Any]) -> bool:
    """Follow a quick proof with the full one. Returns whether that found anything."""
    with lock():
        if not InForce.orders or not InForce.orders.get("is_quick"):
            return False
        known = len(known_faults())
        return _once("proof", patches) or len(known_faults()) > known


def fetch_cpp_compiler(patches: dict[str, Any]) -> None:
    with lock():
        if any(fault["can_be_fetched"] for fault in known_faults()):
            _once("C++", patches, needs_cpp=True)


def known_faults() -> list[Fault]:
    return InForce.orders["faults"] if InForce.orders else []


def repairs(blame: Blame, devices: set[str], patches: dict[str, Any]) -> bool:
    """Check the toolchain after an error, unless a known fault explains it."""
    with lock():
        known = [fault for fault in known_faults() if blame.comes_from(fault, devices)]
        if known and not any(fault["can_be_fetched"] for fault in known):
            return False
        details = {"refresh": not known, "needs_cpp": blame.is_cpp, "suspects": blame.suspects}
        return _once(blame.kind, patches, **details)
