"""Take a tool's files out of a wheel, one of NVIDIA's archives or a conda package.

Only a conda package may hold links, and only such as stay within the tool's folder.
"""

from __future__ import annotations

import lzma
import os
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, NamedTuple

from tcprov.manifest import Artifact

from .errors import DownloadError
from .recipe import Recipe

_LIBRARY = re.compile(r"lib[\w-]+\.so(\.\d+)*")
_CONDA_LICENCES = "info/licenses/"
_MAX_LICENCE_BYTES = 1 << 20  # the manifest's sizes leave a conda package's licences out


class _Entry(NamedTuple):
    path: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for a link or a device
    link: str | None = None  # the target, if this is a link that is allowed
    is_program: bool = False


def _zip_entries(path: Path) -> Iterator[_Entry]:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            if not info.is_dir():
                is_link = stat.S_ISLNK(info.external_attr >> 16)
                reader = None if is_link else partial(archive.open, info)
                yield _Entry(info.filename, info.file_size, reader)


def _tar_entries(path: Path) -> Iterator[_Entry]:
    with tarfile.open(path, "r:xz") as archive:
        for info in archive:
            # libcudart.so -> libcudart.so.12 and the like are left out, and made anew on install.
            names = (PurePosixPath(info.name).name, info.linkname)
            if info.isdir() or (info.issym() and all(map(_LIBRARY.fullmatch, names))):
                continue
            reader = partial(archive.extractfile, info) if info.isfile() else None
            yield _Entry(info.name, info.size, reader)


def _conda_entries(path: Path, filename: str) -> Iterator[_Entry]:
    from conda_package_streaming.package_streaming import stream_conda_component

    with path.open("rb") as file:
        for archive, info in stream_conda_component(filename, file):
            if info.issym():
                yield _Entry(info.name, 0, None, info.linkname)
            elif info.islnk():
                target = os.path.relpath(f"/{info.linkname}", os.path.dirname(f"/{info.name}"))
                yield _Entry(info.name, 0, None, target)
            elif not info.isdir():
                reader = partial(archive.extractfile, info) if info.isfile() else None
                yield _Entry(info.name, info.size, reader, is_program=bool(info.mode & 0o100))
    with path.open("rb") as file:
        for archive, info in stream_conda_component(filename, file, "info"):
            if info.isfile() and info.name.startswith(_CONDA_LICENCES):
                yield _Entry(info.name, info.size, partial(archive.extractfile, info))


def _entries(archive: Path, artifact: Artifact) -> Iterator[_Entry]:
    if artifact.kind == "conda":
        return _conda_entries(archive, artifact.filename)
    return _zip_entries(archive) if artifact.kind == "wheel" else _tar_entries(archive)


def _destination(path: str, artifact: Artifact, recipe: Recipe) -> str | None:
    """Return where a member belongs in the tool's folder, or None if it is not needed."""
    if artifact.members:
        return next((member.name for member in artifact.members if member.path == path), None)
    if artifact.kind == "conda" and path.startswith(_CONDA_LICENCES):
        return f"licenses/{artifact.package}/{path.removeprefix(_CONDA_LICENCES)}"
    top, _, inner = path.partition("/")
    if top.endswith(".dist-info"):
        return f"licenses/{artifact.package}/{inner}" if "licen" in inner.lower() else None
    return recipe.place(artifact, path)


def _write(entry: _Entry, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # a later package replaces a file, and never writes through a link
    source = entry.open() if entry.open else None
    if entry.link:
        path.symlink_to(entry.link)
    elif source:
        with source, path.open("wb") as file:
            shutil.copyfileobj(source, file)
        if entry.is_program:
            path.chmod(0o755)


def unpack(archive: Path, artifact: Artifact, recipe: Recipe, folder: Path) -> None:
    def refuse(entry: _Entry, why: str) -> DownloadError:
        return DownloadError(f"{artifact.filename} is refused: its member {entry.path!r} {why}")

    limits = {member.path: member.size for member in artifact.members}
    room = artifact.unpacked + (_MAX_LICENCE_BYTES if artifact.kind == "conda" else 0)
    try:
        for entry in _entries(archive, artifact):
            if PureWindowsPath(entry.path).anchor or ".." in PureWindowsPath(entry.path).parts:
                raise refuse(entry, "has a path that leaves its folder")
            if entry.open is None and not entry.link:
                raise refuse(entry, "is a link or a device")
            if entry.size > min(room, limits.get(entry.path, room)):
                raise refuse(entry, "is larger than the manifest says")
            room -= entry.size
            name = _destination(PurePosixPath(entry.path).as_posix(), artifact, recipe)
            if not name:
                continue
            path = folder / name
            reached = [path.parent, path.parent / (entry.link or "")]
            if not all(Path(os.path.realpath(p)).is_relative_to(folder.resolve()) for p in reached):
                raise refuse(entry, "is a link that leaves its folder")
            _write(entry, path)
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        lzma.LZMAError,
        zlib.error,
        EOFError,
        LookupError,
    ) as error:
        raise DownloadError(f"{artifact.filename} cannot be unpacked ({error})") from None
