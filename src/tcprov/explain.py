"""Find the known causes of a failed compile in a log, which may be huge or from another machine."""

from __future__ import annotations

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from .activation.known_errors import error_text, signatures
from .activation.known_errors.signatures import SIGNATURES, Signature

CHUNK_BYTES = 1 << 20
# Each chunk is searched together with the end of the one before, which holds its context.
_OVERLAP_BYTES = 2 * signatures.CONTEXT
_TERMINAL_CODE = re.compile(rb"\x1b(\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,500}(\x07|\x1b\\))")
_CR_TO_LF = bytes.maketrans(b"\r", b"\n")
_DIGITS = b"0123456789"
_PLAIN_START = re.compile(r"(?:(?:[^\\.()\[{|?*+]|\\[.()+])(?![?*{]))*")


@dataclass(frozen=True)
class Cause:
    signature: Signature
    evidence: str  # the line of the log, safe to print


@dataclass(frozen=True)
class Explanation:
    causes: list[Cause]
    unknown_error: str | None  # with no cause found: the error of a compile that failed, if one did


def plain_start(pattern: str) -> bytes:
    """Return the words with which every match of this pattern starts, without their digits."""
    words = _PLAIN_START.match(pattern)
    return (words[0] if words else "").replace("\\", "").encode().translate(None, _DIGITS)


def explain(log: BinaryIO) -> Explanation:
    """Read the log to its end, and return each cause once, with its first line of evidence."""
    wanted = [s for s in SIGNATURES if s.code or signatures.COMPILE_FAILED in s.traits]
    pending = {signature: [plain_start(p) for p in signature.patterns] for signature in wanted}
    causes, unknown_error = [], None
    for chunk in _chunks(log):
        found = _present({start for starts in pending.values() for start in starts}, chunk)
        likely = [signature for signature, starts in pending.items() if found.intersection(starts)]
        text = _TERMINAL_CODE.sub(b"", chunk).decode(errors="replace") if likely else ""
        for signature in likely:
            match = signature.search(text)
            if match and signature.code:
                causes.append(Cause(signature, _printable(error_text.line_around(match))))
            elif match:
                following = text[match.start() : match.start() + _OVERLAP_BYTES]
                unknown_error = _printable(
                    error_text.cause(following, error_text.line_around(match))
                )
            if match:
                del pending[signature]
    causes = [cause for cause in causes if not _gives_way(cause.signature, causes)]
    return Explanation(causes, None if causes else unknown_error)


def _present(starts: set[bytes], chunk: bytes) -> set[bytes]:
    """Return those of these texts that the chunk holds, leaving digits and terminal codes aside."""
    # Most lines of a long log differ only in their numbers, so this leaves little to search.
    distinct = b"\n".join(set(chunk.translate(None, _DIGITS).split(b"\n")))
    if b"\x1b" in distinct:
        distinct = _TERMINAL_CODE.sub(b"", distinct)
    # A search for one byte is many times faster than one for a word.
    letters = bytes(letter for letter in range(32, 127) if letter in distinct)
    return {start for start in starts if not start.translate(None, letters) and start in distinct}


def _chunks(log: BinaryIO) -> Iterator[bytes]:
    """Yield the log in overlapping pieces of UTF-8, with plain line ends."""
    earlier, first = b"", log.read(CHUNK_BYTES)
    # PowerShell writes UTF-16. A log's start may hold any bytes, so a space is what shows that.
    space = first.rfind(b" ") // 2 * 2
    encoding = json.detect_encoding(first[space : space + 2])
    pieces = itertools.chain([first], iter(lambda: log.read(CHUNK_BYTES), b""))
    for new in codecs.iterdecode(pieces, encoding, "replace"):
        chunk = earlier + new.removeprefix("\ufeff").encode().translate(_CR_TO_LF)
        # A line that has not ended waits for the next chunk, unless it is too long for that.
        end = chunk.rfind(b"\n", -signatures.CONTEXT)
        yield chunk[:end] if end >= 0 else chunk
        earlier = chunk[-_OVERLAP_BYTES:]
    yield earlier


def _gives_way(signature: Signature, causes: list[Cause]) -> bool:
    others = (cause.signature for cause in causes if not cause.signature.is_vague)
    traits = set(signature.traits)
    return signature.is_vague and any(not traits or traits & set(o.traits) for o in others)


def _printable(line: str) -> str:
    """Replace every character that could act on a terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in line)
