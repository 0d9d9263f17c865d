"""What the sitecustomize shim does: apply the patches and the guard that the variables name."""

from __future__ import annotations

import os
import sys

from . import (
    ORDERS_FORMAT,
    ORDERS_VARIABLE,
    SPLIT_VARIABLE,
    InForce,
    imports,
    is_switched_on,
    patch_on_import,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import Orders


def start() -> None:
    variables = set(os.environ)
    if is_switched_on(os.environ.get("TCPROV_NO_WORKAROUNDS")):
        variables.discard(SPLIT_VARIABLE)  # the user has turned it off since it was exported
    patch_on_import(variables)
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
