"""The `tcprov` logger. Warm calls import this only when they have something to say."""

from .activation.messages import announce, logger, to_stderr, warn

__all__ = ["announce", "logger", "to_stderr", "warn"]
