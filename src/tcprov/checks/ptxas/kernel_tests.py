"""Run the smoke test for a real or an adapted ptxas, and keep its kernels apart in caches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tcprov.activation import PTXAS_TAG_VARIABLE
from tcprov.activation.patches import workarounds
from tcprov.checks.context import CheckResult, Context, noting
from tcprov.checks.notes import WorkaroundFailure
from tcprov.detect.facts import Gpu
from tcprov.environment import default_folders
from tcprov.model import Request
from tcprov.report import Proof
from tcprov.smoke.kernels import REQUIRED, KernelResults, KernelTest
from tcprov.smoke.torch_runs import TorchTest

from .search import Search

CACHE_KEY_TAG = "TORCH_COMPILE_CACHE_KEY_TAG"
FIRST_TORCH_WITH_TAG = (2, 6)


@dataclass(frozen=True)
class Setup:
    """The variables under which to test one set of candidates."""

    inductor: Mapping[str, str]
    kernels: Sequence[tuple[Gpu, Mapping[str, str]]]  # one run of the test kernels for each


def names(request: Request) -> list[str]:
    """Return the test kernels. Those of the workarounds come last, since they patch Triton."""
    return [*REQUIRED, "dot", *(() if request.options.no_workarounds else workarounds.KERNELS)]


def start(search: Search, gpu: Gpu, env: Mapping[str, str | None]) -> KernelTest:
    context, kernels = search.context, names(search.context.request)
    if not context.can_launch or gpu.index is None:
        return KernelTest(context.runner, gpu, kernels, env)
    return KernelTest(
        context.runner, gpu, kernels, env, "torch" if context.machine.torch_gpus else "libcuda"
    )


class Trial:
    """The smoke test of one set of candidates: the test kernels and Inductor, side by side."""

    def __init__(self, search: Search, setup: Setup) -> None:
        context = search.context
        # A GPU in exclusive mode takes one process at a time.
        takes_turns = any(gpu.is_exclusive for gpu in context.machine.gpus)
        self.inductor = None
        if wants_inductor(context):
            self.inductor = TorchTest(context.runner, context.machine, "inductor", setup.inductor)
            if takes_turns:
                self.inductor.result()
        tests = []
        for gpu, env in setup.kernels:
            tests.append(start(search, gpu, env))
            if takes_turns:
                tests[-1].results()
        self.kernels = [test.results() for test in tests]

    @property
    def proof(self) -> Proof:
        return "ran" if all(results.launched for results in self.kernels) else "compiled"

    def cancel(self) -> None:
        """Stop Inductor's test if nobody has waited for it."""
        if self.inductor:
            self.inductor.cancel()


def workaround_failure(gpu: Gpu, results: KernelResults) -> CheckResult:
    """Pass a failure of the kernels of the workarounds on to the check that reports it."""
    failures = [results.failures[name] for name in workarounds.KERNELS if name in results.failures]
    return noting(WorkaroundFailure(gpu, failures[0])) if failures else CheckResult()


def wants_inductor(context: Context) -> bool:
    torch = context.machine.torch
    return bool(torch and torch.cuda) and not context.is_blocked


def separate_caches(search: Search, tag: str) -> CheckResult:
    """Keep the new ptxas's kernels apart in the caches whose keys ignore ptxas.

    Inductor's cache, and Triton 2.0's, would otherwise hand out kernels made by the former ptxas.
    """
    context, torch = search.context, search.context.machine.torch
    split = [default_folders.TRITON] if "cache-ignores-ptxas" in search.rules.quirks else []
    env = {}
    if torch and torch.release >= FIRST_TORCH_WITH_TAG:
        former = context.env.get(CACHE_KEY_TAG)
        # torch reads the first variable even where tcprov is not loaded. The second still keeps
        # the caches apart once the program has set a tag of its own.
        env[CACHE_KEY_TAG] = f"{former}-{tag}" if former else tag
        env[PTXAS_TAG_VARIABLE] = tag
    elif torch:
        split.append(default_folders.INDUCTOR)
    return CheckResult(env=env) + noting(replace(context.folders, split=split, subfolder=tag))
