"""Put the result of `tcprov verify` into words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tcprov.system import native

from .results import Record, Result

_MOST_NAMES = 3
_WHAT_AGREEMENT_MEANS = (
    "Agreement means that the optimiser of ptxas did no harm on the inputs of each kernel's first "
    "launch. It says nothing about the code that Inductor and Triton generated."
)
_NO_KERNEL = (
    "hint: the program must launch Triton kernels on an NVIDIA GPU, through torch.compile or "
    "directly. Its Python must also have tcprov or the hook installed, or else read PYTHONPATH."
)
_CURES = {
    "workarounds": "It agrees once tcprov's workarounds are on. Start your program with "
    "`tcprov run -- ...`, and leave out --no-workarounds.",
    "no-workarounds": "It agrees without tcprov's rewrite of its PTX. Pass --no-workarounds, and "
    "report this to tcprov.",
    "no-fused-multiply-add": "It agrees if multiplies and adds are not fused (--fmad=false), so "
    "the cause may be rounding that the kernel magnifies.",
}


def summary(result: Result) -> str:
    return "\n".join(_lines(result))


def _lines(result: Result) -> Iterator[str]:
    agreed, differed, skipped = map(result.with_verdict, ("agreed", "differed", "skipped"))
    if result.exit_code is not None:
        yield (
            f"{_kernels(len(agreed))} agreed, {len(differed)} differed and {len(skipped)} "
            f"{'was' if len(skipped) == 1 else 'were'} skipped."
        )
    for kernel in differed:
        yield from ("", f"DIFFERED  {kernel['name']}")
        yield from (f"  {line}" for line in _about_difference(kernel))
    by_reason = defaultdict(list)
    for kernel in skipped:
        by_reason[kernel["reason"]].append(kernel["name"])
    for reason, names in by_reason.items():
        yield from ("", f"SKIPPED  {_kernels(len(names))}: {_some(list(dict.fromkeys(names)))}")
        yield f"  {'It was' if len(names) == 1 else 'Each was'} skipped because {reason}."
    if differed or skipped:
        yield ""
    yield from result.problems
    if result.reached_limit:
        yield "Checking stopped at the limit that --kernels sets, so later kernels are not counted."
    if result.exit_code and result.exit_code > 0:
        yield f"The program failed with status {result.exit_code}."
    elif result.exit_code:
        yield f"The program was ended by signal {-result.exit_code}."
    if agreed:
        yield _WHAT_AGREEMENT_MEANS
    yield from _verdict(result)


def _verdict(result: Result) -> Iterator[str]:
    if result.passed:
        yield "Passed."
    elif result.with_verdict("differed"):
        yield "Failed: do not trust this program's numbers until every kernel agrees."
    elif result.with_verdict("agreed"):
        yield "Failed: the kernels that were checked agreed, but the run is incomplete."
    else:
        yield "Failed: no kernel was checked."
        if not result.kernels and not result.problems and result.exit_code == 0:
            yield _NO_KERNEL


def _about_difference(kernel: Record) -> Iterator[str]:
    yield f"Its source is {kernel['source'] or 'unknown'}."
    where = _some(kernel["processes"])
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
    if kernel.get("files"):
        yield f"The files for a bug report are in {kernel['files']}"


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


def _kernels(count: int) -> str:
    return "1 kernel" if count == 1 else f"{count} kernels"


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")
