"""The carrier brings the guard, and another target, to a program with tcprov's variables."""

from __future__ import annotations

import os
import sys

from . import ORDERS_FORMAT, ORDERS_VARIABLE, TARGETS_VARIABLE, InForce, imports, watch_for_triton

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import Orders


def start() -> None:
    if TARGETS_VARIABLE in os.environ:
        watch_for_triton()
    if ORDERS_VARIABLE in os.environ:
        imports.watch()
        imports.after("torch", _guard)


def read_orders() -> Orders | None:
    import json

    try:
        orders: Orders = json.loads(os.environ[ORDERS_VARIABLE])
        return orders if orders["format"] == ORDERS_FORMAT else None
    except (ValueError, TypeError, LookupError):
        return None


def _guard(torch: Any) -> None:
    from . import guard, service

    orders = read_orders()
    if not orders or not orders["torch"] or guard.is_installed(torch):
        return
    if getattr(sys.modules.get("tcprov.activation"), "has_run", False):
        return
    parent = os.path.dirname(os.path.dirname(getattr(torch, "__file__", None) or "/"))
    if os.path.realpath(parent) != os.path.realpath(orders["torch"]):
        return  # the variables have travelled to another environment
    InForce.orders, InForce.ask = orders, service.asker(orders["python"])
    guard.install(torch)
