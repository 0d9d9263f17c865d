"""Warn if torch's NVRTC, with which it compiles some eager operations, does not know a GPU."""

from __future__ import annotations

import glob
import re

from tcprov.detect.facts import these_gpus
from tcprov.report import warning
from tcprov.system import native
from tcprov.versions import dotted, parse_version

from . import hints
from .context import CheckResult, Context, with_findings

_WHEEL = re.compile(r"(nvidia_cuda_nvrtc\w*)-([\d.]+)\.dist-info$")


def check(context: Context) -> CheckResult:
    machine, torch = context.machine, context.machine.torch
    if not torch or not torch.cuda or context.is_broken("eager"):
        return CheckResult()
    patterns = (f"{glob.escape(site)}/nvidia_cuda_nvrtc*.dist-info" for site in machine.python.path)
    wheels = (_WHEEL.search(path) for pattern in patterns for path in sorted(glob.glob(pattern)))
    for wheel in filter(None, wheels):
        version = parse_version(wheel[2])
        if version and version[0] == torch.cuda[0]:
            return _judged(context, wheel[1].replace("_", "-"), version)
    return CheckResult()


def _judged(context: Context, package: str, version: tuple[int, ...]) -> CheckResult:
    """NVRTC knows the same GPUs as the ptxas of its release."""
    releases = context.manifest.releases("ptxas", context.machine.kind)
    own = next((tool for tool in releases if tool.version[:2] == version[:2]), None)
    unknown = tuple(gpu for gpu in context.machine.gpus if own and gpu.arch not in own.targets)
    # The library's name holds its major, so only a later minor can take its place.
    later = (tool for tool in releases if version[:2] < tool.version[:2] < (version[0] + 1,))
    cure = next((tool for tool in later if all(gpu.arch in tool.targets for gpu in unknown)), None)
    if not unknown or not cure:
        return CheckResult()
    message = (
        f"torch's NVRTC {dotted(version)} does not know {these_gpus(unknown)}, so the eager "
        "operations that torch compiles with it may fail."
    )
    requirement = native.quoted(f"{package}=={dotted(cure.version[:2])}.*")
    hint = f"{hints.pip(context)} install --no-deps {requirement}"
    return with_findings(warning("nvrtc-too-old", message, hint))
