"""tcprov's hook; `tcprov hook remove` deletes it. It runs at every start, so it does little.

Nothing of tcprov is loaded until the program imports torch, Triton or a library that runs nvcc.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WATCHED = ("torch", "triton", "flashinfer", "vllm", "deep_gemm", "deepspeed", "tilelang")


class Finder:
    def __init__(self, config: "dict[str, Any]") -> None:
        self.config = config
        self.triggers: Any = None
        self.is_loaded = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name.partition(".")[0] not in WATCHED:
            return None
        try:
            if not self.is_loaded:
                self.is_loaded = True
                self.triggers = self.load()
            return self.triggers and self.triggers.find_spec(name, path, target)
        except Exception:
            return None  # tcprov is gone or damaged, which `tcprov hook status` reports

    def load(self) -> "Any":
        import importlib.util

        package = "tcprov.activation"
        if not self.config["is_own"]:
            package = "_tcprov_activation"
            path = os.path.join(self.config["package"], "activation", "__init__.py")
            spec: Any = importlib.util.spec_from_file_location(package, path)
            sys.modules[package] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[package])
        triggers = importlib.import_module(package + ".triggers")
        triggers.arm(self.config)
        return triggers


def start(config: "dict[str, Any]") -> None:
    switch = os.environ.get("TCPROV_DISABLE", "").strip().lower()
    if switch in ("", "0", "false", "no", "off", "n"):
        sys.meta_path.insert(0, Finder(config))


def started() -> None:
    """Do nothing. A .start file must name a function, but importing this module did the work."""


start({'format': 1, 'is_own': False, 'python': '/srv/tool/bin/python', 'package': '/srv/tool/lib/python3.11/site-packages/tcprov', 'options': {'arch': '90', 'driver_cuda': '13.0', 'offline': 'True'}})
