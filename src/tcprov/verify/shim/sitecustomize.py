"""Load the kernel checks of `tcprov verify` into a Python process.

Any Python may find this file on PYTHONPATH, so it keeps to syntax that even Python 2 reads.
"""

import os
import sys

folder = os.path.dirname(os.path.abspath(__file__))
# The kernels of tcprov's own smoke test are not the program's.
is_wanted = "TCPROV_VERIFY" in os.environ and "TCPROV_PROBE_CHANNEL" not in os.environ
if is_wanted and sys.hexversion >= 0x03080000 and "_tcprov_verify" not in sys.modules:
    # The package is loaded under a private name, since this interpreter may lack tcprov.
    package = sys.modules["_tcprov_verify"] = type(sys)("_tcprov_verify")
    package.__path__ = [os.path.dirname(os.path.dirname(folder))]
    __import__("_tcprov_verify.verify.in_program").verify.in_program.start()

# Run the sitecustomize that this one hides, which is often activation/carrier/sitecustomize.py.
# That file repeats these lines, since each must do this even if the rest of tcprov cannot load.
this_module = sys.modules.pop("sitecustomize")
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":  # Python 2 gives no name
        raise
finally:
    sys.modules.setdefault("sitecustomize", this_module)
    sys.path.insert(0, folder)  # Inductor builds the PYTHONPATH of its workers from sys.path
