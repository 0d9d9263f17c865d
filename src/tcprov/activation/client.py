"""Ask tcprov from an interpreter that may be unable to import it."""

from __future__ import annotations

import json
import os
import subprocess
import sys

from . import driver
from .protocol import Client, ClientRequest, Response

_MAIN = "import sys; sys.path[:] = filter(None, sys.path); from tcprov.cli import main; main()"


class ToolchainError(RuntimeError):
    """Stands for tcprov's own."""


def new_request(variables: dict[str, str]) -> ClientRequest:
    """The plainest one: is there a result for this process?"""
    return {
        "options": {},
        "fallback": None,
        "path": [entry for entry in sys.path if isinstance(entry, str)],
        "variables": variables,
        "refresh": False,
        "needs_cpp": False,
        "suspects": None,
        "libcuda": driver.loaded(),
        "only_recall": False,
        "failed_ptxas": [],
    }


def for_interpreter(python: str) -> Client:
    def send(request: ClientRequest) -> Response:
        env = dict(os.environ)
        if env.get("TRITON_PTXAS_PATH", "").endswith("/torch/bin/ptxas"):
            del env["TRITON_PTXAS_PATH"]  # Inductor's doing, not the user's
        is_own = os.path.dirname(python) == os.path.dirname(sys.executable)
        flags = (
            [] if is_own else ["-E"]
        )  # this program's PYTHONPATH is not meant for another Python
        command = [python, *flags, "-c", _MAIN, "hook", "serve", sys.executable]
        payload = json.dumps(request).encode()
        run = subprocess.run(command, env=env, input=payload, stdout=subprocess.PIPE)
        if not run.stdout:
            raise RuntimeError(f"tcprov ended with status {run.returncode}")
        response = json.loads(run.stdout)
        if response["refusal"]:
            raise ToolchainError(response["refusal"])
        return {"report": response["report"], "orders": response["orders"], "refusal": None}

    return send
