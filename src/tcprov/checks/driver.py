"""Decide which driver to provision for, or explain why there is no GPU to serve."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from tcprov.cache import hardware
from tcprov.detect import gpus, host
from tcprov.detect.facts import Gpu
from tcprov.manifest import Tool, within
from tcprov.report import error, info, warning

from . import failed_tests
from .context import CheckResult, Context, Lifetime, broken_by, depending_on, with_findings


def check(context: Context) -> CheckResult:
    driver = context.machine.driver
    if driver.library:
        # The nodes of a cluster share a driver version, but each has its own copy of the file. So
        # where the version is known, the file only has to exist.
        result = depending_on(driver.library, kind="exists" if hardware.kernel_driver() else "file")
    else:
        result = depending_on(*driver.searched, kind="exists")
    is_hidden = context.env.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    if hardware.cards() and not driver.gpus and not is_hidden:
        # The kernel lists a card that CUDA does not, as under MIG with no instance. Healthy nodes
        # with that model have the same key, and must not get this result.
        result += CheckResult(lifetime=Lifetime.THIS_NODE)
    if context.machine.gpus:
        return result + _target_driver(context)
    if driver.timed_out:
        return (
            result + failed_tests.timed_out("Asking the NVIDIA driver") + CheckResult(ends_run=True)
        )
    return result + _why_no_gpu(context)


def _oldest_major(served: Sequence[Gpu], tools: Sequence[Tool]) -> int | None:
    """Return the first CUDA major that knows all of these GPUs."""
    majors = [
        min((tool.version[0] for tool in tools if gpu.arch in tool.targets), default=0)
        for gpu in served
    ]
    return max(majors) if majors and all(majors) else None


def _target_driver(context: Context) -> CheckResult:
    machine, manifest = context.machine, context.manifest
    if context.options.driver_cuda:
        return CheckResult(machine=replace(machine, target_driver=context.options.driver_cuda))
    releases = manifest.releases("ptxas", machine.kind)
    needed, own = _oldest_major(machine.gpus, releases), machine.driver.cuda
    if own and (machine.visible_gpus or own[0] >= (needed or 0)):
        return CheckResult(machine=replace(machine, target_driver=own))
    if machine.torch and machine.torch.cuda:
        major, reason = machine.torch.cuda[0], "which torch was built for"
    else:
        rules = (
            manifest.rules_for(machine.triton.release) if machine.triton else manifest.triton[-1]
        )
        accepted = [tool for tool in releases if within(tool.version, *rules.accepts)]
        newest = max((tool.version[0] for tool in releases), default=rules.bundled[0])
        major = _oldest_major(machine.gpus, accepted) or needed or newest
        reason = "the oldest that supports these GPUs with this Triton"
    message = f"The target's driver is not known, so CUDA {major} is assumed, {reason}."
    assumed = info("driver-assumed", message, "name it with --driver-cuda.")
    return CheckResult((assumed,), machine=replace(machine, target_driver=(major,)))


def _why_no_gpu(context: Context) -> CheckResult:
    driver, torch = context.machine.driver, context.machine.torch
    if gpus.does_not_start(driver):
        message = f"The NVIDIA driver does not start ({gpus.why_it_fails(driver)})."
        hint = "run `nvidia-smi`; after a driver update, restart the machine."
        if "compat" in (driver.library or ""):
            hint = f"take {os.path.dirname(driver.library or '')} off the library path."
        return broken_by(error("driver-failed", message, hint), "eager") + CheckResult(
            lifetime=Lifetime.THIS_NODE
        )
    visible = context.env.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and driver.library:
        return with_findings(
            info("no-gpu", f"No GPU is visible with CUDA_VISIBLE_DEVICES={visible!r}.")
        )
    if host.is_container(context.env) and torch and torch.cuda:
        message = f"This container has no GPU, though torch {torch.version} is built for one."
        hint = "start it with `docker run --gpus all` (Apptainer: --nv). Image builds use --arch."
        return with_findings(warning("container-without-gpu", message, hint))
    hint = "to prepare for another machine's GPU, name it with --arch."
    stub = f" ({driver.loader_fault})" if driver.loader_fault and not driver.library else ""
    return with_findings(
        info("no-gpu", f"There is no NVIDIA GPU here, or no driver for it{stub}.", hint)
    )
