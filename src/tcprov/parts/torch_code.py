"""A torch with only PTX for the GPU: the driver compiles its kernels, and should do so once."""

from __future__ import annotations

from collections.abc import Sequence

from tcprov.engine.job import Job
from tcprov.survey.facts import Gpu
from tcprov.warm import program_folders
from tcprov.wording import megabytes

from .triton_install import code_for

JIT_CACHE_BYTES = 4 << 30  # the most that the driver takes; its default is 1 GiB


def _number(job: Job, variable: str) -> int | None:
    text = job.settings.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None


def will_jit(job: Job, archs: Sequence[str], gpus: Sequence[Gpu]) -> bool:
    is_forced = bool(gpus) and _number(job, "CUDA_FORCE_PTX_JIT") == 1
    return is_forced or any(code_for(gpu, archs) == "ptx" for gpu in gpus)


def keep_results(job: Job) -> bool:
    """Let the driver keep what it compiles, so the wait is paid once. True if anything changed."""
    if program_folders.DRIVER_JIT in job.folders.used:
        return False
    before = job.repaired_env()
    job.use_folder(program_folders.DRIVER_JIT)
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
