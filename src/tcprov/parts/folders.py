"""The caches of Triton and Inductor: which are used, and how they are kept apart."""

from __future__ import annotations

from tcprov.engine.job import Job
from tcprov.manifest import TritonRules
from tcprov.survey.kernel_caches import first_damaged_file
from tcprov.warm import fingerprint, program_folders

CACHE_KEY_TAG = "TORCH_COMPILE_CACHE_KEY_TAG"
FIRST_TORCH_WITH_TAG = (2, 6)


def plan_folders(job: Job) -> None:
    """Name the folders that every later call will check."""
    job.use_folder(program_folders.TEMPORARY)
    if job.packages.torch:
        job.use_folder(program_folders.INDUCTOR)
        # torch 2.0 asks for the name even where a variable names the folder.
        job.folders = job.folders.replace(user_name=job.packages.torch.release < (2, 1))
    if job.gpus:
        job.use_folder(program_folders.TRITON)
    for variable in {program_folders.TRITON, program_folders.INDUCTOR} & set(job.folders.used):
        folder = program_folders.folder_of(variable, job.settings.environ)
        damaged = folder and first_damaged_file(folder, job.settings.suspects)
        if damaged:
            found = [*job.folders.damaged, (damaged, fingerprint.stamp("file", damaged))]
            job.folders = job.folders.replace(damaged=found)


def separate_by_ptxas(job: Job, rules: TritonRules) -> None:
    """Inductor's cache, and Triton 2.0's, would hand out kernels made by the former ptxas."""
    if not any(name.startswith("TRITON_PTXAS") for name in job.env):
        return
    tag = "tcprov-ptxas-" + "-".join(sorted({use.version for use in job.ptxas}))
    split = [program_folders.TRITON] if "cache-ignores-ptxas" in rules.quirks else []
    torch = job.packages.torch
    if torch and torch.release >= FIRST_TORCH_WITH_TAG:
        former = job.settings.environ.get(CACHE_KEY_TAG)
        job.env[CACHE_KEY_TAG] = f"{former}-{tag}" if former else tag
    elif torch:
        split.append(program_folders.INDUCTOR)
    job.folders = job.folders.replace(split=split, subfolder=tag)
