"""Give a piece of advice once, and not at every start of a program."""

from __future__ import annotations

import os
from contextlib import suppress

from tcprov import log, system
from tcprov.model import Request

from . import location, plans


def announce_once(message: str, request: Request) -> None:
    """Show the message, unless this cache records that it has been shown."""
    # With no record, the message is only repeated. platformdirs may be off the program's path.
    with suppress(OSError, ImportError):
        for root in list(location.cache_roots(request))[-1:]:
            folder = os.path.join(root, "locks")
            system.make_folder(folder)
            try:
                open(os.path.join(folder, f"{plans.name_of(ascii(message))}.said"), "x").close()
            except FileExistsError:
                return
    log.announce(message)
