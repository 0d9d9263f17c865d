"""Describe a graph or a kernel that differed, and what the user can do about it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tcprov.system import native

from .results import Record

_MOST_NAMES = 3
_LAYERS = {
    "aotautograd": "The layer at fault is AOTAutograd, since the graph also differs under "
    "aot_eager.",
    "decompositions": "The layer at fault is Inductor's decompositions, since the graph agrees "
    "under aot_eager until they are added.",
    "inductor": "The layer at fault is Inductor or Triton, since the graph agrees under aot_eager, "
    "also with Inductor's decompositions.",
    "ptxas": "The layer at fault is ptxas, since a kernel of this graph differed: {kernels}.",
    "unknown": "The layer at fault is unknown, since the graph could not be run under aot_eager.",
}
_STALE = (
    "The layer at fault is AOTAutograd. Its cache gave the program this graph, and a new compile "
    "agrees."
)
_CUSTOM_OPS = (
    "The graph calls {}. A custom op must declare every input that it changes, which "
    "torch.library.opcheck can test."
)
_CURES = {
    "workarounds": "It agrees once tcprov's workarounds are on. Start your program with "
    "`tcprov run -- ...`, and leave out --no-workarounds.",
    "no-workarounds": "It agrees without tcprov's rewrite of its PTX. Pass --no-workarounds, and "
    "report this to tcprov.",
    "no-fused-multiply-add": "It agrees if multiplies and adds are not fused (--fmad=false), so "
    "the cause may be rounding that the kernel magnifies.",
}


def about_graph(graph: Record) -> Iterator[str]:
    if graph["called_from"] not in (None, graph["source"]):
        yield f"It was first called from {graph['called_from']}."
    yield f"In {some(graph['processes'])}, call {graph['call']} of this graph differs from eager:"
    for result in graph["results"]:
        where = f" It is computed at {result['source']}." if result["source"] else ""
        yield f"- {result['name'][0].upper()}{result['name'][1:]} {result['difference']}.{where}"
    others = graph["wrong_results"] - len(graph["results"])
    if others:
        yield f"- {others} more {'result differs' if others == 1 else 'results differ'}."
    about_layer = _STALE if graph.get("is_stale") else _LAYERS[graph["layer"]]
    yield about_layer.format(kernels=some(graph["wrong_kernels"]))
    if graph["custom_ops"]:
        yield _CUSTOM_OPS.format(some(graph["custom_ops"]))
    if graph["layer"] == "ptxas":
        yield "To avoid it, follow the advice for that kernel."
        return
    if graph.get("cure"):
        yield f"It agrees if torch.compile is given {graph['cure']}."
    # torch.compile undoes the decorator on the very function that it is given.
    yield (
        f"To avoid it altogether, leave {graph['name']} uncompiled: do not pass it to "
        "torch.compile, and put @torch.compiler.disable on it if compiled code calls it."
    )


def about_kernel(kernel: Record) -> Iterator[str]:
    yield f"Its source is {kernel['source'] or 'unknown'}."
    where = some(kernel["processes"])
    if "fault" in kernel:
        yield f"It faulted in {where}, where its unoptimised assembly ran ({kernel['fault']})."
    else:
        wrong, total = kernel["wrong_values"], kernel["values"]
        share = f"{100 * wrong / total:.3g}%"
        yield f"In {where}, {share} of its values are wrong ({wrong} of {total})."
    if kernel.get("differs_from_itself"):
        yield "Its results also change from run to run, so the kernel itself may have a race."
    if "alternatives" in kernel:
        yield from _about_alternatives(kernel["alternatives"])


def _about_alternatives(alternatives: Sequence[Record]) -> Iterator[str]:
    for tried in alternatives:
        if tried["agrees"] and tried["change"] in _CURES:
            yield _CURES[tried["change"]]
    others = [tried for tried in alternatives if tried["change"] == "ptxas"]
    for ptxas in others:
        if ptxas["agrees"]:
            option = f"--ptxas {native.quoted(ptxas['path'])}"
            yield f"It agrees with ptxas {ptxas['version']}, which `{option}` selects."
    wrong = [ptxas["version"] for ptxas in others if ptxas["agrees"] is False]
    if wrong:
        yield f"It also differs with ptxas {', '.join(wrong)}."
    if not any(tried["agrees"] for tried in alternatives):
        yield "No other ptxas on this machine agrees. To download and try one, add `--ptxas X.Y`."


def some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")
