"""What a real ptxas and an adapted one share: the kernels that test them, and their own caches."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tcprov.manifest import Advisory, within
from tcprov.parts.context import Context, Outcome
from tcprov.process.children import Runner
from tcprov.smoke.kernels import CANARIES, REQUIRED, KernelTest
from tcprov.survey.facts import FIRST_VARIABLE, Gpu
from tcprov.warm import program_folders

from .obtain import Search

CACHE_KEY_TAG = "TORCH_COMPILE_CACHE_KEY_TAG"
FIRST_TORCH_WITH_TAG = (2, 6)


def canaries(search: Search) -> dict[str, Advisory]:
    return {
        advisory.canary: advisory
        for advisory in search.context.manifest.advisories
        if advisory.canary in CANARIES and within(search.triton.release, *advisory.triton)
    }


def start(search: Search, gpu: Gpu, env: Mapping[str, str | None]) -> KernelTest:
    context = search.context
    if not context.can_launch or gpu.index is None:
        return KernelTest(context.runner, gpu, [*REQUIRED, "dot"], env)
    kernels = [*REQUIRED, *canaries(search), "dot"]
    return KernelTest(
        context.runner, gpu, kernels, env, "torch" if context.machine.torch_gpus else "libcuda"
    )


def start_quick(runner: Runner, gpu: Gpu, env: Mapping[str, str | None]) -> KernelTest:
    """With no torch. It has every canary, so that it can start before Triton's release is known."""
    return KernelTest(runner, gpu, [*REQUIRED, *CANARIES, "dot"], env, "libcuda")


def start_quick_tests(runner: Runner, torch_folder: str) -> None:
    """Those that a healthy machine's first GPU will get."""
    first, torchs = Gpu(0, index=0), f"{torch_folder}/bin/ptxas"
    start_quick(runner, first, {})
    if os.path.exists(torchs):
        start_quick(runner, first, {FIRST_VARIABLE: torchs})


def wants_inductor(context: Context) -> bool:
    torch = context.machine.torch
    return bool(torch and torch.cuda) and not context.is_blocked


def separate_caches(search: Search, tag: str) -> Outcome:
    """Inductor's cache, and Triton 2.0's, would hand out kernels made by the former ptxas."""
    context, torch = search.context, search.context.machine.torch
    split = [program_folders.TRITON] if "cache-ignores-ptxas" in search.rules.quirks else []
    env = {}
    if torch and torch.release >= FIRST_TORCH_WITH_TAG:
        former = context.env.get(CACHE_KEY_TAG)
        env[CACHE_KEY_TAG] = f"{former}-{tag}" if former else tag
    elif torch:
        split.append(program_folders.INDUCTOR)
    return Outcome(env=env, folders=context.folders.replace(split=split, subfolder=tag))
