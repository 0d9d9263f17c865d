"""Ask tcprov from an interpreter that may be unable to import it."""

from __future__ import annotations

import json
import os
import subprocess
import sys

from . import driver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import Answer, Asker, Question

_MAIN = "import sys; sys.path[:] = filter(None, sys.path); from tcprov.cli import main; main()"


class ToolchainError(RuntimeError):
    """Stands for tcprov's own."""


def question(variables: dict[str, str]) -> Question:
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
    }


def asker(python: str) -> Asker:
    def ask(question: Question) -> Answer:
        env = dict(os.environ)
        if env.get("TRITON_PTXAS_PATH", "").endswith("/torch/bin/ptxas"):
            del env["TRITON_PTXAS_PATH"]  # Inductor's doing, not the user's
        is_own = os.path.dirname(python) == os.path.dirname(sys.executable)
        flags = (
            [] if is_own else ["-E"]
        )  # this program's PYTHONPATH is not meant for another Python
        command = [python, *flags, "-c", _MAIN, "hook", "serve", sys.executable]
        request = json.dumps(question).encode()
        run = subprocess.run(command, env=env, input=request, stdout=subprocess.PIPE)
        if not run.stdout:
            raise RuntimeError(f"tcprov ended with status {run.returncode}")
        answer = json.loads(run.stdout)
        if answer["refusal"]:
            raise ToolchainError(answer["refusal"])
        return {"report": answer["report"], "orders": answer["orders"]}

    return ask
