"""Run a command under `tcprov verify`, and read its result."""

import json
import tempfile
from pathlib import Path


def verify(machine, *command, options=(), code=0, **named):
    """Return the JSON result, with the finished process."""
    path = Path(tempfile.mkdtemp(dir=machine.folder), "result.json")
    arguments = ("verify", "--json", path, *options, "--", *command)
    run = machine.run(machine.python, "-m", "tcprov", *arguments, code=code, **named)
    return json.loads(path.read_text()), run


def layers(result):
    """Return each graph's layer at fault, or else its verdict, by the name of its function."""
    return {graph["name"]: graph.get("layer", graph["verdict"]) for graph in result["graphs"]}


# What `verify` must say of each case in programs/graphs/planted.py.
PLANTED = {
    **dict.fromkeys(("output", "gradient", "gradient_of_loss", "changed_input"), "inductor"),
    **dict.fromkeys(("shared_memory", "one_integer", "moved_values", "beside_mask"), "inductor"),
    **dict.fromkeys(("beside_dropout", "later_shape", "later_number", "after_step"), "inductor"),
    **dict.fromkeys(("after_repeated_write", "lost_infinity"), "inductor"),
    "declared_effect": "skipped",
    "decomposition": "decompositions",
    "undeclared_change": "aotautograd",
    "side_effect": "skipped",
}
