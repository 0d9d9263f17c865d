"""The `cache` commands: dir, list, prune and clean."""

from __future__ import annotations

import os
from pathlib import Path

import click

from tcprov import log
from tcprov.cache import bytecode_folders, location, volume
from tcprov.download import cleanup
from tcprov.process import scratch
from tcprov.wording import megabytes

from . import flags


def _roots() -> list[Path]:
    return [Path(root) for root in location.cache_roots(flags.read_request({}))]


def _volumes() -> list[Path]:
    """Return tcprov's own folder on the volume that TCPROV_KERNEL_CACHE names, if there is one."""
    folder = volume.own_files(flags.read_request({"dry_run": True}))
    return [Path(folder)] if folder else []


def _free(everything: bool) -> None:
    count = size = 0
    # A read-only cache, such as one in an image, is skipped. A cache on a full disk is not.
    for root in filter(lambda root: location.may_write(str(root)), _roots()):
        jobs = cleanup.running_jobs(root) if everything else {}
        if jobs:
            log.to_stderr(
                f"warning: running jobs use these tools (processes {', '.join(map(str, jobs))}). "
                "torch.compile will fetch them again; Triton kernels that a job compiles itself "
                "may fail."
            )
        found = [*cleanup.items(root), *cleanup.bytecode_items(root)]
        removed, freed = cleanup.free(root, found, everything)
        count, size = count + removed, size + freed
        left = sum(i.size for i in cleanup.items(root) if i.kind == "work") if everything else 0
        if left:
            log.to_stderr(f"Left {megabytes(left)} that your programs wrote in {root / 'work'}.")
    for root in filter(lambda root: os.access(root / bytecode_folders.FOLDER, os.W_OK), _volumes()):
        removed, freed = cleanup.free(root, cleanup.bytecode_items(root), everything)
        count, size = count + removed, size + freed
    scratch.remove_abandoned(flags.read_request({}))
    click.echo(f"Removed {count} items, {megabytes(size)}.")


@click.group()
def cache() -> None:
    """Show or free tcprov's cache of tools and results.

    \b
    Example:
      tcprov cache list
    """


@cache.command("dir")
def folder() -> None:
    """Print the cache's folder.

    \b
    Example:
      tcprov cache dir
    """
    # A cache on a full disk comes before the spare one that stands in for it meanwhile.
    roots = _roots()
    in_use = [root for root in roots if root.exists() and location.may_write(str(root))]
    for root in in_use[:1] or roots[-1:]:
        click.echo(root.parent)


@cache.command("list")
def listing() -> None:
    """List what the cache holds, with sizes.

    \b
    Example:
      tcprov cache list
    """
    total = 0
    for root in _roots():
        items = [item for item in cleanup.items(root) if item.kind != "lock"]
        plans = [item for item in items if item.kind == "plan"]
        rows = [
            (item.size, f"{item.path}{'' if item.is_needed else '  (unused)'}")
            for item in items
            if item.kind != "plan"
        ]
        if plans:
            rows.append((sum(item.size for item in plans), f"{len(plans)} cached results"))
        for size, name in rows:
            total += size
            click.echo(f"{megabytes(size):>10}  {name}")
    for root in [*_roots(), *_volumes()]:
        sizes = [entry.size for entry in bytecode_folders.entries(root)]
        if sizes:
            total += sum(sizes)
            name = f"the bytecode of {len(sizes)} files, in {root / bytecode_folders.FOLDER}"
            click.echo(f"{megabytes(sum(sizes)):>10}  {name}")
    click.echo(f"{megabytes(total):>10}  in all")


@cache.command()
def prune() -> None:
    """Remove outdated results and bytecode, and unused tools.

    Tools that you asked for with `tcprov install` stay.

    \b
    Example:
      tcprov cache prune
    """
    _free(everything=False)


@cache.command()
def clean() -> None:
    """Remove all tools, cached results and kept bytecode.

    Files that your programs wrote stay, and so do the bug reports of `tcprov verify`.

    \b
    Example:
      tcprov cache clean
    """
    _free(everything=True)
