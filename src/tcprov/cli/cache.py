"""`cache dir|list|prune|clean`."""

from __future__ import annotations

from pathlib import Path

import click

from tcprov.supply import cleanup
from tcprov.warm import own_cache
from tcprov.wording import megabytes

from . import options


def _roots() -> list[Path]:
    return [Path(root) for root in own_cache.cache_roots(options.read({}))]


def _free(everything: bool) -> None:
    # A read-only cache, such as one baked into an image, is not this user's to free.
    root = _roots()[-1:]
    count, size = cleanup.free(root[0], everything) if root else (0, 0)
    click.echo(f"Removed {count} items, {megabytes(size)}.")


@click.group()
def cache() -> None:
    """Show and free the cache."""


@cache.command("dir")
def folder() -> None:
    """Print the cache's folder."""
    for root in _roots()[-1:]:
        click.echo(root.parent)


@cache.command("list")
def listing() -> None:
    """List what is kept, with sizes."""
    total = 0
    for root in _roots():
        items = [item for item in cleanup.items(root) if item.kind != "lock"]
        receipts = [item for item in items if item.kind == "receipt"]
        rows = [
            (item.size, f"{item.path}{'' if item.is_needed else '  (unused)'}")
            for item in items
            if item.kind != "receipt"
        ]
        if receipts:
            rows.append((sum(item.size for item in receipts), f"{len(receipts)} receipts"))
        for size, name in rows:
            total += size
            click.echo(f"{megabytes(size):>10}  {name}")
    click.echo(f"{megabytes(total):>10}  in all")


@cache.command()
def prune() -> None:
    """Remove outdated receipts, and tools that no receipt uses and `install` did not put there."""
    _free(everything=False)


@cache.command()
def clean() -> None:
    """Remove everything that tcprov made."""
    _free(everything=True)
