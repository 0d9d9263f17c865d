"""Measure each backend for `tcprov bench`. Every row runs in its own child, with empty caches."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from tcprov.log import announce
from tcprov.model import Request
from tcprov.process import scratch
from tcprov.process.children import ProcessAborted, Runner
from tcprov.report import OptionError, Report
from tcprov.smoke.failure import first_failure

BACKENDS = ("eager", "aot_eager", "cudagraphs", "inductor", "reduce-overhead")
WORKLOADS = ("matmuls", "pointwise", "transformer", "tf32")
MAX_RELATIVE_ERROR = 2e-2  # leaves room for half precision

Row = dict[str, Any]


def workload(text: str) -> str:
    if text.strip().lower() in WORKLOADS:
        return text.strip().lower()
    path, _, function = (part.strip() for part in text.rpartition(":"))
    path = os.path.abspath(os.path.expanduser(path))
    if not function.isidentifier() or not os.path.isfile(path):
        raise OptionError(
            f"{text!r} is not a workload: give {', '.join(WORKLOADS)} or FILE.py:FUNCTION"
        )
    return f"{path}:{function}"


def backends(texts: Sequence[str]) -> list[str]:
    """Return the backends to time.

    Eager always comes first, since the rest are compared with it.
    """
    known = {name.replace("-", "_"): name for name in BACKENDS}
    words = " ".join(texts).lower().replace(",", " ").replace("-", "_").split()
    for word in words:
        if word not in known:
            raise OptionError(f"unknown backend {word!r}: choose from {', '.join(BACKENDS)}")
    return list(dict.fromkeys(["eager", *(known[word] for word in words or known)]))


def calls_to_pay(row: Row, eager: Row) -> int | None:
    """Return after how many calls compiling has paid, or None if the gain is within the noise."""
    gain = eager["median_ms"] - row["median_ms"]
    is_real = gain > max(eager["spread_ms"], row["spread_ms"])
    return math.ceil(row["compile_s"] * 1e3 / gain) if is_real else None


def _measure(runner: Runner, report: Report, work: str, backend: str) -> Row:
    if report.status == "fallback" and backend in ("inductor", "reduce-overhead"):
        causes = [finding.message for finding in report.findings if finding.severity == "error"]
        return {"reason": causes[0]}
    announce(f"Timing {os.path.basename(work)} on {backend}.")
    folder = tempfile.mkdtemp(dir=runner.scratch)
    env = {**report.env, "TRITON_CACHE_DIR": folder, "TORCHINDUCTOR_CACHE_DIR": folder}
    env["TMPDIR"] = runner.scratch
    arguments = {"work": work, "backend": backend, "folder": os.getcwd()}
    try:
        result = runner.probe("time_backend", arguments, env).result()
    except ProcessAborted as silence:
        return {"reason": str(silence)}
    failure = first_failure(result)
    if (result.event("timing") or {}).get("lacks_function"):
        raise OptionError(f"{work!r} is not a workload: its file defines no such function")
    row = {**(result.event("setup") or {}), **(result.event("timing") or {})}
    reason = failure.cause if failure else row.pop("skipped", None)
    if not reason and row["relative_error"] > MAX_RELATIVE_ERROR:
        reason = f"its result differs from eager's by {row['relative_error']:.1e}"
    if reason:
        return {"device": row.get("device"), "torch": row.get("torch"), "reason": reason}
    return {**{name: value for name, value in row.items() if name != "event"}, "reason": None}


def run(
    request: Request, report: Report, works: Sequence[str], names: Sequence[str]
) -> Iterator[list[Row]]:
    """Yield the rows for each piece of work, with the baseline first."""
    with scratch.runner_for(request) as runner:
        for work in works:
            rows: list[Row] = []
            for backend in ("tf32 off", "tf32 on") if work == "tf32" else names:
                row = {"work": work, "backend": backend, **_measure(runner, report, work, backend)}
                rows.append(row)
                if not row["reason"] and not rows[0]["reason"]:
                    row["speedup"] = rows[0]["median_ms"] / row["median_ms"]
                    row["calls_to_pay"] = calls_to_pay(row, rows[0]) if work != "tf32" else None
            yield rows
