"""The cache and temporary folders of Triton, Inductor and the driver.

They differ by node, job and user, and fill up, so they are checked on every call instead of being
remembered. That costs a few stat calls.
"""

from __future__ import annotations

import os
import zlib

from tcprov.frozen import Frozen
from tcprov.report import Finding, error, fixed

from . import disk, fingerprint, own_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Mapping, Sequence
    from typing import Any

    from .settings import Settings

TEMPORARY = "TMPDIR"
TRITON = "TRITON_CACHE_DIR"
INDUCTOR = "TORCHINDUCTOR_CACHE_DIR"
DRIVER_JIT = "CUDA_CACHE_PATH"
SUBFOLDER_PREFIX = "tcprov-"
_TITLES = {
    TEMPORARY: "The temporary folder",
    TRITON: "Triton's cache folder",
    INDUCTOR: "Inductor's cache folder",
    DRIVER_JIT: "The driver's JIT cache folder",
}


class FolderNeeds(Frozen):
    used: Collection[str] = ()  # the variables whose folders this machine will write to
    split: Collection[str] = ()  # those whose cache keys ignore ptxas: they get a subfolder
    subfolder: str = ""
    refusing: Collection[str] = ()  # folders that looked usable but refused a real write
    user_name: bool = False
    ignores_triton_home: bool = False  # Triton before 3.2
    damaged: Collection[Sequence[Any]] = ()  # (path, stamp) of each damaged file in a cache


def _user_name(environ: Mapping[str, str]) -> str | None:
    import pwd

    for variable in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        if environ.get(variable):
            return environ[variable]
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return None


def folder_of(variable: str, environ: Mapping[str, str], needs: FolderNeeds) -> str | None:
    """The folder in effect; None where its default needs a home, and there is none."""
    if variable == TEMPORARY:
        candidates = disk.temporary_folders(environ)
        writable = (path for path in candidates if os.path.isdir(path) and os.access(path, os.W_OK))
        return next(writable, candidates[0])
    if environ.get(variable):
        return next(iter(disk.absolute([environ[variable]])), None)
    if variable == INDUCTOR:
        name = _user_name(environ) or f"uid_{os.getuid()}"
        for letter in '\\/:*?"<>|':  # as torch does, for names such as DOMAIN\user
            name = name.replace(letter, "_")
        return f"{folder_of(TEMPORARY, environ, needs)}/torchinductor_{name}"
    home = disk.home(environ)
    if variable == TRITON:
        if not needs.ignores_triton_home:
            home = environ.get("TRITON_HOME") or home
        return home and os.path.join(home, ".triton", "cache")
    return home and os.path.join(home, ".nv", "ComputeCache")


def refuses_writes(folder: str) -> bool:
    """A real write and an executable mapping, which show quotas and security policies too."""
    import mmap
    import tempfile

    try:
        with tempfile.TemporaryFile(dir=disk.nearest_existing(folder)) as file:
            file.write(b"\0")
            file.flush()
            mmap.mmap(file.fileno(), 1, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC).close()
    except OSError:
        return True
    return False


def also_using(needs: FolderNeeds, variable: str, environ: Mapping[str, str]) -> FolderNeeds:
    """Have every later call check this variable's folder."""
    folder, refusing = folder_of(variable, environ, needs), list(needs.refusing)
    if folder and refuses_writes(folder):
        refusing.append(folder)
    return needs.replace(used=[*needs.used, variable], refusing=refusing)


def _fault(variable: str, folder: str | None, needs: FolderNeeds) -> str | None:
    if folder is None:
        return "needs a home, and there is none"
    fault = disk.folder_fault(folder)
    if not fault and folder in needs.refusing and refuses_writes(folder):
        fault = "refuses writes (a quota, perhaps)"
    if variable == DRIVER_JIT and fault == disk.NOEXEC:
        return None  # the driver only reads its cache
    return fault and f"({folder}) {fault}"


def _destinations(variable: str, settings: Settings) -> Iterator[str]:
    cache = list(own_cache.cache_roots(settings))[-1:]
    spare = [f"{folder}/{own_cache.LAYOUT}" for folder in own_cache.spare_folders(settings.environ)]
    # Temporary files belong on this node; kernels are worth keeping.
    for root in spare + cache if variable == TEMPORARY else cache + spare:
        folder = os.path.join(root, "work", str(os.getuid()), variable.split("_")[0].lower())
        if not disk.folder_fault(folder) and not refuses_writes(folder):
            yield folder


def usable_place(variable: str, settings: Settings) -> str | None:
    """A folder of tcprov's for this variable, with a plain path if there is one."""
    places = sorted(_destinations(variable, settings), key=disk.is_plain, reverse=True)
    if places and not settings.dry_run:
        disk.make_folder(os.path.dirname(os.path.dirname(places[0])))
        disk.make_folder(os.path.dirname(places[0]), 0o700)
        disk.make_folder(places[0])
    return places[0] if places else None


def _damage_in(folder: str, needs: FolderNeeds) -> tuple[str, int] | None:
    for path, stamp in needs.damaged:
        is_inside = path.startswith(f"{folder}/")
        is_in_subfolder = path.startswith(f"{folder}/{SUBFOLDER_PREFIX}")
        if is_inside and not is_in_subfolder and fingerprint.is_current("file", path, stamp):
            return path, stamp[-1]
    return None


def repair(needs: FolderNeeds, settings: Settings) -> tuple[dict[str, str], list[Finding]]:
    env: dict[str, str] = {}
    findings = []
    if needs.user_name and not _user_name(settings.environ):
        env["LOGNAME"] = f"uid{os.getuid()}"
        problem, remedy = f"{_TITLES[INDUCTOR]} needs a user name.", f"LOGNAME={env['LOGNAME']}"
        findings.append(fixed("folder-unusable", problem, remedy))
    for variable in needs.used:
        folder = folder_of(
            variable, {**settings.environ, **env} if env else settings.environ, needs
        )
        fault = _fault(variable, folder, needs)
        if fault:
            problem = f"{_TITLES[variable]} {fault}."
            folder = usable_place(variable, settings)
            if folder:
                env[variable] = folder
                remedy = f"{variable}={folder}"
                findings.append(fixed("folder-unusable", problem, remedy))
            else:
                hint = f"set {variable} to a folder where you can write and run programs."
                findings.append(error("folder-unusable", problem, hint))
        elif folder and variable in (TRITON, INDUCTOR) and settings.environ.get(variable) == "":
            env[variable] = folder
            findings.append(fixed("folder-unusable", f"{variable} is set, but is empty.", folder))
        if folder and variable in needs.split:
            env[variable] = folder = os.path.join(folder, needs.subfolder)
        damage = folder and _damage_in(folder, needs)
        while folder and damage:
            # Named after the damage, so that all ranks agree and later damage moves on again.
            name = f"{SUBFOLDER_PREFIX}clean-{zlib.crc32(ascii(damage).encode()):08x}"
            env[variable] = folder = os.path.join(folder, name)
            problem = f"{_TITLES[variable]} holds a damaged file, {damage[0]}."
            remedy = f"a clean folder, {variable}={folder}"
            findings.append(fixed("cache-corrupt", problem, remedy))
            damage = _damage_in(folder, needs)
    return env, findings
