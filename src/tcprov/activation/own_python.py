"""Find the Python that runs this process, also in an application that embeds it."""

from __future__ import annotations

import os
import re
import sys

PYTHON_NAME = re.compile(r"(python|pypy)[\d.]*(t|d|m|w|_d)*(\.exe)?", re.I)


def own_interpreter() -> str:
    """Return the path of a Python program for this process's environment.

    Where Python is embedded, `sys.executable` may be the application itself. To start that would
    run the whole application again, so the Python that lies beside its library is named instead.
    """
    own = sys.executable
    is_frozen = getattr(sys, "frozen", False)  # it has no Python, and tcprov starts none for it
    if own and (is_frozen or PYTHON_NAME.fullmatch(os.path.basename(own))):
        return own
    versioned = "bin/python{}.{}".format(*sys.version_info)
    names = ("Scripts/python.exe", "python.exe") if sys.platform == "win32" else (versioned,)
    paths = [os.path.normpath(os.path.join(sys.prefix, name)) for name in names]
    return next(filter(os.path.isfile, paths), paths[0])
