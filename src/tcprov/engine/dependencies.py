"""Which files a result depends on. Each repair adds the ones that it chose."""

from __future__ import annotations

import os

from tcprov.survey import ptxas, toolkits
from tcprov.warm import fingerprint

from .job import Job


def watch_installs(job: Job) -> None:
    packages, torch, triton = job.packages, job.packages.torch, job.packages.triton
    job.watch(job.settings.manifest_path, job.runner.python)
    # The standard library's folders hold no packages, and a listing of each costs a warm call time.
    standard = os.path.dirname(packages.python.include).replace("/include", "/lib/python")
    for folder in packages.python.path:
        if folder.endswith("-packages") or not folder.startswith(standard):
            job.watch(folder, kind="packages")
    if torch:
        job.watch(f"{torch.folder}/version.py", ptxas.torch_copy_path(packages))
    if triton:
        job.watch(f"{triton.folder}/__init__.py", f"{triton.folder}/_C/libtriton.so")
    if job.driver.library:
        # Nodes of one cluster have one driver version, but each its own copy of the file.
        job.watch(job.driver.library, kind="exists" if fingerprint.kernel_driver() else "file")
    else:
        job.watch(*job.driver.searched, kind="exists")


def watch_cures(job: Job) -> None:
    """After a failure: the places where the user may put what was missing."""
    environ = job.settings.environ
    job.watch(job.settings.find_links, *(f"{root}/tools" for root in job.store.roots))
    job.watch(*(folder for folder, _ in toolkits.system_folders(environ)), *toolkits.USUAL_PARENTS)
    job.watch(*(path for path in job.packages.python.path if path.endswith("-packages")))
