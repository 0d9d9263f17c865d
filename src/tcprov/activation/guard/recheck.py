"""Have the toolchain checked again for the guard, after an error or once its config is old."""

from __future__ import annotations

import enum
import importlib.util
import os
import time
from typing import Any

from .. import InForce, apply, client, errors, host_fingerprint, lock, messages, refresh
from ..protocol import GuardConfig, GuardFault, Response
from . import graphs
from .blame import Blame

# Only a change to one of these variables can give a check another result.
_TOOLCHAIN_VARIABLES = (
    *("PATH", "CC", "CXX", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_"),
    *("GCC_", "COMPILER_PATH", "TMPDIR", "CUDA_", "TRITON", "TORCH", "PTXAS", "TCPROV_"),
)
_fruitless: set[str] = set()  # checks that repaired nothing, and need not be made again
_has_confirmed = False
_has_checked_other_error = False
# Each ptxas that failed on one of the program's kernels, and has been replaced for this process.
_passed_over: list[str] = []


class Verdict(enum.Enum):
    NOT_CHECKED = enum.auto()  # a check could show nothing new
    REPAIRED = enum.auto()
    NOTHING_TO_REPAIR = enum.auto()
    INCONCLUSIVE = enum.auto()


def inductors_variables(patches: dict[str, Any]) -> dict[str, str]:
    """Return the settings by which the program overrides a variable, as those variables."""
    compilers = graphs.setting("cpp.cxx", patches)
    named = [compilers] if isinstance(compilers, str) else [c for c in compilers or () if c]
    is_default = not named or os.environ.get("CXX", "g++") in named
    return {} if is_default else {"CXX": str(named[-1])}


def _host_fingerprint(patches: dict[str, Any]) -> str:
    spec = importlib.util.find_spec("triton")
    origin = spec and spec.origin
    parent = os.path.dirname(os.path.dirname(origin)) if origin else None
    return host_fingerprint(parent, {**os.environ, **inductors_variables(patches)})


def _send(guard_config: GuardConfig, patches: dict[str, Any], **details: Any) -> Response | None:
    request: Any = client.new_request(inductors_variables(patches))
    request.update({"fallback": guard_config["fallback"], "failed_ptxas": _passed_over, **details})
    try:
        return InForce.send(request) if InForce.send else None
    except Exception as error:
        if errors.is_for_program(error):
            raise
        messages.logger.debug("tcprov could not be started", exc_info=True)
        return None


def _adopt(guard_config: GuardConfig, response: Response, patches: dict[str, Any]) -> bool:
    """Apply a response in place of this config. Return whether a compile could now end better."""
    report, new_config = response["report"], response["guard_config"]
    assert new_config and InForce.send
    told = {fault["message"] for fault in guard_config["faults"] if fault["is_told"]}
    for fault in new_config["faults"]:
        fault["is_told"] = fault["message"] in told
    changed = apply(report["env"], new_config, InForce.send)
    new_config["host_fingerprint"] = _host_fingerprint(patches)
    return bool(changed - refresh.NEED_NO_RECOMPILE)


def _announce_repairs(response: Response) -> None:
    repairs = [f["message"] for f in response["report"]["findings"] if f["severity"] == "fixed"]
    if repairs:
        messages.announce("\n".join(repairs))


def _check(guard_config: GuardConfig, patches: dict[str, Any], **details: Any) -> Verdict:
    """Have the toolchain checked, and apply the repairs."""
    was_missing = [path for path in guard_config["tools"] if not os.path.exists(path)]
    response = _send(guard_config, patches, **details)
    if not response or not response["guard_config"]:
        return Verdict.INCONCLUSIVE
    report, new_config = response["report"], response["guard_config"]
    is_inconclusive = report["status"] == "unchecked"
    if is_inconclusive:
        # An inconclusive check keeps the known faults and repairs, but may add variables.
        if None in report["env"].values():
            return Verdict.INCONCLUSIVE
        doubtful = [fault for fault in new_config["faults"] if fault["is_doubtful"]]
        new_config["faults"] = guard_config["faults"] + [
            f for f in doubtful if f not in guard_config["faults"]
        ]
    if _adopt(guard_config, response, patches) or any(map(os.path.exists, was_missing)):
        _announce_repairs(response)
        refresh.forget_attempts()
        return Verdict.REPAIRED
    return Verdict.INCONCLUSIVE if is_inconclusive else Verdict.NOTHING_TO_REPAIR


def _once(
    purpose: str, patches: dict[str, Any], concerns_cache: bool = False, **details: Any
) -> Verdict:
    """Run a check, unless the same one has already repaired nothing under the same variables."""

    def situation() -> str:
        names = [name for name in sorted(os.environ) if name.startswith(_TOOLCHAIN_VARIABLES)]
        if not concerns_cache:  # a test suite may give each of its tests new cache folders
            names = [name for name in names if not name.endswith("_CACHE_DIR")]
        variables = {name: os.environ.get(name) for name in names}
        return ascii((purpose, variables, inductors_variables(patches)))

    if not InForce.guard_config or situation() in _fruitless:
        return Verdict.NOT_CHECKED
    verdict = _check(InForce.guard_config, patches, **details)
    if verdict is not Verdict.REPAIRED:
        _fruitless.add(situation())
    return verdict


def before_compiling(patches: dict[str, Any]) -> None:
    """Check again if the known faults come from elsewhere or have expired, or if a tool is gone."""
    global _has_confirmed
    with lock():
        guard_config = InForce.guard_config
        if not guard_config:
            return
        # Expiry counts only at the first compile. Ranks that saw a fault expire at different graphs
        # would end up on different backends.
        is_old = not _has_confirmed and (guard_config["expires"] or float("inf")) < time.time()
        _has_confirmed = True
        checked_on = guard_config["host_fingerprint"]
        has_moved = bool(guard_config["faults"]) and checked_on != _host_fingerprint(patches)
        # If the repaired ptxas is missing, Triton silently goes back to the faulty one.
        lacks_tools = not all(map(os.path.exists, guard_config["tools"]))
        if has_moved or lacks_tools or (is_old and guard_config["faults"]):
            _once("renewal", patches)


def run_full_test(patches: dict[str, Any]) -> bool:
    """Follow a quick smoke test with the full one. Return whether that found a fault."""
    with lock():
        if not InForce.guard_config or not InForce.guard_config["is_quick"]:
            return False
        known = len(known_faults())
        return _once("full test", patches) is Verdict.REPAIRED or len(known_faults()) > known


def fetch_cpp_compiler(patches: dict[str, Any]) -> None:
    with lock():
        if any(fault["can_be_fetched"] for fault in known_faults()):
            _once("C++", patches, needs_cpp=True)


def known_faults() -> list[GuardFault]:
    return InForce.guard_config["faults"] if InForce.guard_config else []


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
    """Tries the machine's other ptxas releases, for one graph on which the one in force failed."""

    def __init__(self, patches: dict[str, Any]) -> None:
        self._patches = patches
        self._before = list(_passed_over)
        self.failed: list[str] = []

    def try_next(self) -> bool:
        """Switch to the next ptxas that passes the smoke test. Return False if none is left."""
        with lock():
            in_force = InForce.guard_config["ptxas"] if InForce.guard_config else []
            if not in_force:
                return False
            self.failed += in_force
            response = self._response_without(self.failed)
            offered = (
                response["guard_config"]["ptxas"] if response and response["guard_config"] else []
            )
            if not response or not offered or set(offered) & set(self.failed):
                return False
            self._switch(response, self.failed)
            _announce_repairs(response)
            return True

    def restore(self) -> None:
        """Go back to the ptxas that was in force before this graph, since no other did better."""
        with lock():
            response = self._response_without(self._before) if self._has_switched() else None
            if response:
                self._switch(response, self._before)

    def _has_switched(self) -> bool:
        return bool(self.failed) and _passed_over != self._before

    def _response_without(self, failed: list[str]) -> Response | None:
        assert InForce.guard_config
        response = _send(InForce.guard_config, self._patches, failed_ptxas=failed)
        return (
            response if response and response["report"]["status"] in ("ready", "repaired") else None
        )

    def _switch(self, response: Response, passed_over: list[str]) -> None:
        assert InForce.guard_config
        _passed_over[:] = passed_over
        _adopt(InForce.guard_config, response, self._patches)
