"""Make torch.compile and Triton work on this machine: call `activate()` before compiling."""

from ._version import __version__
from .api import activate, ensure
from .report import Finding, OptionError, PtxasUse, Report, ToolchainError

__all__ = [
    "Finding",
    "OptionError",
    "PtxasUse",
    "Report",
    "ToolchainError",
    "__version__",
    "activate",
    "ensure",
]
