"""Wrap each function that Inductor compiles, so that some of its calls are checked.

A failure here must not stop the program, so every error becomes a record.
"""

from __future__ import annotations

import itertools
import sys
import threading
import time
from typing import Any

import torch

from ....activation import messages
from .. import records, skipping
from . import isolation, skips
from .check import Check
from .graph import Graph
from .identity import identity_of, make_unique
from .schedule import Schedule

_NEVER_CALLED = {"reason": "the program never finished a call of it"}
_ONLY_CAPTURED = {"reason": "it was called only during a CUDA graph's capture"}

_numbers = itertools.count(1)
_this_thread = threading.local()
_one_at_a_time = threading.Lock()  # checks change global state, such as that of the generators


def compile_and_wrap(original: Any, /, *arguments: Any, **named: Any) -> Any:
    """Stand in for Inductor's `compile_fx`, which is `original`."""
    # compile_fx calls itself. AOTInductor calls it too, and gets files in place of a function.
    is_nested = getattr(_this_thread, "is_compiling", False) or isolation.is_inside()
    if is_nested or sys.modules["torch._inductor.virtualized"].V.aot_compilation is True:
        return original(*arguments, **named)
    identity, graph, why_not = None, None, _NEVER_CALLED
    try:
        module, inputs = arguments[:2]
        identity = identity_of(module)
        skips.refuse_unsafe(module, named.get("config_patches") or {})
        graph = Graph(identity, module, original, named)
    except Exception as error:
        why_not = skipping.details_of(error)
    _this_thread.is_compiling = True
    try:
        compiled = original(*arguments, **named)
    finally:
        _this_thread.is_compiling = False
    try:
        if graph:
            graph.note_compile(inputs, compiled)
            compiled = CheckedFunction(compiled, graph)
    except Exception as error:
        why_not = skipping.details_of(error)
    if identity:
        make_unique(identity)
        records.write_verdict("graphs", identity, "skipped", why_not)
    else:
        records.write_problem(f"A graph was skipped because {why_not['reason']}.")
    return compiled


class CheckedFunction:
    """Stands in for a compiled function. It calls that exactly as the program would."""

    def __init__(self, compiled: Any, graph: Graph) -> None:
        self._compiled, self._graph = compiled, graph
        self._schedule = Schedule(graph)
        self._number = 0
        self._checks, self._seconds = 0, 0.0  # of the checks in which the graph agreed

    def __getattr__(self, name: str) -> Any:
        # Dynamo would follow its own attributes to the function inside, and so bypass this one.
        if name == "_compiled" or name.startswith("_torchdynamo"):
            raise AttributeError(name)
        return getattr(self._compiled, name)

    def __call__(self, *arguments: Any) -> Any:
        try:
            may_be_due = self._schedule.may_be_due(arguments)
        except Exception as error:
            may_be_due = False
            self._give_up(error)
        if may_be_due:
            return torch._dynamo.disable(self._call_and_check)(arguments)
        return self._compiled(*arguments)

    def _call_and_check(self, arguments: tuple[Any, ...]) -> Any:
        check = self._begin(arguments)
        outputs = self._compiled(*arguments)
        if check:
            with _one_at_a_time:
                self._finish(check, outputs)
            del check
            isolation.release_memory(self._schedule.is_stopped or bool(self._graph.held_tensors()))
        return outputs

    def _begin(self, arguments: tuple[Any, ...]) -> Check | None:
        """Copy the inputs, if this call is to be checked."""
        try:
            if isolation.is_inside() or isolation.has_fake_tensors(arguments):
                return None
            if isolation.is_capturing():
                if not self._checks:
                    self._record("skipped", _ONLY_CAPTURED)
                return None
            with isolation.unobserved(), torch._C.DisableTorchFunctionSubclass():
                if self._schedule.claim(arguments):
                    skips.refuse_with_process_group(self._graph.module, arguments)
                    return Check(self._graph, arguments)
        except Exception as error:
            self._give_up(error)
        return None

    def _finish(self, check: Check, outputs: Any) -> None:
        self._number = self._number or next(_numbers)
        name, source = self._graph.identity["name"], self._graph.identity["source"]
        call = self._schedule.calls
        messages.to_stderr(f"Checking call {call} of graph {self._number}, {name} ({source}).")
        self._record("skipped", skipping.UNFINISHED)
        start, has_differed = time.perf_counter(), False
        try:
            with isolation.unobserved(), isolation.restoring_state(bool(self._graph.custom_ops)):
                for verdict, details in check.verdicts(outputs):
                    has_differed, seconds = verdict == "differed", time.perf_counter() - start
                    if has_differed:
                        self._schedule.stop()
                        self._record(verdict, {**details, "call": call, "seconds": seconds})
                    else:
                        self._checks, self._seconds = self._checks + 1, self._seconds + seconds
                        self._record(verdict, {"checks": self._checks, "seconds": self._seconds})
        except Exception as error:
            messages.logger.debug("the check of a graph ended early", exc_info=True)
            # A difference stands, even if the search for its layer has failed.
            if not has_differed:
                self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._schedule.stop()
        self._record("skipped", skipping.details_of(error))

    def _record(self, verdict: str, details: dict[str, Any]) -> None:
        records.write_verdict("graphs", self._graph.identity, verdict, details)
