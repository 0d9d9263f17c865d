"""Run tcprov's start-up module for tcprov.pth and tcprov.start, without importing tcprov itself."""

import sys


def start() -> None:
    from importlib.machinery import PathFinder, SourceFileLoader

    tcprov = PathFinder.find_spec("tcprov")
    try:
        [package] = tcprov.submodule_search_locations  # type: ignore[union-attr,misc]
        startup = type(sys)(__name__)
        SourceFileLoader(__name__, f"{package}/activation/startup.py").exec_module(startup)
        startup.start(package)
    except Exception:
        pass  # tcprov is damaged; the program goes on without it


def start_if_asked() -> None:
    """Do what the line in tcprov.pth does. From Python 3.15, tcprov.start calls this instead."""
    import os

    is_starting = getattr(sys.modules["site"].__spec__, "_initializing", False)
    vars(sys).setdefault("tcprov_start_up", is_starting)
    if any(name.startswith("TCPROV_") for name in os.environ):
        start()
