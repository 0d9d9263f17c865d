"""Run tcprov's start-up module from PYTHONPATH, for an environment with no start-up file.

Any Python may find this file, so it keeps to syntax that even Python 2 reads.
"""

import os
import sys

folder = os.path.dirname(os.path.abspath(__file__))
package = os.path.dirname(os.path.dirname(folder))
if sys.hexversion >= 0x03080000:
    try:
        path, startup = os.path.join(package, "activation", "startup.py"), {"__name__": __name__}
        with open(path, "rb") as file:
            exec(compile(file.read(), path, "exec"), startup)
        startup["start"](package)  # type: ignore[operator]
    except Exception:
        pass  # tcprov is damaged; the program goes on without it

# Python has just compiled this file. pip would not remove the bytecode of another Python than
# tcprov's own, and the folder that it then leaves behind could still be imported.
tag = getattr(getattr(sys, "implementation", None), "cache_tag", "")
if sys.flags.optimize or not os.path.exists(package + "/__pycache__/__init__." + tag + ".pyc"):
    try:
        os.remove(globals()["__spec__"].cached)
    except Exception:
        pass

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
