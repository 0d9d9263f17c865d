"""tcprov's start-up module. It loads the rest once the program imports a library that it watches.

Python runs this file before it runs a program, in one of three ways:

- As `_tcprov_hook`, which is the hook. `tcprov hook remove` deletes that copy.
- Through tcprov.pth, which the wheel installs, if a parent process has set tcprov's variables.
- Through `carrier/sitecustomize.py` on PYTHONPATH, where neither of those runs.

The file runs outside its package, so it imports nothing from there, and it runs on Python 3.8.
"""

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WATCHED = ("torch", "triton", "flashinfer", "vllm", "deep_gemm", "deepspeed", "tilelang")
# `shim.py` acts on these variables. The wheel's tcprov.pth lists them too.
SHIM_VARIABLES = (
    *("TCPROV_GUARD", "TCPROV_TARGETS", "TCPROV_SPLIT_PACKED_ADDS", "TCPROV_PTXAS_TAG"),
    *("TCPROV_PATCHES", "TCPROV_BYTECODE"),
)
VERIFY_VARIABLE = "TCPROV_VERIFY"
# tcprov is loaded under these names, since the interpreter may have another release of it, or none.
_FOR_VARIABLES, _FOR_HOOK = "_tcprov_carried", "_tcprov_hooked"

hook_package: "str | None" = None  # in the hook, the folder of the tcprov that it loads


def is_switched_on(value: "str | None") -> bool:
    """Return whether a variable's text means "on". A Docker env file keeps the quotes around it."""
    return (value or "").strip().strip("\"'").strip().lower() in ("1", "true", "yes", "on", "y")


class Finder:
    """Loads tcprov just before the first watched library is imported.

    `package` is tcprov's folder, `modules` are those that its variables ask for, and `config` is
    the hook's, if the hook is on.
    """

    def __init__(self, package: str, modules: "list[str]", config: "dict[str, Any] | None") -> None:
        self.package, self.modules, self.config = package, modules, config
        needs_triton_first = "triton-first" in os.environ.get("TCPROV_PATCHES", "")
        self.watched = (*WATCHED, "tensorflow") if needs_triton_first else WATCHED
        self.is_loaded = False
        self.lock = _thread.RLock()

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        # Python holds its global import lock during this call. An import or a wait in here could
        # deadlock with another thread, so tcprov is loaded later, when the module is created.
        if not self.is_loaded and name.partition(".")[0] in self.watched:
            spec = self._ask_later_finders(name, path, target)
            if spec and hasattr(spec.loader, "create_module"):
                self._load_before(spec)
            return spec
        if name.startswith((_FOR_VARIABLES + ".", _FOR_HOOK + ".")):
            spec = self._ask_later_finders(name, path, target)
            if spec and not _was_imported_here(sys.modules[name.partition(".")[0]].__path__[0]):
                # pip would not remove this Python's bytecode, and the folder that it then leaves
                # behind could still be imported.
                spec.loader.set_data = lambda *_, **__: None
            return spec
        return None

    def _ask_later_finders(self, name: str, path: "Any", target: "Any") -> "Any":
        finders: list[Any] = sys.meta_path[:]
        later = finders[finders.index(self) + 1 :] if self in finders else []
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        return next((spec for spec in specs if spec is not None), None)

    def _load_before(self, library: "Any") -> None:
        loader, create = library.loader, library.loader.create_module

        def create_module(spec: "Any") -> "Any":
            if spec.name != library.name:
                return create(spec)  # one loader may serve many modules
            loader.create_module = create
            self._load_once()
            # tcprov has added its own finders by now, and they have not seen this import yet.
            again = _import("importlib.util").find_spec(spec.name) or library
            module = again.loader.create_module(spec)
            loader.exec_module = again.loader.exec_module
            return module

        loader.create_module = create_module

    def _load_once(self) -> None:
        with self.lock:
            if not self.is_loaded:
                try:
                    self.load()
                except Exception:
                    pass  # tcprov is gone or damaged, which `tcprov hook status` reports
                self.is_loaded = True

    def load(self) -> None:
        if self.modules and _FOR_VARIABLES not in sys.modules:
            _add_package(_FOR_VARIABLES, self.package)
            for module in self.modules:
                _import(f"{_FOR_VARIABLES}.{module}").start()
        if self.config and self.config["is_own"]:
            _import("tcprov.activation.triggers").arm(self.config)
        elif self.config:
            _add_package(_FOR_HOOK, self.config["package"])
            _import(f"{_FOR_HOOK}.activation.triggers").arm(self.config)


def _import(name: str) -> "Any":
    __import__(name)
    return sys.modules[name]


def _add_package(name: str, folder: str) -> None:
    """Make tcprov's folder importable under another name, without running its `__init__.py`."""
    package = type(sys)(name)
    package.__path__ = [folder]
    sys.modules[name] = package


def _was_imported_here(package: str) -> bool:
    """Return whether this version of Python has tcprov installed, judging by its bytecode."""
    bytecode = f"{package}/__pycache__/__init__.{sys.implementation.cache_tag}.pyc"
    return not sys.flags.optimize and os.path.exists(bytecode)


def _is_disabled() -> bool:
    return is_switched_on(os.environ.get("TCPROV_DISABLE"))


def _modules_for_variables() -> "list[str]":
    # tcprov's own probes run with TCPROV_DISABLE set, but still need the patch for another target.
    # Their kernels are not the program's, so `verify` leaves them out.
    is_probe = "TCPROV_PROBE_CHANNEL" in os.environ
    modules = []
    if VERIFY_VARIABLE in os.environ and not is_probe:
        modules.append("verify.in_program")
    is_on = "TCPROV_TARGETS" in os.environ if is_probe else not _is_disabled()
    if is_on and any(name in os.environ for name in SHIM_VARIABLES):
        modules.append("activation.shim")
    return modules


def start(package: str, config: "dict[str, Any] | None" = None) -> None:
    """Watch the program's imports, if tcprov's variables are set or a hook's `config` is given."""
    modules = _modules_for_variables()
    if modules or config:
        sys.meta_path.insert(0, Finder(package, modules, config))
    is_declined = is_switched_on(os.environ.get("TCPROV_NO_BYTECODE"))
    if "activation.shim" in modules and "TCPROV_BYTECODE" in os.environ and not is_declined:
        _keep_bytecode(package)


def _keep_bytecode(package: str) -> None:
    """Use the kept bytecode from the start, since programs import much before they import torch."""
    path, names = f"{package}/activation/bytecode.py", {"__name__": "_tcprov_bytecode"}
    try:
        with open(path, "rb") as file:
            exec(compile(file.read(), path, "exec"), names)
        names["install"](os.environ["TCPROV_BYTECODE"])  # type: ignore[operator]
    except Exception:
        pass  # tcprov is gone or damaged; the program goes on without it


def start_hook(config: "dict[str, Any]") -> None:
    """Start the hook. The last line of an installed hook calls this."""
    global hook_package
    hook_package = config["package"]
    start(config["package"], None if _is_disabled() else config)


def hook_started() -> None:
    """Do nothing. The hook's .start file must name a function, but the import did the work."""


start_hook({'format': 1, 'is_own': False, 'python': '/srv/tool/bin/python', 'package': '/srv/tool/lib/python3.11/site-packages/tcprov', 'options': {'arch': '90', 'driver_cuda': '13.0', 'offline': 'True'}})
