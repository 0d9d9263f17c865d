"""Find the folders in which tcprov keeps its tools and cached plans."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from tcprov import system
from tcprov.model import Request
from tcprov.report import OptionError
from tcprov.system import native

# The cache's format version is in the name of the one folder that tcprov makes there.
LAYOUT = "tcprov-v1"
UNUSED_SECONDS = 30 * 86400  # a plan or bytecode that is unused for this long is cleared away


def spare_folders(environ: Mapping[str, str]) -> Iterator[str]:
    """Yield private folders on this node, for when the home folder cannot hold the cache."""
    for base in system.spare_places(environ):
        folder = os.path.join(base, f"tcprov-{native.user_tag(environ)}")
        is_foreign = os.path.lexists(folder) and os.lstat(folder).st_uid != native.user_id()
        if not is_foreign and not native.is_open_to_all(folder):
            yield folder


def _candidates(request: Request) -> Iterator[str]:
    if request.options.cache_dir:
        if os.path.isfile(request.options.cache_dir):
            raise OptionError(
                f"TCPROV_CACHE_DIR: {request.options.cache_dir} is a file: name a folder"
            )
        yield request.options.cache_dir
    default = native.user_cache(request.environ)
    if default:
        yield default
    yield from spare_folders(request.environ)


def cache_roots(request: Request) -> Iterator[str]:
    """Yield the caches to read, in order. The last is the one to write, if any can be written."""
    for folder in _candidates(request):
        root = os.path.join(folder, LAYOUT)
        parts = (folder, root, f"{root}/receipts", f"{root}/tools")
        exposed = next(filter(native.is_open_to_all, parts), None)
        if exposed and folder == request.options.cache_dir:
            raise OptionError(
                f"TCPROV_CACHE_DIR: every user can write to {exposed}, and so could choose the "
                "programs that you run: `chmod o-w` it, or name a folder of your own"
            )
        if not exposed and _is_readable(root):
            yield root
            if is_writable(root):
                return


def _is_readable(root: str) -> bool:
    """Return whether the user may enter the cache, which root may have made in their home."""
    places = {system.nearest_existing(f"{root}/{name}") for name in ("receipts", "tools")}
    return all(os.path.isdir(place) and os.access(place, os.X_OK) for place in places)


def may_write(root: str) -> bool:
    places = {system.nearest_existing(f"{root}/{name}") for name in ("receipts", "tools", "locks")}
    return all(os.access(place, os.W_OK) for place in places)


def is_writable(root: str) -> bool:
    return may_write(root) and not system.folder_fault(root)
