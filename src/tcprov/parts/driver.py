"""Which GPUs and which driver the work is for."""

from __future__ import annotations

from collections.abc import Sequence

from tcprov.manifest import Tool, TritonRules, Version, within
from tcprov.report import Finding, error, info, warning
from tcprov.survey.facts import Driver, Gpu, Torch, these_gpus

INDUCTOR_MINIMUM = 70
_NO_DEVICE = 100
_DRIVER_ERRORS = {
    803: "the kernel's driver and libcuda are of different versions",
    804: "the forward-compatibility libcuda does not support this GPU",
    802: "the NVSwitch fabric is not up",
}


def wanted_gpus(driver: Driver, archs: Sequence[int]) -> tuple[Gpu, ...]:
    """One GPU of each compute capability. A visible one that matches --arch stands for it."""
    visible: dict[int, Gpu] = {}
    for gpu in driver.gpus:
        visible.setdefault(gpu.capability, gpu)
    return tuple(visible.get(capability, Gpu(capability)) for capability in archs or visible)


def split_too_old(gpus: tuple[Gpu, ...]) -> tuple[tuple[Gpu, ...], list[Finding]]:
    """An old card beside newer ones is left out, unless it is the default device."""
    old = tuple(gpu for gpu in gpus if gpu.capability < INDUCTOR_MINIMUM)
    rest = tuple(gpu for gpu in gpus if gpu not in old)
    if not old:
        return rest, []
    message = f"Inductor needs compute capability 7.0 or more, which rules out {these_gpus(old)}."
    if not rest:
        return (), [error("gpu-too-old", message, "use a GPU from Volta (2017) on.")]
    hint = "keep compiled models on the other GPUs, or hide it with CUDA_VISIBLE_DEVICES."
    if any(gpu.index == 0 for gpu in old):
        return (), [error("gpu-too-old", message, "hide it with CUDA_VISIBLE_DEVICES.")]
    return rest, [warning("gpu-too-old", message, hint)]


def _oldest_major(gpus: Sequence[Gpu], tools: Sequence[Tool]) -> int | None:
    majors = [
        min((tool.version[0] for tool in tools if gpu.arch in tool.targets), default=0)
        for gpu in gpus
    ]
    return max(majors) if majors and all(majors) else None


def target_driver(
    given: Version | None,
    driver: Driver,
    gpus: Sequence[Gpu],
    torch: Torch | None,
    rules: TritonRules,
    releases: Sequence[Tool],
) -> tuple[Version, list[Finding]]:
    if given:
        return given, []
    needed = _oldest_major(gpus, releases)
    is_here = any(gpu.index is not None for gpu in gpus)
    if driver.cuda and (is_here or driver.cuda[0] >= (needed or 0)):
        return driver.cuda, []
    if torch and torch.cuda:
        major, reason = torch.cuda[0], "which torch was built for"
    else:
        accepted = [tool for tool in releases if within(tool.version, *rules.accepts)]
        newest = max((tool.version[0] for tool in releases), default=rules.bundled[0])
        major = _oldest_major(gpus, accepted) or needed or newest
        reason = "the oldest that serves these GPUs with this Triton"
    message = f"The target's driver is not known, so CUDA {major} is assumed, {reason}."
    return (major,), [info("driver-assumed", message, "name it with --driver-cuda.")]


def why_no_gpu(
    driver: Driver, torch: Torch | None, is_container: bool, visible_devices: str | None
) -> Finding:
    if driver.failure or driver.status not in (0, _NO_DEVICE):
        cause = _DRIVER_ERRORS.get(driver.status, "see `nvidia-smi`")
        what = (
            f"asking it {driver.failure}" if driver.failure else f"error {driver.status}: {cause}"
        )
        hint = "run `nvidia-smi`; after a driver update, restart the machine."
        return warning("driver-failed", f"The NVIDIA driver does not start ({what}).", hint)
    if visible_devices is not None and driver.library:
        return info("no-gpu", f"No GPU is visible with CUDA_VISIBLE_DEVICES={visible_devices!r}.")
    if is_container and torch and torch.cuda:
        return warning(
            "container-without-gpu",
            f"This container has no GPU, though torch {torch.version} is built for one.",
            "start it with `docker run --gpus all` (Apptainer: --nv). Image builds use --arch.",
        )
    hint = "to prepare for another machine's GPU, name it with --arch."
    stub = f" ({driver.loader_fault})" if driver.loader_fault and not driver.library else ""
    return info("no-gpu", f"There is no NVIDIA GPU here, or no driver for it{stub}.", hint)
