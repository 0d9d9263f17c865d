"""The caches of Triton, Inductor and the driver: which are used, and how they are kept apart."""

from __future__ import annotations

from collections.abc import Sequence

from .. import folders
from ..facts import Gpu
from ..job import Job
from ..manifest import TritonRules
from ..messages import megabytes
from ..plan.packages import code_for
from ..report import warning
from ..survey.kernel_caches import first_damaged_file

CACHE_KEY_TAG = "TORCH_COMPILE_CACHE_KEY_TAG"
FIRST_TORCH_WITH_TAG = (2, 6)
JIT_CACHE_BYTES = 4 << 30  # the most that the driver takes; its default is 1 GiB


def _use_folder(job: Job, variable: str) -> None:
    needs, folder = job.folders, folders.folder_of(variable, job.settings.environ)
    refusing = [folder] if folder and folders.refuses_writes(folder) else []
    job.folders = needs.replace(used=[*needs.used, variable], refusing=[*needs.refusing, *refusing])


def plan_folders(job: Job) -> None:
    """Name the folders that every later call will check."""
    _use_folder(job, folders.TEMPORARY)
    if job.packages.torch:
        _use_folder(job, folders.INDUCTOR)
    if not job.gpus:
        return
    _use_folder(job, folders.TRITON)
    folder = folders.folder_of(folders.TRITON, job.settings.environ)
    damaged = folder and first_damaged_file(folder)
    if damaged:
        job.watch(damaged)
        message = f"Triton's cache holds a damaged file, {damaged}."
        hint = f"delete {folder}, which Triton will fill again, or move it with TRITON_CACHE_DIR."
        job.findings.append(warning("cache-corrupt", message, hint))


def separate_by_ptxas(job: Job, rules: TritonRules) -> None:
    """Inductor's cache, and Triton 2.0's, would hand out kernels made by the former ptxas."""
    if not any(name.startswith("TRITON_PTXAS") for name in job.env):
        return
    tag = "tcprov-ptxas-" + "-".join(sorted({use.version for use in job.ptxas}))
    split = [folders.TRITON] if "cache-ignores-ptxas" in rules.quirks else []
    torch = job.packages.torch
    if torch and torch.release >= FIRST_TORCH_WITH_TAG:
        former = job.settings.environ.get(CACHE_KEY_TAG)
        job.env[CACHE_KEY_TAG] = f"{former}-{tag}" if former else tag
    elif torch:
        split.append(folders.INDUCTOR)
    job.folders = job.folders.replace(split=split, subfolder=tag)


def _number(job: Job, variable: str) -> int | None:
    text = job.settings.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None


def will_jit(job: Job, archs: Sequence[str], gpus: Sequence[Gpu]) -> bool:
    is_forced = bool(gpus) and _number(job, "CUDA_FORCE_PTX_JIT") == 1
    return is_forced or any(code_for(gpu, archs) == "ptx" for gpu in gpus)


def repair_jit(job: Job) -> bool:
    """Let the driver keep what it compiles, so the wait is paid once. True if anything changed."""
    if folders.DRIVER_JIT in job.folders.used:
        return False
    before = job.repaired_env()
    _use_folder(job, folders.DRIVER_JIT)
    wait = "so it compiles torch's kernels again at every start."
    if _number(job, "CUDA_CACHE_DISABLE"):
        job.env["CUDA_CACHE_DISABLE"] = "0"
        problem = f"CUDA_CACHE_DISABLE turns the driver's JIT cache off, {wait}"
        job.fix("jit-cache-disabled", problem, "CUDA_CACHE_DISABLE=0")
    size = _number(job, "CUDA_CACHE_MAXSIZE")
    size = 1 << 30 if size is None else size
    if size < JIT_CACHE_BYTES:
        job.env["CUDA_CACHE_MAXSIZE"] = str(JIT_CACHE_BYTES)
        problem = f"The driver's JIT cache holds only {megabytes(size)}; torch can overflow it."
        job.fix("jit-cache-too-small", problem, f"CUDA_CACHE_MAXSIZE={JIT_CACHE_BYTES}")
    return job.repaired_env() != before
