"""Describe where an interpreter looks for start-up files. Another Python runs this as a script."""

from __future__ import annotations

import importlib.util
import json
import os
import site
import sys
import sysconfig
from typing import Any


def describe() -> dict[str, Any]:
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    tcprov = importlib.util.find_spec("tcprov")
    return {
        "sites": [sysconfig.get_path("purelib"), *user_site],
        "prefix": sys.prefix,
        "is_virtual": sys.prefix != sys.base_prefix or os.path.isdir(f"{sys.prefix}/conda-meta"),
        "package": os.path.dirname(tcprov.origin) if tcprov and tcprov.origin else None,
    }


if __name__ == "__main__":
    print(json.dumps(describe()))
