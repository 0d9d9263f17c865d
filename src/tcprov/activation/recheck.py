"""The guard's questions to tcprov: whether its orders still hold, and why a compile failed."""

from __future__ import annotations

import enum
import importlib.util
import os
import time
from typing import Any

from . import InForce, apply, graphs, lock, messages, refresh, service, whereabouts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import Answer, Fault, Orders
    from .blame import Blame

# Only a change to one of these variables can give a check another result.
_TOOLCHAIN_VARIABLES = (
    *("PATH", "CC", "CXX", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_"),
    *("GCC_", "COMPILER_PATH", "TMPDIR", "CUDA_", "TRITON", "TORCH", "PTXAS", "TCPROV_"),
)
_fruitless: set[str] = set()  # checks that repaired nothing, and need not be made again
_has_confirmed = False
_has_checked_other_error = False
_passed_over: list[str] = []  # each ptxas that the one in force stands in for


class Verdict(enum.Enum):
    NOT_CHECKED = enum.auto()  # a check could show nothing new
    REPAIRED = enum.auto()
    NOTHING_TO_REPAIR = enum.auto()
    INCONCLUSIVE = enum.auto()


def inductors_variables(patches: dict[str, Any]) -> dict[str, str]:
    """The settings with which a program has overridden a variable."""
    compilers = graphs.setting("cpp.cxx", patches)
    named = [compilers] if isinstance(compilers, str) else [c for c in compilers or () if c]
    is_default = not named or os.environ.get("CXX", "g++") in named
    return {} if is_default else {"CXX": str(named[-1])}


def _whereabouts(patches: dict[str, Any]) -> str:
    spec = importlib.util.find_spec("triton")
    origin = spec and spec.origin
    parent = os.path.dirname(os.path.dirname(origin)) if origin else None
    return whereabouts(parent, {**os.environ, **inductors_variables(patches)})


def _ask(orders: Orders, patches: dict[str, Any], **details: Any) -> Answer | None:
    question: Any = service.question(inductors_variables(patches))
    question.update({"fallback": orders["fallback"], "failed_ptxas": _passed_over, **details})
    try:
        return InForce.ask(question) if InForce.ask else None
    except Exception:
        messages.logger.debug("tcprov could not be asked", exc_info=True)
        return None


def _adopt(orders: Orders, answer: Answer, patches: dict[str, Any]) -> bool:
    """Put an answer in force in place of `orders`. Returns whether a compile may now end better."""
    report, new_orders = answer["report"], answer["orders"]
    assert new_orders and InForce.ask
    told = {fault["message"] for fault in orders["faults"] if fault["is_told"]}
    for fault in new_orders["faults"]:
        fault["is_told"] = fault["message"] in told
    changed = apply(report["env"], new_orders, InForce.ask, in_compile=True)
    new_orders["where"] = _whereabouts(patches)
    return bool(changed - refresh.NEED_NO_RECOMPILE)


def _announce_repairs(answer: Answer) -> None:
    repairs = [f["message"] for f in answer["report"]["findings"] if f["severity"] == "fixed"]
    if repairs:
        messages.announce("\n".join(repairs))


def _check(orders: Orders, patches: dict[str, Any], **details: Any) -> Verdict:
    """Have the toolchain checked, and apply the repairs."""
    was_missing = [path for path in orders["tools"] if not os.path.exists(path)]
    answer = _ask(orders, patches, **details)
    if not answer or not answer["orders"]:
        return Verdict.INCONCLUSIVE
    report, new_orders = answer["report"], answer["orders"]
    is_inconclusive = report["status"] == "unchecked"
    if is_inconclusive:
        # An inconclusive check keeps the known faults and repairs, but may add variables.
        if None in report["env"].values():
            return Verdict.INCONCLUSIVE
        doubtful = [fault for fault in new_orders["faults"] if fault.get("is_doubtful")]
        new_orders["faults"] = orders["faults"] + [f for f in doubtful if f not in orders["faults"]]
    if _adopt(orders, answer, patches) or any(map(os.path.exists, was_missing)):
        _announce_repairs(answer)
        refresh.forget_attempts()
        return Verdict.REPAIRED
    return Verdict.INCONCLUSIVE if is_inconclusive else Verdict.NOTHING_TO_REPAIR


def _once(
    purpose: str, patches: dict[str, Any], concerns_cache: bool = False, **details: Any
) -> Verdict:
    """Make a check, unless the same one has already repaired nothing under the same variables."""

    def situation() -> str:
        names = [name for name in sorted(os.environ) if name.startswith(_TOOLCHAIN_VARIABLES)]
        if not concerns_cache:  # a test suite may give each of its tests new cache folders
            names = [name for name in names if not name.endswith("_CACHE_DIR")]
        variables = {name: os.environ.get(name) for name in names}
        return ascii((purpose, variables, inductors_variables(patches)))

    if not InForce.orders or situation() in _fruitless:
        return Verdict.NOT_CHECKED
    verdict = _check(InForce.orders, patches, **details)
    if verdict is not Verdict.REPAIRED:
        _fruitless.add(situation())
    return verdict


def before_compiling(patches: dict[str, Any]) -> None:
    """Renew orders that were made elsewhere or long ago, and tools that have been deleted."""
    global _has_confirmed
    with lock():
        orders = InForce.orders
        if not orders:
            return
        # Only at the start: ranks that saw a failure expire at different graphs would part ways.
        is_old = not _has_confirmed and (orders["expires"] or float("inf")) < time.time()
        _has_confirmed = True
        has_moved = bool(orders["faults"]) and orders["where"] != _whereabouts(patches)
        # Triton passes over a ptxas that is missing, and would take the faulty one again.
        lacks_tools = not all(map(os.path.exists, orders["tools"]))
        if has_moved or lacks_tools or (is_old and orders["faults"]):
            _once("renewal", patches)


def finish_proof(patches: dict[str, Any]) -> bool:
    """Follow a quick proof with the full one. Returns whether that found anything."""
    with lock():
        if not InForce.orders or not InForce.orders.get("is_quick"):
            return False
        known = len(known_faults())
        return _once("proof", patches) is Verdict.REPAIRED or len(known_faults()) > known


def fetch_cpp_compiler(patches: dict[str, Any]) -> None:
    with lock():
        if any(fault["can_be_fetched"] for fault in known_faults()):
            _once("C++", patches, needs_cpp=True)


def known_faults() -> list[Fault]:
    return InForce.orders["faults"] if InForce.orders else []


def after_error(blame: Blame, devices: set[str], patches: dict[str, Any]) -> Verdict:
    """Check the toolchain after an error, unless a known fault explains it.

    Errors that point to no tool and no cache file get one check in the life of the process.
    """
    global _has_checked_other_error
    with lock():
        known = [fault for fault in known_faults() if blame.comes_from(fault, devices)]
        if known and not any(fault["can_be_fetched"] for fault in known):
            return Verdict.NOT_CHECKED
        if not blame.points_to_toolchain:
            if _has_checked_other_error:
                return Verdict.NOT_CHECKED
            _has_checked_other_error = True
        details = {"refresh": not known, "needs_cpp": blame.is_cpp, "suspects": blame.suspects}
        return _once(blame.kind, patches, blame.points_to_cache, **details)


class PtxasSubstitutes:
    """The machine's other ptxas releases, for one graph on which the one in force has failed."""

    def __init__(self, patches: dict[str, Any]) -> None:
        self._patches = patches
        self._before = list(_passed_over)
        self.failed: list[str] = []

    def try_next(self) -> bool:
        """Put the next one that passes the smoke test in force. Returns False if none is left."""
        with lock():
            in_force = InForce.orders.get("ptxas", []) if InForce.orders else []
            if not in_force:
                return False
            self.failed += in_force
            answer = self._answer_without(self.failed)
            offered = answer["orders"]["ptxas"] if answer and answer["orders"] else []
            if not answer or not offered or set(offered) & set(self.failed):
                return False
            self._switch(answer, self.failed)
            _announce_repairs(answer)
            return True

    def restore(self) -> None:
        """Go back to the ptxas that was in force before this graph, since no other did better."""
        with lock():
            answer = self._answer_without(self._before) if self._has_switched() else None
            if answer:
                self._switch(answer, self._before)

    def _has_switched(self) -> bool:
        return bool(self.failed) and _passed_over != self._before

    def _answer_without(self, failed: list[str]) -> Answer | None:
        assert InForce.orders
        answer = _ask(InForce.orders, self._patches, failed_ptxas=failed)
        return answer if answer and answer["report"]["status"] in ("ready", "repaired") else None

    def _switch(self, answer: Answer, passed_over: list[str]) -> None:
        assert InForce.orders
        _passed_over[:] = passed_over
        _adopt(InForce.orders, answer, self._patches)
