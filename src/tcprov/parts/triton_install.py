"""Faults of the user's torch and Triton. tcprov never touches those, so each names its cure."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from tcprov.manifest import Manifest, Version
from tcprov.parts.ptxas.explain import torch_for_cuda, update_driver
from tcprov.report import Finding, error, info, warning
from tcprov.survey.facts import Gpu, Packages, Python, Torch, Triton, these_gpus
from tcprov.warm.parsing import dotted

# Warnings while the smoke test passes, and the likely cause when it does not.
SUSPECTS = ("triton-mismatch", "triton-owned-twice")


def other_platform(packages: Packages) -> Finding | None:
    torch, triton = packages.torch, packages.triton
    if torch and torch.other_platform:
        what = f"torch {torch.version} is built for {torch.other_platform}"
    elif triton and triton.backends and "nvidia" not in triton.backends and not torch:
        what = f"{triton} has no NVIDIA backend"
    else:
        return None
    message = f"{what}, which needs no ptxas. tcprov provisions only NVIDIA GPUs."
    return info("platform-not-provisioned", message)


def no_torch(packages: Packages, python: str) -> Finding:
    if packages.torch_error:
        return torch_broken(packages.torch_error)
    missing = "torch is not" if packages.triton else "Neither torch nor Triton is"
    hint = "pip install torch, or name another environment with --python."
    return error("torch-missing", f"{missing} installed for {python}.", hint)


def torch_broken(cause: str) -> Finding:
    message = f"torch cannot be imported: {cause.splitlines()[0]}"
    return error("torch-broken", message, "pip install --force-reinstall torch")


def python_too_new(torch: Torch, python: Python, refusal: str) -> Finding:
    message = (
        f"torch {torch.version} cannot compile on Python {python.abi} ({refusal.rstrip('.')}). "
        "torch.compile will return the model as it is, but not by way of the hook."
    )
    return error("python-too-new", message, "pip install -U torch, or use an older Python.")


def timed_out(what: str) -> Finding:
    hint = "allow more seconds with TCPROV_TIMEOUT, then run `tcprov ensure --refresh`."
    return warning("probe-timeout", f"{what} did not finish in time.", hint)


def wanted_triton(torch: Torch | None, manifest: Manifest) -> tuple[str, str] | None:
    """From torch's own metadata, else from the table."""
    paired = [rules for rules in manifest.triton if torch and torch.release in rules.torch]
    listed = ("triton", f"=={dotted(paired[0].release)}.*") if paired else None
    return (torch and torch.wants_triton) or listed


def _install_triton(packages: Packages, manifest: Manifest) -> str:
    return shlex.quote("".join(wanted_triton(packages.torch, manifest) or ("triton",)))


def _matches(triton: Triton, specifier: str) -> bool:
    try:
        return SpecifierSet(specifier.split("+")[0]).contains(triton.version.split("+")[0], True)
    except (InvalidSpecifier, ValueError):
        return True


def triton_faults(packages: Packages, manifest: Manifest) -> list[Finding]:
    torch, triton, spec = packages.torch, packages.triton, _install_triton(packages, manifest)
    if not triton:
        message = f"Triton is not installed, and torch {torch and torch.version} needs it on a GPU."
        return [error("triton-missing", message, f"pip install {spec}")]
    findings = []
    if len(triton.owners) > 1:
        names = " ".join(owner.rsplit("-", 1)[0].replace("_", "-") for owner in triton.owners)
        message = f"{' and '.join(triton.owners)} both own {triton.folder}, so its files are a mix."
        hint = f"pip uninstall -y {names} && pip install {spec}"
        findings.append(warning("triton-owned-twice", message, hint))
    wanted = wanted_triton(torch, manifest)
    if torch and wanted and not _matches(triton, wanted[1]):
        message = f"torch {torch.version} is made for {''.join(wanted)}, but {triton} is installed."
        findings.append(warning("triton-mismatch", message, f"pip install {spec}"))
    if triton.timed_out:
        findings.append(timed_out(f"Importing {triton}"))
    elif triton.import_error:
        cause = triton.import_error.splitlines()[0]
        if re.search(r"No module named '(setuptools|distutils|pkg_resources)", triton.import_error):
            message = f"{triton} needs setuptools without declaring it, and it is not installed."
            findings.append(error("setuptools-missing", message, "pip install setuptools"))
        else:
            module = re.search(r"No module named '(?!triton)(\w+)", triton.import_error)
            hint = f"pip install {module[1] if module else '--force-reinstall ' + spec}"
            findings.append(error("triton-broken", f"{triton} cannot be imported: {cause}", hint))
    return findings


