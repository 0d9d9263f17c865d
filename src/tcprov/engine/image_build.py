"""Reuse what `ensure --arch` has tested, as in an image build, at the first start on a real GPU.

That run has provided the compilers and headers, and has seen that Inductor loads. Neither depends
on the GPU, so only the driver, ptxas and the test kernels are left.
"""

from __future__ import annotations

import hashlib
import os
from dataclasses import replace

from tcprov.cache import keys, plans, signatures
from tcprov.checks.context import CheckResult, Context
from tcprov.model import FileSignature, Plan, Request, TestedCompilers


def marking_compilers(before: Context, after: Context) -> CheckResult:
    """Record what the checks of the compilers added, if they ran for a GPU that was only named."""
    if not before.options.arch:
        return CheckResult()
    variables = [name for name in after.so_far.env if after.env[name] != before.env.get(name)]
    codes = [f.code for f in after.so_far.findings if f not in before.so_far.findings]
    return CheckResult(tested_compilers=TestedCompilers(_key(before.request), variables, codes))


def find(request: Request) -> tuple[Plan, ...]:
    """Return the plans of `ensure --arch` that still hold for this environment, newest first."""
    if not request.may_rely_on_image_build:
        return ()
    key = _key(request)
    return tuple(
        plan
        for plan in plans.newest(request)
        if plan.tested_compilers
        and plan.tested_compilers.key == key
        and plan.report.works
        and plan.expires is None
        and all(signatures.is_current(*file) for file in _lasting_files(plan))
    )


def compilers_for(context: Context) -> CheckResult | None:
    """Return the compilers of a build that had this torch and Triton and named these GPUs."""
    machine = context.machine
    packages = {"torch": machine.torch, "triton": machine.triton}
    folders = {name: os.path.dirname(p.folder) for name, p in packages.items() if p}
    for plan in context.image_builds:
        named = {use.arch for use in plan.report.ptxas}
        if plan.packages == folders and machine.gpus and {g.arch for g in machine.gpus} <= named:
            return compilers_of(plan)
    return None


def compilers_of(plan: Plan) -> CheckResult:
    assert plan.tested_compilers
    codes, names = plan.tested_compilers.codes, plan.tested_compilers.variables
    return CheckResult(
        findings=tuple(finding for finding in plan.report.findings if finding.code in codes),
        env={name: value for name, value in plan.report.env.items() if name in names and value},
        depends_on=_lasting_files(plan),
        broken=tuple(fault for fault in plan.broken if fault.finding.code in codes),
    )


def _lasting_files(plan: Plan) -> tuple[FileSignature, ...]:
    """Leave out the driver's library, which a container gets only when it starts."""
    return tuple(f for f in plan.files if not os.path.basename(f.path).startswith("libcuda.so"))


def _key(request: Request) -> str:
    """Hash what the plan's own key holds, without what differs between a build and a start."""
    options = replace(request.options, arch=(), arch_brand=None, driver_cuda=None)
    environ = {name: text for name, text in request.environ.items() if name != "LD_LIBRARY_PATH"}
    anywhere = Request(options, environ, python=request.interpreter)
    return hashlib.sha256(keys.key(anywhere, request.inductor_settings).encode()).hexdigest()
