"""Check that torch imports, accepts this Python, and has code for these GPUs.

If torch has only PTX for a GPU, the driver compiles it, and its cache must be able to keep the
result.
"""

from __future__ import annotations

from dataclasses import replace

from tcprov.detect.facts import Torch, these_gpus
from tcprov.environment import default_folders, program_folders
from tcprov.report import error, fixed, warning
from tcprov.smoke import variables
from tcprov.smoke.failure import Failure
from tcprov.smoke.torch_runs import TorchBuild, TorchBuildProbe
from tcprov.wording import megabytes

from . import failed_tests, hints
from .context import CheckResult, Context, broken_by, with_findings

JIT_CACHE_BYTES = 4 << 30  # the largest size that the driver accepts
_DEFAULT_JIT_CACHE_BYTES = 1 << 30


def check(context: Context) -> CheckResult:
    torch = context.machine.torch
    if not torch:
        return CheckResult()
    build = context.torch_build.answer()
    if build.failure and not build.failure.timed_out and context.probe_env:
        # That probe started before the repairs, and one of them may cure the import.
        build = TorchBuildProbe(context.runner, context.probe_env).answer()
    if build.failure:
        return failed_tests.inconclusive(build.failure) or _broken(context, build.failure)
    result = CheckResult()
    if build.refusal:
        message = (
            f"torch {torch.version} cannot compile on Python {context.machine.python.abi} "
            f"({build.refusal.rstrip('.')}). torch.compile will return the model as it is, "
            "except where only the hook activates tcprov."
        )
        hint = f"use an older Python, or a newer torch: {hints.install_torch(context)}"
        result = broken_by(
            error("python-too-new", message, hint), "dynamo", is_certain=True, is_fatal=True
        )
    if torch.cuda and context.machine.gpus:
        result += _code_for_gpus(context, torch, build)
    return result


def _broken(context: Context, failure: Failure) -> CheckResult:
    def passes_with(changes: variables.Changes) -> bool:
        probe = TorchBuildProbe(context.runner, {**context.probe_env, **changes})
        return not probe.answer().failure

    culprit = variables.culprit(context.request.environ, passes_with)
    return broken_by(hints.torch_broken(context, failure.cause, culprit), "eager")


def _code_for_gpus(context: Context, torch: Torch, build: TorchBuild) -> CheckResult:
    gpus, built = context.machine.gpus, f"torch {torch.version} (built for {' '.join(build.archs)})"
    with_ptx = tuple(gpu for gpu in gpus if build.code_for(gpu) == "ptx")
    result = CheckResult()
    no_code = hints.torch_lacks_code(context, build)
    is_reported = any(finding.code == "torch-no-code" for finding in context.so_far.findings)
    if no_code and not is_reported:
        result = broken_by(no_code, "eager", is_certain=True)
    if with_ptx:
        message = (
            f"{built} has no ready code for {these_gpus(with_ptx)}, "
            "so the driver compiles torch's kernels at first use, which can take many minutes."
        )
        result += with_findings(warning("torch-ptx-only", message, hints.install_torch(context)))
    if with_ptx or _number(context, "CUDA_FORCE_PTX_JIT") == 1:
        result += _keep_drivers_results(context)
    return result


def _number(context: Context, variable: str) -> int | None:
    text = context.env.get(variable, "").strip()
    return int(text) if text.isdecimal() else None


def _keep_drivers_results(context: Context) -> CheckResult:
    result = CheckResult(
        notes=(
            program_folders.also_using(context.folders, default_folders.DRIVER_JIT, context.env),
        ),
        machine=replace(context.machine, driver_compiles_torch=True),
    )
    if _number(context, "CUDA_CACHE_DISABLE"):
        problem = (
            "CUDA_CACHE_DISABLE turns the driver's JIT cache off, "
            "so it compiles torch's kernels again at every start."
        )
        repair = fixed("jit-cache-disabled", problem, "CUDA_CACHE_DISABLE=0")
        result += CheckResult((repair,), {"CUDA_CACHE_DISABLE": "0"})
    size = _number(context, "CUDA_CACHE_MAXSIZE")
    if size is None:
        size = _DEFAULT_JIT_CACHE_BYTES
    if size < JIT_CACHE_BYTES:
        problem = f"The driver's JIT cache holds only {megabytes(size)}; torch can overflow it."
        repair = fixed("jit-cache-too-small", problem, f"CUDA_CACHE_MAXSIZE={JIT_CACHE_BYTES}")
        result += CheckResult((repair,), {"CUDA_CACHE_MAXSIZE": str(JIT_CACHE_BYTES)})
    return result
