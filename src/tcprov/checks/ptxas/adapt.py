"""The last resort: an adapter in place of ptxas, kept only if the smoke test passes with it.

It can compile for another target, and assemble with nvJitLink.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from tcprov import activation
from tcprov.capabilities import BrokenCapability
from tcprov.checks import hints
from tcprov.checks.context import CheckResult, Context, depending_on, with_findings
from tcprov.detect import ptxas as detect
from tcprov.detect.facts import Gpu, these_gpus
from tcprov.download.store import file_hash, short_hash
from tcprov.process.children import PROBES
from tcprov.report import Finding, PtxasUse, fixed, info
from tcprov.smoke.kernels import KernelResults
from tcprov.smoke.torch_runs import TorchTest
from tcprov.versions import dotted

from . import explain, fit, kernel_tests
from .routes import Route, ptx_version, routes
from .search import Search

FIRST_TRITON = (3, 0)
_NEW_FLAGS = {"--regAllocOptLevel": (12, 2)}  # Triton passes it from 3.7; it only tunes
_ADAPTER = PROBES / "ptxas_adapter.py"
_LAUNCHER = '#!/bin/sh\nexec {python} -IS "${{0%/*}}/../adapter.py" "$@"\n'


def might_serve(search: Search) -> bool:
    can_adapt = search.context.machine.can_adapt and search.triton.release >= FIRST_TRITON
    if not can_adapt or search.context.request.failed_ptxas or search.torch_cannot_run():
        return False
    gpus = search.context.machine.gpus
    return all(next(routes(search, gpu), None) for gpu in gpus)


def adapted(search: Search, problem: Finding, must_do_dot: bool) -> CheckResult | None:
    """`problem` is what the real ptxas left; None where no route cures it."""
    if not might_serve(search):
        return None
    ways = {gpu: routes(search, gpu) for gpu in search.context.machine.gpus}
    taken: dict[Gpu, Route] = {}
    failing = list(ways)
    while failing:
        for gpu in failing:
            route = next(ways[gpu], None)
            if not route:
                return None
            taken[gpu] = route
        result = _install(search, taken.values())
        if not search.context.can_test:
            break
        tested, failing = _test(search, search.context.after(result), taken, must_do_dot)
        result += tested
    return _described(search, problem, taken.values()) + result


def _claimed_release(search: Search, taken: Collection[Route]) -> str:
    """Triton chooses its PTX by this, and refuses a release outside its range."""
    oldest, newest = search.rules.accepts
    release = max(route.assembler.version[:2] for route in taken)
    return dotted(max(oldest, min(release, newest or release)))


def _install(search: Search, taken: Collection[Route]) -> CheckResult:
    context, triton = search.context, search.triton
    targets = {route.gpu.capability: route.compiled_as for route in taken if route.compiled_as}
    steps = {
        route.gpu.capability: {
            "compiled_as": route.compiled_as,
            "target": route.target,
            "assembler": route.assembler.path,
            "is_nvjitlink": route.is_nvjitlink,
            "ptx_version": ptx_version(route.assembler.version),
            "unknown_flags": [
                f for f, first in _NEW_FLAGS.items() if route.assembler.version < first
            ],
        }
        for route in taken
    }
    versions = [route.assembler.version for route in taken]
    name = f"tcprov-{short_hash(steps, versions, file_hash(_ADAPTER))}"
    plan = {
        "name": name,
        "claims": _claimed_release(search, taken),
        "routes": steps,
        "targets": targets,
    }
    result = depending_on(*(route.assembler.path for route in taken))
    # The variable that Triton reads follows from the target that it is given.
    as_given = tuple(Gpu(route.compiled_as or route.gpu.capability) for route in taken)
    for slot in detect.find_slots(
        context.runner, replace(context.machine, gpus=as_given), triton, search.rules
    ):
        adapter = _write(context, {**plan, "former": slot.in_use[-1].path})
        result += CheckResult(env={slot.variable: str(adapter)}) + depending_on(adapter)
    if targets:
        module = os.path.realpath(f"{triton.folder}/__init__.py")
        is_for_here = bool(context.machine.visible_gpus) and not context.options.driver_cuda
        retargeting = {
            "name": name,
            "triton": [module, int(os.stat(module).st_mtime)],
            "driver": context.machine.target_driver[0] if is_for_here else None,
            "gpus": targets,
        }
        shim_path = context.prepending("PYTHONPATH", activation.SHIM_FOLDER)
        result += CheckResult(
            env={activation.TARGETS_VARIABLE: json.dumps(retargeting)}, probe_env=shim_path
        )
    uses = (
        PtxasUse(
            route.gpu.arch,
            dotted(route.assembler.version),
            route.assembler.path,
            route.assembler.origin,
            f"sm_{route.compiled_as}" if route.compiled_as else None,
        )
        for route in taken
    )
    return result + CheckResult(ptxas=tuple(uses)) + kernel_tests.separate_caches(search, name)


def _write(context: Context, plan: dict[str, object]) -> Path:
    launcher = _LAUNCHER.format(python=shlex.quote(context.runner.python))

    def fill(folder: Path) -> None:
        shutil.copyfile(_ADAPTER, folder / "adapter.py")
        (folder / "plan.json").write_text(json.dumps(plan))
        (folder / "bin").mkdir()
        (folder / "bin/ptxas").write_text(launcher, errors="surrogateescape")

    name = f"adapted-ptxas-{short_hash(plan, launcher)}"
    hashed = ["bin/ptxas", "adapter.py", "plan.json"]
    return context.downloader.plain_store.build(name, fill, hashed=hashed) / "bin/ptxas"


def _passes(search: Search, route: Route, results: KernelResults, must_do_dot: bool) -> bool:
    if results.fatal or any(failure.wrong_values for failure in results.failures.values()):
        return False
    requirement = next(
        requirement
        for requirement in search.requirements.values()
        if route.gpu in requirement.slot.gpus
    )
    if fit.advisories(requirement, route.assembler, reproduced=True):
        return False
    return not (must_do_dot and "dot" in results.failures)


def _test(
    search: Search, context: Context, taken: dict[Gpu, Route], must_do_dot: bool
) -> tuple[CheckResult, list[Gpu]]:
    """What was shown, and the GPUs whose route has failed."""
    results = {gpu: kernel_tests.start(search, gpu, context.probe_env).results() for gpu in taken}
    for failure in (f for result in results.values() for f in result.failures.values()):
        inconclusive = hints.inconclusive(failure)
        if inconclusive:
            return inconclusive, []
    failing = [gpu for gpu in taken if not _passes(search, taken[gpu], results[gpu], must_do_dot)]
    result = CheckResult(proof="ran" if all(r.launched for r in results.values()) else "compiled")
    for gpu, kernels in results.items():
        result += kernel_tests.split_failure(gpu, kernels)
        if "dot" in kernels.failures:
            result += with_findings(
                explain.dot_fails(search.triton.version, (gpu,), kernels.failures["dot"].cause)
            )
    if failing or not kernel_tests.wants_inductor(context):
        return result, failing
    run = TorchTest(context.runner, context.machine, "inductor", context.probe_env).result()
    if run.failure and run.failure.ptxas_could_cure and not run.failure.is_inconclusive:
        return result, [gpu for gpu in taken if gpu.capability not in run.gpus_done][:1]
    return result + CheckResult(inductor_run=run), []


def _remedy(route: Route) -> str:
    version = dotted(route.assembler.version)
    parts = (
        [f"nvJitLink {version} from torch's wheels"]
        if route.is_nvjitlink
        else [explain.described(route.assembler)]
    )
    if route.compiled_as:
        parts.append(f"compiling for {route.gpu.arch} as sm_{route.compiled_as}")
    if not route.crosses_families:
        parts.append("at full speed")
    return ", ".join(parts)


def _described(search: Search, problem: Finding, taken: Collection[Route]) -> CheckResult:
    remedy = "; and ".join(dict.fromkeys(map(_remedy, taken)))
    result = with_findings(fixed(problem.code, problem.message, remedy))
    for route in (route for route in taken if route.compiled_as):
        lacks = "Kernels that need what only this GPU has will not compile"
        if route.crosses_families:
            lacks = (
                "tl.dot and flex attention are slower, and kernels that need newer features "
                "(TMA, clusters) will not compile"
            )
        gpu = these_gpus((route.gpu,))
        message = f"For {gpu}, Triton is given the target sm_{route.compiled_as}. {lacks}."
        cost = info("other-target", message, problem.hint)
        evidence = f"tcprov compiles for {route.gpu.arch}"
        fault = BrokenCapability("own-target", cost, is_certain=True, evidence=evidence)
        result += CheckResult((cost,), broken=(fault,))
    return result
