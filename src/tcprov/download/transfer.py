"""Fetch pinned bytes: a whole file, or single members of a wheel by HTTP range."""

from __future__ import annotations

import hashlib
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tcprov.manifest import Artifact, Member

from . import unpack
from .errors import DownloadError, public
from .http import CHUNK_BYTES, Client, cut_short, retrying
from .recipe import Recipe
from .sources import Location

_AS_STORED = {"Accept-Encoding": "identity"}
_RANGE_REFUSED = (400, 403, 405, 416, 501)
_BAR_FROM_BYTES = 1 << 20


class _RangeUnusable(Exception):
    """The server does not serve ranges. If `whole` is set, it is sending the whole file instead."""

    def __init__(self, whole: Iterator[bytes] | None = None) -> None:
        self.whole = whole


def _metered(client: Client, chunks: Iterable[bytes], size: int, where: str) -> Iterator[bytes]:
    """Count the bytes, show a bar on a terminal, and stop at a body of the wrong size."""
    received = 0
    with ExitStack() as stack:
        bar = None
        if size > _BAR_FROM_BYTES and sys.stderr and sys.stderr.isatty():
            import click

            bar = stack.enter_context(click.progressbar(length=size, file=sys.stderr))
        for chunk in chunks:
            if not received and chunk.lstrip()[:5].lower() in (b"<!doc", b"<html"):
                raise DownloadError(f"{where} sent a web page: is it a sign-in page?", attempts=2)
            received += len(chunk)
            client.received_bytes += len(chunk)
            if received > size:
                raise _altered(where)
            if bar:
                bar.update(len(chunk))
            yield chunk
    if received < size:
        raise cut_short(where)


def _altered(where: str) -> DownloadError:
    return DownloadError(
        f"{where} does not have the pinned SHA-256 hash: it was altered", attempts=2
    )


def _save(chunks: Iterable[bytes], path: Path, sha256: str, where: str) -> None:
    """Write the file and check its hash. It gets no execute bit, so nothing unchecked can run."""
    digest = hashlib.sha256()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
    if digest.hexdigest() != sha256:
        raise _altered(where)


def _read(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError)
        raise DownloadError(
            f"{path} cannot be read ({error.strerror})", is_absent=is_absent
        ) from None


def _inflated(chunks: Iterable[bytes], size: int, where: str) -> Iterator[bytes]:
    stream = zlib.decompressobj(-zlib.MAX_WBITS)
    for chunk in chunks:
        while True:
            try:
                data = stream.decompress(chunk, 4 * CHUNK_BYTES)
            except zlib.error:
                raise _altered(where) from None
            size -= len(data)
            if size < 0:
                raise _altered(where)
            if not data:
                break
            yield data
            chunk = stream.unconsumed_tail


def _fetch_member(client: Client, url: str, member: Member, folder: Path) -> None:
    span = f"{member.offset}-{member.offset + member.packed - 1}"
    try:
        response = client.get(url, {**_AS_STORED, "Range": f"bytes={span}"})
    except DownloadError as error:
        if error.status in _RANGE_REFUSED:
            raise _RangeUnusable from None
        raise
    if response.status_code != 206:
        raise _RangeUnusable(client.body(response))
    if not response.headers.get("Content-Range", "").startswith(f"bytes {span}/"):
        response.close()
        raise _RangeUnusable
    where = public(url)
    packed = _metered(client, client.body(response), member.packed, where)
    _save(_inflated(packed, member.size, where), folder / member.name, member.sha256, where)


def fetch_file(
    client: Client,
    source: Location,
    artifact: Artifact,
    path: Path,
    begun: Iterator[bytes] | None = None,
) -> None:
    where = public(str(source))
    pending = [begun] if begun else []

    def attempt() -> None:
        if isinstance(source, Path):
            chunks = _read(source)
        else:
            chunks = pending.pop() if pending else client.body(client.get(source, _AS_STORED))
        _save(_metered(client, chunks, artifact.size, where), path, artifact.sha256, where)

    if isinstance(source, Path):
        attempt()
    else:
        retrying(attempt)


def fetch_into(
    client: Client, source: Location, artifact: Artifact, recipe: Recipe, folder: Path
) -> None:
    """Put the artifact's part of a tool into `folder`, moving as few bytes as the server allows."""
    begun = None
    if artifact.members and isinstance(source, str):
        try:
            for member in artifact.members:
                retrying(partial(_fetch_member, client, source, member, folder))
            return
        except _RangeUnusable as refusal:
            begun = refusal.whole
    archive = folder / ".archive"
    try:
        fetch_file(client, source, artifact, archive, begun)
        unpack.unpack(archive, artifact, recipe, folder)
    finally:
        archive.unlink(missing_ok=True)
