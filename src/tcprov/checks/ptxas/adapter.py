"""The last resort: an adapter that stands in for ptxas, if the smoke test passes with it.

The adapter can assemble code that Triton made for another target, and can assemble with nvJitLink.
`probes/ptxas_adapter.py` is the program itself.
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
from tcprov.checks import failed_tests
from tcprov.checks.context import CheckResult, Context, depending_on, noting, with_findings
from tcprov.checks.notes import ChosenPtxas, ProbeVariables, ProofSoFar
from tcprov.detect import ptxas as detect
from tcprov.detect.facts import Gpu, these_gpus
from tcprov.download.store import file_hash, short_hash
from tcprov.faults import Fault
from tcprov.process.children import PROBES
from tcprov.report import Finding, PtxasUse, fixed, info
from tcprov.smoke.kernels import KernelResults
from tcprov.versions import dotted

from . import findings, fit, kernel_tests
from .kernel_tests import Setup, Trial
from .routes import Route, ptx_version, routes
from .search import Search

FIRST_TRITON = (3, 0)
# The first ptxas release that knows each flag. Triton 3.7 passes this one, which only tunes the
# code.
_NEW_FLAGS = {"--regAllocOptLevel": (12, 2)}
_FIRST_WITH_FP8_DOT = (12, 4)  # for sm_89
_COST_OF_NVJITLINK = (
    "which ignores setmaxnreg (one warp-specialised matmul kept its speed on an H200, but a kernel "
    "that needs the extra registers may be slower)"
)
_ADAPTER = PROBES / "ptxas_adapter.py"
_LAUNCHER = '#!/bin/sh\nexec {python} -IS "${{0%/*}}/../adapter.py" "$@"\n'


def might_serve(search: Search) -> bool:
    can_adapt = search.context.machine.can_adapt and search.triton.release >= FIRST_TRITON
    if not can_adapt or search.context.request.failed_ptxas or search.torch_cannot_run():
        return False
    gpus = search.context.machine.gpus
    return all(next(routes(search, gpu), None) for gpu in gpus)


class AdapterRoutes:
    """Proposes one route for each GPU, and moves a GPU on to its next route when its test fails."""

    def __init__(self, search: Search, must_do_dot: bool) -> None:
        self._search = search
        self._must_do_dot = must_do_dot  # the real ptxas fails on nothing but tl.dot
        self._routes = {gpu: routes(search, gpu) for gpu in search.context.machine.gpus}
        self._taken: dict[Gpu, Route] = {}
        self._failing = list(self._routes)
        self._result: CheckResult | None = None

    def propose(self) -> Setup | None:
        self._result = None
        for gpu in self._failing:
            route = next(self._routes[gpu], None)
            if not route:
                return None
            self._taken[gpu] = route
        self._result = _install(self._search, self._taken.values())
        env = self._search.context.after(self._result).probe_env
        return Setup(env, [(gpu, env) for gpu in self._taken])

    def judge(self, trial: Trial) -> bool:
        assert self._result
        by_gpu = dict(zip(self._taken, trial.kernels, strict=True))
        for failure in (f for results in trial.kernels for f in results.failures.values()):
            if inconclusive := failed_tests.inconclusive(failure):
                self._result += inconclusive
                return True
        self._failing = [gpu for gpu in by_gpu if not self._passes(gpu, by_gpu[gpu])]
        if self._failing:
            return False

        run = trial.inductor.result() if trial.inductor else None
        if run and run.failure and run.failure.ptxas_could_cure and not run.failure.is_inconclusive:
            self._failing = [gpu for gpu in by_gpu if gpu.capability not in run.gpus_done][:1]
            return not self._failing
        self._result += noting(ProofSoFar(trial.proof), *filter(None, [run]))
        for gpu, results in by_gpu.items():
            self._result += kernel_tests.workaround_failure(gpu, results)
            if dot := results.failures.get("dot"):
                version = self._search.triton.version
                self._result += with_findings(findings.dot_fails(version, (gpu,), dot.cause))
        return True

    def _passes(self, gpu: Gpu, results: KernelResults) -> bool:
        if results.fatal or any(failure.wrong_values for failure in results.failures.values()):
            return False
        requirement = self._search.requirement_of(gpu)
        if fit.advisories(requirement, self._taken[gpu].assembler, reproduced=True):
            return False
        return not (self._must_do_dot and "dot" in results.failures)

    def conclusion(self, problem: Finding) -> CheckResult | None:
        """Return the cure for what the real ptxas left broken, or None if no route is one."""
        return self._result and _described(problem, self._taken.values()) + self._result


def _claimed_release(search: Search, taken: Collection[Route]) -> str:
    """Return the release that the adapter says it is.

    Triton chooses its PTX version by that, and refuses a release outside its own range.
    """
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
    # The name goes into the keys of kernel caches, which containers with different homes share.
    versions = [route.assembler.version for route in taken]
    without_paths = {gpu: {**step, "assembler": None} for gpu, step in steps.items()}
    name = f"tcprov-{short_hash(without_paths, versions, file_hash(_ADAPTER))}"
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
            env={activation.TARGETS_VARIABLE: json.dumps(retargeting)},
            notes=(ProbeVariables(shim_path),),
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
    return result + noting(ChosenPtxas(tuple(uses))) + kernel_tests.separate_caches(search, name)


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


def _remedy(route: Route) -> str:
    version = dotted(route.assembler.version)
    parts = (
        [f"nvJitLink {version} from torch's wheels"]
        if route.is_nvjitlink
        else [f"{findings.described(route.assembler)}, through tcprov's adapter"]
    )
    if route.compiled_as:
        parts.append(f"compiling for {route.gpu.arch} as sm_{route.compiled_as}")
    if route.is_nvjitlink and route.gpu.capability >= 90 and not route.crosses_families:
        parts.append(_COST_OF_NVJITLINK)
    if (
        route.assembler.version < _FIRST_WITH_FP8_DOT
        and (route.compiled_as or route.gpu.capability) == 89
    ):
        parts.append("which cannot assemble a tl.dot in fp8")
    return ", ".join(parts)


def _described(problem: Finding, taken: Collection[Route]) -> CheckResult:
    remedy = "; and ".join(dict.fromkeys(map(_remedy, taken)))
    result = with_findings(fixed(problem.code, problem.message, remedy))
    for route in (route for route in taken if route.compiled_as):
        lacks = "Kernels that need what only this GPU has will not compile"
        if route.crosses_families:
            lacks = (
                "tl.dot and flex attention are slower, and kernels that need newer features "
                "(TMA, clusters, NVFP4) will not compile"
            )
        gpu = these_gpus((route.gpu,))
        message = f"For {gpu}, Triton is given the target sm_{route.compiled_as}. {lacks}."
        cost = info("other-target", message, problem.hint)
        evidence = f"tcprov compiles for {route.gpu.arch}"
        fault = Fault("own-target", cost, is_certain=True, evidence=evidence)
        result += CheckResult((cost,), faults=(fault,))
    return result
