"""Put the result of `tcprov verify` into words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from .differences import about_graph, about_kernel, some
from .results import Record, Result, with_verdict

_WHAT_AGREEMENT_MEANS = {
    "graphs": "A graph that agreed gave eager's results on the calls that were checked. Faults in "
    "Dynamo itself, which captures the graphs, are beyond this check.",
    "kernels": "A kernel that agreed took no harm from the optimiser of ptxas at its first launch.",
}
_GRAPHS_UNCHECKED = "That says nothing about the code that Inductor and Triton generated."
_NOTHING_SEEN = (
    "hint: the program must compile a graph with Inductor, which is torch.compile's default "
    "backend, or launch Triton kernels on an NVIDIA GPU. A graph on tcprov's fallback is not "
    "compiled, so repair any fault that is named above."
)
_MAY_HAVE_RACE = (
    "Its results change from run to run, although it uses no atomics. So it may have a race, such "
    "as a missing barrier or two threads that write to one place. It was not compared."
)
# The next step after each way in which a check can fail to finish.
_AFTER_FAILURE = {
    "memory": "hint: give the checks more memory, with a smaller batch or fewer layers.",
    "unfinished": "hint: let the program run on until its checks have finished.",
    "eager": "hint: try the program without torch.compile. If it raises there too, compiling hides "
    "an error. If not, please report this to tcprov.",
    "error": "hint: please report the failed check to tcprov. Until then, `--only graphs` or "
    "`--only kernels` makes the other comparison alone.",
}
_AFTER_ALL_SKIPPED = {
    "graphs": "hint: every graph was skipped. Try a run without the causes above, such as one with "
    "a single process and no process group. `--only kernels` leaves the graphs out.",
    "kernels": "hint: every kernel was skipped. `--only graphs` leaves the kernels out.",
}


def summary(result: Result) -> str:
    return "\n".join(_lines(result))


def _lines(result: Result) -> Iterator[str]:
    if result.exit_code is not None:
        yield " ".join(_counts(kind, records) for kind, records in result.by_kind.items())
    paragraphs = [line for pair in result.by_kind.items() for line in _paragraphs(*pair)]
    yield from [*paragraphs, ""] if paragraphs else []
    yield from result.problems
    if result.reached_limit:
        yield "Checking stopped at the limit that --kernels sets, so later kernels are not counted."
    if result.exit_code and result.exit_code > 0:
        yield f"The program failed with status {result.exit_code}."
    elif result.exit_code:
        yield f"The program was ended by signal {-result.exit_code}."
    for kind, records in result.by_kind.items():
        if with_verdict(records, "agreed"):
            yield _WHAT_AGREEMENT_MEANS[kind]
            if "graphs" not in result.checks:
                yield _GRAPHS_UNCHECKED
    yield from _next_steps(result)
    yield _verdict(result)


def _counts(kind: str, records: Sequence[Record]) -> str:
    agreed, differed, skipped = (
        len(with_verdict(records, verdict)) for verdict in ("agreed", "differed", "skipped")
    )
    verb = "was" if skipped == 1 else "were"
    return f"{_counted(agreed, kind)} agreed, {differed} differed and {skipped} {verb} skipped."


def _paragraphs(kind: str, records: Sequence[Record]) -> Iterator[str]:
    """Describe each difference, each possible race, and each reason for skipping."""
    for record in with_verdict(records, "differed"):
        yield from ("", f"DIFFERED  {_title(kind, record)}")
        lines = about_graph(record) if kind == "graphs" else about_kernel(record)
        yield from (f"  {line}" for line in lines)
        if record.get("files"):
            yield f"  The files for a bug report are in {record['files']}"
    by_reason = defaultdict(list)
    for record in with_verdict(records, "skipped"):
        if record.get("may_have_race"):
            yield from ("", f"WARNING  {record['name']} ({record['source'] or 'unknown source'})")
            yield f"  {_MAY_HAVE_RACE}"
        else:
            by_reason[record["reason"]].append(_title(kind, record))
    for reason, titles in by_reason.items():
        yield from ("", f"SKIPPED  {_counted(len(titles), kind)}: {some([*dict.fromkeys(titles)])}")
        yield f"  {'It was' if len(titles) == 1 else 'Each was'} skipped because {reason}."


def _title(kind: str, record: Record) -> str:
    return f"{record['name']} ({record['source']})" if kind == "graphs" else str(record["name"])


def _next_steps(result: Result) -> Iterator[str]:
    yield from (_AFTER_FAILURE[failure] for failure in result.failures)
    if not result.failures:
        yield from (_AFTER_ALL_SKIPPED[kind] for kind in result.wholly_skipped)
    if not (result.records or result.problems) and result.exit_code == 0:
        yield _NOTHING_SEEN


def _verdict(result: Result) -> str:
    shares = [
        f"{len(records) - len(with_verdict(records, 'skipped'))} of {_counted(len(records), kind)}"
        for kind, records in result.by_kind.items()
    ]
    checked = f"verify checked {' and '.join(shares)}."
    if result.passed:
        return f"Passed. {checked}"
    if result.has_difference:
        return f"Failed: do not trust this program's numbers until everything agrees. {checked}"
    return f"Failed: the run is incomplete. {checked}"


def _counted(count: int, plural: str) -> str:
    return f"{count} {plural.removesuffix('s') if count == 1 else plural}"
