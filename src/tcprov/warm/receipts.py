"""Remembered results.

A working toolchain's receipt is named by the fingerprint's key. A failure's is named by that and by
its circumstances, such as being offline, which do not matter to a toolchain that works.
"""

from __future__ import annotations

import os
import time
import zlib

from tcprov.frozen import Frozen
from tcprov.report import Report

from . import fingerprint, own_cache, quickjson
from .program_folders import FolderNeeds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    from .settings import Settings

FORMAT = 1
PASSING_FAILURE_SECONDS = 300


class Receipt(Frozen):
    report: Report
    folders: FolderNeeds = FolderNeeds()
    stamps: Sequence[Sequence[Any]] = ()  # (kind, path, state), as fingerprint.stamp gives
    expires: float | None = None
    python: str = ""

    @property
    def is_expired(self) -> bool:
        # A date far ahead is a clock that was wrong, and must not pin a failure.
        left = None if self.expires is None else self.expires - time.time()
        return left is not None and not 0 < left < 2 * PASSING_FAILURE_SECONDS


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
        report, folders = Report.from_dict(data["report"]), FolderNeeds(**data["folders"])
        receipt = Receipt(report, folders, data["stamps"], data["expires"], data["python"])
        return data["key"], receipt
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _keys(settings: Settings, key: str) -> Iterator[str]:
    yield key
    yield key + fingerprint.circumstances(settings)


def recall(settings: Settings, key: str) -> Receipt | None:
    for wanted in _keys(settings, key):
        for root in own_cache.cache_roots(settings):
            found, receipt = load(_path(root, wanted)) or (None, None)
            is_live = receipt and found == wanted and not receipt.is_expired
            if receipt and is_live and all(fingerprint.is_current(*s) for s in receipt.stamps):
                return receipt
    return None


def remember(settings: Settings, key: str, root: str, receipt: Receipt) -> None:
    import json
    import tempfile

    lasting, failed = _keys(settings, key)
    is_lasting = receipt.report.works and receipt.expires is None
    key, outdated = (lasting, failed) if is_lasting else (failed, lasting)
    report = receipt.report.replace(downloaded_bytes=0).to_dict()
    data = {"key": key, **vars(receipt), "report": report, "folders": vars(receipt.folders)}
    body = json.dumps(data)[1:] + "\n"
    folder = os.path.dirname(_path(root, key))
    own_cache.make_folder(folder)
    handle, draft = tempfile.mkstemp(".part", name_of(key) + ".", folder)
    try:
        with open(handle, "w", encoding="utf-8") as file:
            file.write(_header(body) + body)
        os.chmod(draft, 0o644)
        os.replace(draft, _path(root, key))
    finally:
        for path in (draft, _path(root, outdated)):
            try:
                os.unlink(path)
            except FileNotFoundError:
                pass
