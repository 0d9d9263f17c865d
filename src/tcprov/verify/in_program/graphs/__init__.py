"""The check of graphs. It compares each graph that Dynamo hands to Inductor with eager.

`hooks.py` wraps the compiled function, and `check.py` holds the steps of one check.
"""

from __future__ import annotations

import sys
from typing import Any

from ....activation.patching import wrap_once
from ..records import CannotHook

_OLDEST_TORCH = "2.5"


def hook_inductor(compile_fx: Any) -> None:
    release = sys.modules["torch"].__version__
    if release < _OLDEST_TORCH:  # torch compares these as versions
        raise CannotHook(
            f"The graphs of torch {release} cannot be checked, since `tcprov verify` needs torch "
            f"{_OLDEST_TORCH} or later for that.\nhint: pass `--only kernels`."
        )
    from .hooks import compile_and_wrap  # it imports modules that an older torch lacks

    wrap_once(compile_fx, "compile_fx", compile_and_wrap)