def cuda_header_missing(packages: Packages, manifest: Manifest) -> Finding:
    return error(
        "cuda-header-missing",
        f"{packages.triton} builds its launcher with cuda.h, which is missing from its folders.",
        f"pip install --force-reinstall --no-deps {_install_triton(packages, manifest)} "
        "(conda: conda install cuda-cudart-dev cuda-driver-dev)",
    )


def torch_faults(torch: Torch, gpus: tuple[Gpu, ...], driver: Version) -> list[Finding]:
    if not torch.cuda:
        message = f"torch {torch.version} is a CPU-only build, so it cannot use {these_gpus(gpus)}."
        hint = f"{torch_for_cuda(driver[0])}: pip install --force-reinstall torch"
        return [warning("torch-cpu-only", message, hint)]
    if torch.cuda[0] > driver[0]:
        message = (
            f"torch {torch.version} is built for CUDA {dotted(torch.cuda)}, "
            f"and the driver supports only CUDA {dotted(driver)}."
        )
        hint = f"{torch_for_cuda(driver[0])}, or {update_driver(torch.cuda[0])}."
        return [error("torch-too-new-for-driver", message, hint)]
    return []


def code_for(gpu: Gpu, archs: Sequence[str]) -> str | None:
    """`cubin`, `ptx` (which the driver must compile at every start, unless cached) or None."""
    kinds = set()
    for arch in archs:
        match = re.fullmatch(r"(sm|compute)_(\d+)([a-z]?)", arch)
        if not match:
            continue
        built, is_ptx = int(match[2]), match[1] == "compute"
        in_reach = built // 10 == gpu.capability // 10 or (is_ptx and not match[3])
        if built == gpu.capability or (built < gpu.capability and in_reach and match[3] != "a"):
            kinds.add("ptx" if is_ptx else "cubin")
    return min(kinds, default=None)


def torch_code_faults(torch: Torch, archs: Sequence[str], gpus: tuple[Gpu, ...]) -> list[Finding]:
    built = f"torch {torch.version} (built for {' '.join(archs)})"
    none, ptx = (tuple(g for g in gpus if code_for(g, archs) == kind) for kind in (None, "ptx"))
    findings = []
    if none and archs:
        oldest = min(int(digits) for digits in re.findall(r"\d+", " ".join(archs)))
        hint = "install a newer build: pip install -U torch"
        if none[0].capability < oldest:
            hint = "install a torch built for CUDA 12.6 or older, which still has code for it."
        findings.append(
            error("torch-no-code", f"{built} has no code for {these_gpus(none)}.", hint)
        )
    if ptx:
        message = (
            f"{built} has only PTX for {these_gpus(ptx)}, "
            "so the driver compiles torch's kernels at first use, which can take many minutes."
        )
        findings.append(warning("torch-ptx-only", message, "pip install -U torch"))
    return findings


def no_bytecode(torch: Torch) -> Finding:
    return warning(
        "torch-no-bytecode",
        "torch has no bytecode and cannot write any, which triples the time of a first compile.",
        f"run `python -m compileall {shlex.quote(torch.folder)}` as its owner, "
        "or set PYTHONPYCACHEPREFIX to a writable folder (and unset PYTHONDONTWRITEBYTECODE).",
    )
