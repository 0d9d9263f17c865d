"""Speed up the quick smoke test on a GPU by starting its likely child processes all at once.

A check that asks for the same child gets the one that is under way. The others are cancelled.
"""

from __future__ import annotations

from dataclasses import replace

from tcprov.checks import cxx_compiler, ptxas
from tcprov.detect import gpus
from tcprov.detect.facts import Driver
from tcprov.detect.packages import find_machine
from tcprov.environment import default_folders, program_folders
from tcprov.interpreters import package_folders
from tcprov.model import Plan, Request
from tcprov.process.children import Runner
from tcprov.smoke import cuda_utils
from tcprov.system import native

from . import image_build


def take(request: Request, runner: Runner) -> None:
    folders = package_folders(request.path)
    if not request.may_rely_on_image_build or len(folders) < 2 or not native.has_gpu_device():
        return
    ahead, builds = runner.ahead(), image_build.find(request)
    if not builds and not request.allows_quick_test:
        return
    gpus.start_asking(ahead, gpus.SONAME)
    repairs = _likely_repairs(builds[0], request) if builds else {}
    ptxas.start_quick_tests(ahead, request, f"{folders['torch']}/torch", repairs)
    if builds:
        return
    cuda_utils.start(ahead, {}, with_driver=True)
    # With no GPU named, this probe imports nothing, and so answers well before the driver does.
    torch = find_machine(runner, Driver(), (), ()).torch
    if torch:
        cxx_compiler.start_test(ahead, torch)


def _likely_repairs(build: Plan, request: Request) -> dict[str, str]:
    """Return the variables that the test kernels will get, if this node needs the build's."""
    moved, _ = program_folders.repair(replace(build.folders, split=()), request)
    moved.pop(default_folders.TEMPORARY, None)
    assemblers = {
        name: path
        for name, path in build.report.env.items()
        if name.startswith("TRITON_PTXAS") and path
    }
    return {**image_build.compilers_of(build).env, **moved, **assemblers}
