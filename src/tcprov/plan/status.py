"""From findings to a status."""

from __future__ import annotations

from collections.abc import Sequence

from tcprov.parts.triton_install import SUSPECTS
from tcprov.report import Finding

_PASSING = ("probe-timeout", "gpu-busy", "check-crashed", "driver-failed")
_INCONCLUSIVE = ("probe-timeout", "gpu-busy", "check-crashed", "platform-not-provisioned")
_UNEXPLAINED = ("smoke-failed", "inductor-fails", "triton-broken")
ABILITIES = {
    "python-too-new": "dynamo",
    "nvcc-unavailable": "extensions",
    "nvcc-host-compiler": "extensions",
}
_NO_EAGER = ("torch-broken", "torch-no-code", "torch-too-new-for-driver", "eager-fails")


def blocks_inductor(findings: Sequence[Finding]) -> bool:
    """Inductor does not need nvcc, so a missing one forces no fallback."""
    return any(f.severity == "error" and not f.code.startswith("nvcc-") for f in findings)


def is_inconclusive(findings: Sequence[Finding]) -> bool:
    return any(finding.code in _INCONCLUSIVE for finding in findings)


def eager_fails(findings: Sequence[Finding]) -> bool:
    return any(finding.code in _NO_EAGER for finding in findings)


def may_pass(findings: Sequence[Finding]) -> bool:
    return any(finding.code in _PASSING for finding in findings)


def status(findings: Sequence[Finding], has_eager: bool, has_changes: bool) -> str:
    if blocks_inductor(findings):
        return "fallback" if has_eager and not eager_fails(findings) else "unusable"
    if is_inconclusive(findings):
        return "unchecked"
    return "repaired" if has_changes else "ready"


def with_suspects_blamed(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    unexplained = any(finding.code in _UNEXPLAINED for finding in findings)
    return tuple(
        finding.replace(severity="error") if unexplained and finding.code in SUSPECTS else finding
        for finding in dict.fromkeys(findings)
    )
