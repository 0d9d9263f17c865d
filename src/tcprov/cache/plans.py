"""Remembered results.

A receipt's name says how far it reaches. A working toolchain's is the fingerprint's key. A
failure's adds its circumstances, such as being offline. One that is true of this node alone adds
the node.
"""

from __future__ import annotations

import os
import time
import zlib

from tcprov import quickjson, system
from tcprov.cache import keys, location, search_paths
from tcprov.capabilities import BrokenCapability
from tcprov.environment.program_folders import FolderNeeds
from tcprov.frozen import Frozen, FrozenDict
from tcprov.report import Finding, Report
from tcprov.settings import package_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Any, Literal

    from tcprov.settings import Settings

    Reach = Literal["everywhere", "circumstances", "node"]

FORMAT = 1
FAILURE_SECONDS = 300
_TOUCH_AFTER_SECONDS = 86400
_REACHES: tuple[Reach, ...] = ("everywhere", "circumstances", "node")


class Receipt(Frozen):
    report: Report
    folders: FolderNeeds = FolderNeeds()
    stamps: Sequence[Sequence[Any]] = ()  # (kind, path, state), as keys.stamp gives
    expires: float | None = None
    python: str = ""
    # 0.1.0 wrote none of the following.
    made: float | None = None
    reach: Reach = "everywhere"
    losses: tuple[BrokenCapability, ...] = ()
    serves_gpu: bool = False
    packages: Mapping[str, str] = FrozenDict()  # the folders that torch and Triton came from
    seen_from: Sequence[Any] = ()  # tells a deleted interpreter from one that is out of sight
    is_quick: bool = False  # Inductor itself was not tried
    based_on: Mapping[str, str] = FrozenDict()  # the user's search paths, where `env` adds to them

    @property
    def is_expired(self) -> bool:
        # A date far ahead is a clock that was wrong, and must not pin a failure.
        left = None if self.expires is None else self.expires - time.time()
        return left is not None and not 0 < left < 2 * FAILURE_SECONDS


def name_of(key: str) -> str:
    data = key.encode()
    return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"


def _path(root: str, key: str) -> str:
    return os.path.join(root, "receipts", name_of(key) + ".json")


def _header(body: str) -> str:
    return f'{{"format": {FORMAT}, "crc32": "{zlib.crc32(body.encode()):08x}",\n'


def load(path: str) -> tuple[str, Receipt] | None:
    """The key and the receipt in a file; None if it is missing, damaged or of another format."""
    try:
        with open(path, encoding="utf-8") as file:
            header, body = file.readline(100), file.read(1 << 22)
        if header != _header(body):
            return None
        data = quickjson.loads(header + body)
        fields = {name: data[name] for name in Receipt._fields if name in data}
        fields["report"] = Report.from_dict(data["report"])
        fields["folders"] = FolderNeeds(**data["folders"])
        fields["losses"] = tuple(
            BrokenCapability(**{**loss, "finding": Finding(**loss["finding"])})
            for loss in data.get("losses", ())
        )
        return data["key"], Receipt(**fields)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _full_key(settings: Settings, key: str, reach: Reach) -> str:
    if reach == "everywhere":
        return key
    key += keys.circumstances(settings)
    return key + keys.node(settings) if reach == "node" else key


def _fits(receipt: Receipt, settings: Settings) -> bool:
    if receipt.made is None and not receipt.report.works:
        return False  # 0.1.0 kept failures that had long passed
    if receipt.is_quick and not settings.quick:
        return False
    if settings.python and settings.path:
        # Another interpreter's key holds no search path, since the command line knows none.
        found = package_folders(settings.path)
        if any(receipt.packages.get(name, folder) != folder for name, folder in found.items()):
            return False
    return all(keys.is_current(*stamp) for stamp in receipt.stamps)


def _rebased(receipt: Receipt, settings: Settings) -> Receipt:
    env = dict(receipt.report.env)
    for name, former in receipt.based_on.items():
        env[name] = search_paths.rebased(str(env[name]), former, settings.environ.get(name, ""))
    return receipt.replace(report=receipt.report.replace(env=FrozenDict(env)))


def stored(settings: Settings, key: str) -> Iterator[tuple[str, Receipt]]:
    """The file and content of each receipt that fits, expired or not, the best first."""
    # What is in the cache that can be written is newer than what is in a read-only one.
    for root in reversed(list(location.cache_roots(settings))):
        for reach in _REACHES:
            wanted = _full_key(settings, key, reach)
            found, receipt = load(_path(root, wanted)) or (None, None)
            if receipt and found == wanted and _fits(receipt, settings):
                yield _path(root, wanted), _rebased(receipt, settings)


def recall(settings: Settings, key: str) -> Receipt | None:
    for path, receipt in stored(settings, key):
        if not receipt.is_expired:
            _mark_as_used(path)
            return receipt
    return None


def _mark_as_used(path: str) -> None:
    """The file's date tells a receipt that is in use from one to clear away."""
    try:
        if time.time() - os.stat(path).st_mtime > _TOUCH_AFTER_SECONDS:
            os.utime(path)
    except OSError:
        pass


def remember(settings: Settings, key: str, root: str, receipt: Receipt) -> None:
    import json
    import tempfile
    from contextlib import suppress

    full_key = _full_key(settings, key, receipt.reach)
    report = receipt.report.replace(downloaded_bytes=0).to_dict()
    changed = (name for name in search_paths.VARIABLES if name in receipt.report.env)
    receipt = receipt.replace(based_on={name: settings.environ.get(name, "") for name in changed})
    body = json.dumps({"key": full_key, **vars(receipt), "report": report}, default=vars)[1:] + "\n"
    folder = os.path.dirname(_path(root, full_key))
    system.make_folder(folder)
    handle, draft = tempfile.mkstemp(".part", name_of(full_key) + ".", folder)
    try:
        with open(handle, "w", encoding="utf-8") as file:
            file.write(_header(body) + body)
        os.chmod(draft, 0o644)
        os.replace(draft, _path(root, full_key))
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
    if receipt.reach != "node":  # one node's trouble does not outdate what the others have shown
        for reach in _REACHES:
            if reach != receipt.reach:
                with suppress(FileNotFoundError):
                    os.unlink(_path(root, _full_key(settings, key, reach)))
