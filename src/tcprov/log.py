"""The `tcprov` logger. Warm calls import this only when they have something to say."""

from __future__ import annotations

import logging
import sys

logger = logging.getLogger("tcprov")
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def announce(message: str) -> None:
    """Log progress. With logging not set up, print it, since Python would hide an INFO record."""
    if logger.hasHandlers():
        logger.info("%s", message)
    elif logger.isEnabledFor(logging.INFO) and sys.stderr:
        sys.stderr.write(f"tcprov: {message}\n")
