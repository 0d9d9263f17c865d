"""Stop the checks on an accelerator that tcprov does not serve."""

from __future__ import annotations

from tcprov.report import info

from .context import CheckResult, Context


def check(context: Context) -> CheckResult:
    torch, triton = context.machine.torch, context.machine.triton
    if torch and torch.other_platform:
        what = f"torch {torch.version} is built for {torch.other_platform}"
    elif triton and triton.backends and "nvidia" not in triton.backends and not torch:
        what = f"{triton} has no NVIDIA backend"
    else:
        return CheckResult()
    message = f"{what}, which needs no ptxas. tcprov repairs only what NVIDIA GPUs need."
    return CheckResult(
        (info("platform-not-provisioned", message),), is_checked=False, ends_run=True
    )
