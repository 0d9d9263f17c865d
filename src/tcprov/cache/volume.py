"""Choose a safe folder on the volume that `--kernel-cache` names, which others may write to."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence

from tcprov import system
from tcprov.model import Request
from tcprov.system import native

# The subfolder for tcprov's files, beside those of the libraries. Every name on the volume has a
# dot, so that Python cannot import it if the volume is also the program's folder.
OWN_FILES = "tcprov.files"


class Unusable(Exception):
    """The folder cannot serve. The text completes a sentence about it."""


def own_files(request: Request) -> str | None:
    """Return tcprov's subfolder, or None if the request names no volume that can be used."""
    named = request.options.kernel_cache
    try:
        return named and os.path.join(own_folder(named, (), request.dry_run), OWN_FILES)
    except (Unusable, OSError):
        return None  # the user is told when the libraries' caches are placed


def _is_foreign(path: str) -> bool:
    return os.path.lexists(path) and os.lstat(path).st_uid not in (0, native.user_id())


def own_folder(named: str, subfolders: Sequence[str], dry_run: bool) -> str:
    """Return the named folder, or a private one inside it if other users could put code there."""
    check_usable(named)
    for folder in system.upwards(os.path.realpath(named)):
        if _is_foreign(folder) and native.is_open_to_all(os.path.dirname(folder)):
            raise Unusable(f"{named} lies in {folder}, which another user controls")
    if not dry_run:
        system.make_folder(named)
    names = (OWN_FILES, *subfolders)
    if not any(native.is_open_to_all(os.path.join(named, name)) for name in ("", *names)):
        return named

    private = os.path.join(named, f"uid-{native.user_id()}")
    if not dry_run and not os.path.lexists(private):
        system.make_folder(private, 0o700)
    if os.path.lexists(private):
        status = os.lstat(private)
        if status.st_uid != native.user_id() or not stat.S_ISDIR(status.st_mode):
            raise Unusable(f"{private} is not a folder of your own")
        if status.st_mode & stat.S_IWOTH:
            raise Unusable(f"{private} can be written by every user")
        if any(_is_foreign(os.path.join(private, name)) for name in names):
            raise Unusable(f"{private} holds a folder of another user's")
        if status.st_mode & stat.S_IWGRP and not dry_run:
            os.chmod(private, 0o700)  # Kubernetes opens a volume to its group at each start
    return private


def check_usable(folder: str) -> None:
    fault = system.folder_fault(folder)
    if fault:
        raise Unusable(f"{folder} {fault}")
