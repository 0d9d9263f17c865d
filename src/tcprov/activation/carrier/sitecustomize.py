"""The shim that brings tcprov's patches and guard to a program started with its variables.

Any Python may find this file on PYTHONPATH, so it keeps to syntax that even Python 2 reads.
"""

import os
import sys

folder = os.path.dirname(os.path.abspath(__file__))
switch = os.environ.get("TCPROV_DISABLE", "").strip().lower()
# tcprov's own probes run with TCPROV_DISABLE set, but still need the patch for another target.
is_on = switch in ("", "0", "false", "no", "off", "n") or "TCPROV_PROBE_CHANNEL" in os.environ
if is_on and sys.hexversion >= 0x03080000 and "_tcprov_carried" not in sys.modules:
    try:
        # The package is loaded under a private name, since this interpreter may have another
        # tcprov, or none.
        package = sys.modules["_tcprov_carried"] = type(sys)("_tcprov_carried")
        package.__path__ = [os.path.dirname(os.path.dirname(folder))]
        __import__("_tcprov_carried.activation.shim").activation.shim.start()
    except Exception:
        pass  # tcprov is damaged; the program goes on without it

# Run the sitecustomize that this one hides.
this_module = sys.modules.pop("sitecustomize")
places = [n for n, entry in enumerate(sys.path) if os.path.abspath(entry) == folder]
for place in reversed(places):
    del sys.path[place]
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":  # Python 2 gives no name
        raise
finally:
    sys.modules.setdefault("sitecustomize", this_module)
    if places:
        sys.path.insert(places[0], folder)
