"""The guard's rules: when Inductor lacks a tool, repair and retry, or divert that one graph."""

from __future__ import annotations

import contextlib
import importlib
from typing import Any, Callable, ContextManager

from . import InForce, blame, fallback, graphs, host_name, messages, recheck

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import Fault

Attempt = Callable[[Any], Any]  # hands a graph to Inductor

MAX_REPAIRS = 3  # faults stack, and a retry may meet the next
_NOW_LOWERS_BACKWARD = "force_non_lazy_backward_lowering"


class ToolchainError(RuntimeError):
    """One rank's toolchain failed, and the others may go on compiling with Inductor."""


def compile_forward(attempt: Attempt, graph: Any, inputs: Any, patches: dict[str, Any]) -> Any:
    devices = graphs.devices(graph, inputs)
    may_divert = _backend() != "none" and not graphs.is_to_be_saved(patches)
    has_one_try = graphs.discards_parameters(patches)
    has_backward = graphs.needs_gradients(graph)
    has_lazy_backward = has_backward and not _can_lower_backward_now()
    if (has_one_try or has_lazy_backward) and graphs.computes_on(graph, "cpu"):
        recheck.fetch_cpp_compiler(patches)
    if has_one_try or graphs.has_several_ranks():
        recheck.finish_proof(patches)  # these can act only on what is known beforehand
    known_beforehand = {fault["ability"] for fault in recheck.known_faults()}

    def may_divert_for(fault: Fault) -> bool:
        is_shared = fault["ability"] in known_beforehand or not graphs.has_several_ranks()
        return may_divert and is_shared

    repairs_left = MAX_REPAIRS
    while True:
        for fault in filter(may_divert_for, recheck.known_faults()):
            device = "cpu" if fault["ability"] == "inductor-cpu" else "cuda"
            is_risky = (has_one_try or has_lazy_backward) and not fault.get("is_doubtful")
            cannot_be_tried = fault["is_fatal"] or is_risky
            # Under another target nearly every graph compiles, so each is worth its one try.
            if (
                cannot_be_tried
                and fault["ability"] != "own-target"
                and graphs.computes_on(graph, device)
            ):
                return _divert(fault, graph, inputs)
        if has_one_try:
            return attempt(graph)
        spare = graphs.copy_of(graph)
        try:
            with _backward_now(may_divert and bool(recheck.known_faults())):
                compiled = attempt(graph)
            # A forward graph with no kernel shows nothing of the tools that its backward needs.
            if has_backward and not graphs.any_kernel_made() and recheck.finish_proof(patches):
                graph = spare
                continue
            return compiled
        except Exception as error:
            if blame.passes_through(error):
                raise
            cause, graph = blame.of(error), spare
            if repairs_left and recheck.repairs(cause, devices, patches):
                repairs_left -= 1
                continue
            faults = [f for f in recheck.known_faults() if cause.comes_from(f, devices)]
            if not faults or not may_divert:
                raise
            if not may_divert_for(faults[0]):
                raise _on_one_rank(faults[0]) from error
        return _divert(faults[0], graph, inputs)


def compile_backward(attempt: Attempt, graph: Any, inputs: Any, patches: dict[str, Any]) -> Any:
    """Never diverted: another backend would not draw the forward graph's random numbers."""
    recheck.before_compiling(patches)
    devices = graphs.devices(graph, inputs)
    repairs_left = MAX_REPAIRS
    while True:
        spare = graphs.copy_of(graph)
        try:
            return attempt(graph)
        except Exception as error:
            if blame.passes_through(error):
                raise
            cause, graph = blame.of(error), spare
            if repairs_left and recheck.repairs(cause, devices, patches):
                repairs_left -= 1
                continue
            for fault in recheck.known_faults():
                if cause.comes_from(fault, devices):
                    _tell(fault, "A backward graph failed in Inductor, and cannot fall back alone.")
            raise


def _backend() -> str:
    return InForce.orders["backend"] if InForce.orders else "none"


def _can_lower_backward_now() -> bool:
    return hasattr(importlib.import_module("torch._functorch.config"), _NOW_LOWERS_BACKWARD)


def _backward_now(is_wanted: bool) -> ContextManager[object]:
    """Compile the backward graph with the forward one, so that they are diverted together."""
    if not is_wanted or not _can_lower_backward_now():
        return contextlib.nullcontext()
    config = importlib.import_module("torch._functorch.config")
    return config.patch(_NOW_LOWERS_BACKWARD, True)  # type: ignore[no-any-return]


def _explained(fault: Fault) -> str:
    return f"{fault['message']}\nhint: {fault['hint']}" if fault["hint"] else fault["message"]


def _tell(fault: Fault, outcome: str) -> None:
    if not fault["is_told"]:
        fault["is_told"] = True
        messages.warn(f"{outcome}\n{_explained(fault)}")


def _divert(fault: Fault, graph: Any, inputs: Any) -> Any:
    outcome = f"torch.compile will run on {_backend()} where Inductor cannot compile a graph."
    if graphs.has_flex_attention(graph):
        outcome += " Flex attention needs far more memory there."
    _tell(fault, outcome)
    return fallback.compile_graph(_backend(), graph, inputs)


def _on_one_rank(fault: Fault) -> ToolchainError:
    return ToolchainError(
        f"tcprov: Inductor failed on the host {host_name()}. No fallback is used, since "
        f"ranks on different backends can hang.\n{_explained(fault)}"
    )
