"""Speed up the quick smoke test on a GPU by starting its likely child processes all at once.

A check that asks for the same child gets the one that is under way. The others are cancelled.
"""

from __future__ import annotations

from tcprov.checks import cxx_compiler, ptxas
from tcprov.detect import gpus
from tcprov.detect.facts import Driver
from tcprov.detect.packages import find_machine
from tcprov.interpreters import package_folders
from tcprov.model import Request
from tcprov.process.children import Runner
from tcprov.smoke import cuda_utils
from tcprov.system import native


def take(request: Request, runner: Runner) -> None:
    folders = package_folders(request.path)
    if not request.allows_quick_test or len(folders) < 2 or not native.has_gpu_device():
        return
    ahead = runner.ahead()
    gpus.start_asking(ahead, gpus.SONAME)
    ptxas.start_quick_tests(ahead, request, f"{folders['torch']}/torch")
    cuda_utils.start(ahead, {}, with_driver=True)
    # With no GPU named, this probe imports nothing, and so answers well before the driver does.
    torch = find_machine(runner, Driver(), (), ()).torch
    if torch:
        cxx_compiler.start_test(ahead, torch)
