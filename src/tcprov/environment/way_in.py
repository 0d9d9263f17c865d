"""Choose how a new process gets the guard and the patches that tcprov's variables ask for.

The hook and the wheel's start-up file both serve. PYTHONPATH is the last resort, because launch
scripts overwrite it, and because setting it breaks those that give it a default.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Mapping

from tcprov.activation import SHIM_FOLDER
from tcprov.activation.release import release_in
from tcprov.report import __version__

from . import undo_record

_ASK = (
    "import sys; sys.path[:] = filter(None, sys.path); import json; "
    "hook = getattr(sys.modules.get('_tcprov_hook'), 'hook_package', None); "
    "print('tcprov:', json.dumps([getattr(sys, 'tcprov_start_up', False), hook]))"
)


def runs_in(python: str | None, *options: str) -> bool:
    """Return whether the hook or the wheel's start-up file runs when this interpreter starts.

    None stands for the running interpreter, whose own start has shown that already.
    """
    if python:
        from tcprov.process.children import output_of

        answer = re.search(r"^tcprov: (\[.*\])$", output_of(python, *options, "-c", _ASK), re.M)
        has_file, hook = json.loads(answer[1]) if answer else (False, None)
    else:
        has_file = getattr(sys, "tcprov_start_up", False)
        hook = getattr(sys.modules.get("_tcprov_hook"), "hook_package", None)
    return bool(has_file or (hook and release_in(hook) and not older_release_in(hook)))


def python_path(environ: Mapping[str, str], has_start_up: bool) -> dict[str, str]:
    """Return the variables that put the shim first on the path of each Python that is started.

    A PYTHONPATH that is already set gets the shim in any case, since a launch script may switch to
    an environment that tcprov has not seen.
    """
    return {
        name: undo_record.prepended(environ, name, SHIM_FOLDER)
        for name in undo_record.PYTHON_PATHS
        if environ.get(name) or (name == "PYTHONPATH" and not has_start_up)
    }


def older_release_in(package: str) -> str | None:
    """Return the version of the tcprov in this folder, if it is older than the running one."""
    release = release_in(package)
    if not release or release == __version__:
        return None
    from packaging.version import Version

    return release if Version(release) < Version(__version__) else None
