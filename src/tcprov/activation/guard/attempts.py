"""The guard's rules: when Inductor lacks a tool, repair and retry, or fall back for that graph."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, ContextManager

from .. import InForce, errors, host_name, messages, record, refresh
from ..known_errors import error_text
from ..protocol import GuardFault
from . import blame, fallback, graphs, recheck
from .blame import Blame
from .fail_open import TorchCalls
from .recheck import Verdict

MAX_REPAIRS = 3  # a machine may have several faults, and each retry may meet the next
_COMPILES_BACKWARD_NOW = "force_non_lazy_backward_lowering"
_LEFT_TO_DYNAMO = (
    "Inductor cannot compile a graph. Under suppress_errors, Dynamo runs it uncompiled."
)
_FALLS_BACK = (
    "Your program will be slower: where it meets this problem, torch.compile will run on {}, "
    "which compiles nothing."
)
_FLEX_ATTENTION = "Your program uses flex attention, which needs far more memory when uncompiled."
_WRAPPER_NEEDS_TOOLKIT = "On a GPU, cpp_wrapper needs a CUDA toolkit, and found no complete one."
_GET_TOOLKIT = "call tcprov.activate(nvcc=True), or start with `tcprov run --nvcc -- ...`."
_REPAIRED = "The toolchain is repaired, and the graph is compiled again."
_LOST_FILE = "{} was deleted while this program was using it, so the graph is compiled again."
_TESTS_PASS = "tcprov's tests of the toolchain pass, so it does not know the cause of this error."
_UNRELATED = "This error is not caused by any problem that tcprov has found on this machine."
_UNKNOWN = "The check was inconclusive, so the cause of this error is unknown."


class GuardedCompile:
    """Compiles one graph with Inductor, repairs between attempts, and at last falls back.

    A backward graph never falls back alone, since it would draw other random numbers than its
    forward graph did.
    """

    def __init__(
        self,
        call_torch: TorchCalls,
        inductor: Callable[[Any, Any], Any],
        graph: Any,
        inputs: Any,
        patches: dict[str, Any],
        is_backward: bool = False,
    ) -> None:
        self._call_torch, self._inductor = call_torch, inductor
        self._graph, self._inputs, self._patches = graph, inputs, patches
        self._is_backward = is_backward
        self._devices = graphs.devices(graph, inputs)
        self._has_backward = not is_backward and graphs.needs_gradients(graph, inputs)
        self._has_one_try = not is_backward and graphs.discards_parameters(patches)
        can_hasten = graphs.has_autograd_setting(_COMPILES_BACKWARD_NOW)
        # In these cases Inductor's error would come after the last chance to fall back.
        self._fails_too_late = self._has_one_try or (self._has_backward and not can_hasten)
        has_fallback = _backend() != "none" and not graphs.is_to_be_saved(patches)
        self._has_fallback = has_fallback and not is_backward
        self._may_compile_backward_early = self._has_fallback and self._has_backward and can_hasten
        self._known_beforehand: set[str] = set()
        self._repairs_left = MAX_REPAIRS
        self._has_rebuilt_cache = False
        self._verdict = Verdict.NOT_CHECKED
        self._substitutes = recheck.PtxasSubstitutes(patches)

    def run(self) -> Any:
        if not self._is_backward:
            self._look_ahead()
        while True:
            fault = self._reason_to_skip_inductor()
            if fault:
                return self._fall_back(fault)
            if self._has_one_try:
                return self._counted(self._call_torch(self._inductor, self._graph, self._inputs))
            includes_backward = self._may_compile_backward_early and bool(self._own_faults())
            graph, self._graph = self._graph, graphs.copy_of(self._graph)
            try:
                with _compiling_backward_too(includes_backward):
                    compiled = self._call_torch(self._inductor, graph, self._inputs)
            except Exception as error:
                if error is not self._call_torch.error or blame.passes_through(error):
                    raise
                cause = blame.of(error)
                if self._is_worth_another_try(cause, includes_backward):
                    continue
                fault = self._fault_to_fall_back_for(cause, error)
                if not fault:
                    raise
            else:
                # A forward graph that made no kernel has not used the tools that its backward graph
                # will need.
                may_hide_fault = self._has_backward and not graphs.any_kernel_made()
                if may_hide_fault and recheck.run_full_test(self._patches):
                    continue
                return self._counted(compiled)
            return self._fall_back(fault)

    def _counted(self, compiled: Any) -> Any:
        if not self._is_backward:
            record.note_compiled_graph()
        return compiled

    def _look_ahead(self) -> None:
        """Find the faults first wherever a failed attempt would come too late to fall back."""
        if self._fails_too_late and graphs.computes_on(self._graph, self._inputs, "cpu"):
            recheck.fetch_cpp_compiler(self._patches)
        if self._has_one_try or graphs.has_several_ranks():
            recheck.run_full_test(self._patches)
        self._known_beforehand = {fault["feature"] for fault in recheck.known_faults()}

    def _own_faults(self) -> list[GuardFault]:
        """Return the known faults of the devices on which this graph computes."""
        return [
            fault
            for fault in recheck.known_faults()
            if graphs.computes_on(self._graph, self._inputs, _device_of(fault))
        ]

    def _every_rank_knows(self, fault: GuardFault) -> bool:
        return fault["feature"] in self._known_beforehand or not graphs.has_several_ranks()

    def _reason_to_skip_inductor(self) -> GuardFault | None:
        """Return a fault by which Inductor would crash, give wrong values or fail too late."""
        for fault in self._own_faults() if self._has_fallback else ():
            is_unsafe = fault["is_fatal"] or (self._fails_too_late and not fault["is_doubtful"])
            # Nearly every graph compiles for another target, so that fault never skips Inductor.
            if is_unsafe and fault["feature"] != "own-target" and self._every_rank_knows(fault):
                return fault
        return None

    def _known_fault_behind(self, cause: Blame) -> GuardFault | None:
        faults = (f for f in recheck.known_faults() if cause.comes_from(f, self._devices))
        return next(faults, None)

    def _lacks_toolkit(self, cause: Blame) -> bool:
        has_wrapper = "cuda" in self._devices and graphs.setting("cpp_wrapper", self._patches)
        return bool(has_wrapper and cause.lacks_toolkit and not cause.is_triton)

    def _fault_of_this_graph(self, cause: Blame) -> GuardFault | None:
        """Return a fault that says nothing of other graphs, and so is not kept."""
        if self._lacks_toolkit(cause):
            return _fault_of_one_graph("nvcc-missing", _WRAPPER_NEEDS_TOOLKIT, _GET_TOOLKIT)
        limit = cause.limit_of_gpu
        if limit:
            quoted = error_text.cause(cause.text, cause.text)
            return _fault_of_one_graph(limit.code, f"A kernel failed ({quoted}). {limit.cause}")
        if cause.ptxas_error:
            return _fault_of_one_graph(
                "ptxas-rejected",
                f"ptxas failed on a kernel, and no other could replace it: {cause.ptxas_error}",
                "add another release with `tcprov install ptxas==VERSION`, and leave out --ptxas.",
            )
        return None

    def _is_worth_another_try(self, cause: Blame, included_backward: bool) -> bool:
        """Make the next change that could cure this error. Return False if there is none."""
        if cause.lost_file and not self._has_rebuilt_cache:
            self._has_rebuilt_cache = True
            refresh.forget_lost_files()
            messages.announce(_LOST_FILE.format(cause.lost_file))
            return True
        has_fault = self._known_fault_behind(cause) or self._fault_of_this_graph(cause)
        if included_backward and not has_fault:
            # The error may be the backward graph's own, and the program may never run that graph.
            self._may_compile_backward_early = False
            return True
        if cause.limit_of_gpu or self._lacks_toolkit(cause):
            return False
        # A substitute has only just passed the smoke test, so it needs no check.
        if self._repairs_left and not self._substitutes.failed:
            self._verdict = recheck.after_error(cause, self._devices, self._patches)
            if self._verdict is Verdict.REPAIRED:
                self._repairs_left -= 1
                messages.announce(_REPAIRED)
                return True
        is_ptxas_alone = cause.ptxas_error and not self._known_fault_behind(cause)
        if is_ptxas_alone and self._substitutes.try_next():
            return True
        self._substitutes.restore()
        return False

    def _fault_to_fall_back_for(self, cause: Blame, error: Exception) -> GuardFault | None:
        """Return the fault to fall back for, or tell the user why not and return None."""
        fault = self._known_fault_behind(cause) or self._fault_of_this_graph(cause)
        if not fault:
            if not self._is_backward and graphs.dynamo_falls_back():
                record.note_fallback("inductor-fails", _LEFT_TO_DYNAMO, None)
            if self._verdict is Verdict.INCONCLUSIVE:
                messages.announce(_UNKNOWN)
            elif self._verdict is Verdict.NOTHING_TO_REPAIR:
                messages.announce(_UNRELATED if recheck.known_faults() else _TESTS_PASS)
            return None
        if self._verdict is not Verdict.NOT_CHECKED:
            fault["is_told"] = False  # the user has seen a check start, and must hear its verdict
        if self._is_backward:
            _tell(fault, "A backward graph failed in Inductor, and cannot fall back alone.")
        elif not self._has_fallback:
            _tell(fault, "Inductor cannot compile a graph, and that graph has no fallback.")
        elif not self._every_rank_knows(fault):
            raise _toolchain_error(
                fault,
                f"Inductor failed on the host {host_name()}. No fallback is used, since ranks on "
                "different backends can hang.",
            ) from error
        elif graphs.dynamo_falls_back():
            record.note_fallback(fault["code"], fault["message"], fault["hint"])
            _tell(fault, _LEFT_TO_DYNAMO)
        else:
            return fault
        return None

    def _fall_back(self, fault: GuardFault) -> Any:
        record.note_fallback(fault["code"], fault["message"], fault["hint"])
        if graphs.dynamo_falls_back():
            _tell(fault, _LEFT_TO_DYNAMO)
            raise _toolchain_error(fault, "Inductor cannot work here.")
        _tell(fault, _FALLS_BACK.format(_backend()))
        if graphs.has_flex_attention(self._graph):
            messages.warn_once(_FLEX_ATTENTION, fault["code"])
        compiler = fallback.compiler_for(_backend(), self._graph, self._inputs)
        return self._call_torch(compiler, self._graph, self._inputs)


def _backend() -> str:
    return InForce.guard_config["backend"] if InForce.guard_config else "none"


def _device_of(fault: GuardFault) -> str:
    return "cpu" if fault["feature"] == "inductor-cpu" else "cuda"


def _compiling_backward_too(is_wanted: bool) -> ContextManager[object]:
    """Compile the backward graph with the forward one, so that they fall back together."""
    if is_wanted:
        return graphs.autograd_setting(_COMPILES_BACKWARD_NOW, True)
    return contextlib.nullcontext()


def _fault_of_one_graph(code: str, message: str, hint: str | None = None) -> GuardFault:
    return {
        "feature": "one-kernel",
        "code": code,
        "message": message,
        "hint": hint,
        "is_fatal": False,
        "evidence": None,
        "can_be_fetched": False,
        "is_told": False,
        "is_doubtful": False,
    }


def _toolchain_error(fault: GuardFault, consequence: str) -> Exception:
    """The guard holds no whole report, so the error gets one that names this fault alone."""
    finding = {
        "code": fault["code"],
        "severity": "error",
        "message": fault["message"],
        "hint": fault["hint"],
    }
    report = {"status": "fallback", "backend": _backend(), "proof": "none", "findings": [finding]}
    message = messages.prefixed(f"{_explained(fault)}\n{consequence}")
    return errors.toolchain_error(
        message, {**report, "env": {}, "ptxas": [], "downloaded_bytes": 0}
    )


def _explained(fault: GuardFault) -> str:
    return messages.problem(fault["message"], fault["code"], fault["hint"])


def _tell(fault: GuardFault, consequence: str) -> None:
    if not fault["is_told"]:
        fault["is_told"] = True
        messages.report_problem(f"{_explained(fault)}\n{consequence}")
