"""What the carrier does: guard the compiles of a program that got its orders in a variable."""

from __future__ import annotations

import os
import sys

from . import ORDERS_FORMAT, ORDERS_VARIABLE, InForce, imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import Orders


def start() -> None:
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
