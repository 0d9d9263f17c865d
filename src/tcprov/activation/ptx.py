"""Rewrite PTX so that ptxas cannot miscompile its packed adds.

From sm_90 up, LLVM joins two 16-bit additions into one `add.s16x2`, and the optimiser of ptxas
gets some of those wrong. It gets the same two additions right when they are separate.
"""

from __future__ import annotations

import re

# This name goes into cache keys. Raise its number whenever the rewrite's output changes.
REWRITE = "tcprov-split-packed-adds-1"

_COMMENT = r"//[^\n]*\n|/\*.*?\*/"
_GAP = rf"(?:\s|{_COMMENT})*"
_OPERAND = rf"(?:{_COMMENT}|\{{[^}}]*\}}|[^,;/{{]|/(?![/*]))+"
# Comments and strings are matched first, so that text inside them is never taken for an add.
_COMMENT_STRING_OR_ADD = re.compile(
    rf'{_COMMENT}|"[^"\n]*"'
    rf"|(?P<predicate>@{_GAP}!?{_GAP}[%$\w]+{_GAP})?\badd{_GAP}\.(?P<sign>[su])16x2\b"
    rf"(?P<result>{_OPERAND}),(?P<a>{_OPERAND}),(?P<b>{_OPERAND});",
    re.DOTALL,
)
_TWO_ADDS = (
    "{{ .reg .b32 tcprov_a, tcprov_b; .reg .b16 tcprov_h<4>; "
    "mov.b32 tcprov_a, {a}; mov.b32 tcprov_b, {b}; "
    "mov.b32 {{tcprov_h0, tcprov_h1}}, tcprov_a; mov.b32 {{tcprov_h2, tcprov_h3}}, tcprov_b; "
    "add.{sign}16 tcprov_h0, tcprov_h0, tcprov_h2; add.{sign}16 tcprov_h1, tcprov_h1, tcprov_h3; "
    "{predicate} mov.b32 {result}, {{tcprov_h0, tcprov_h1}}; }}"
)


def split_packed_adds(ptx: str) -> str:
    """Return the PTX with two 16-bit adds in place of each packed one. Nothing else changes."""

    def split(match: re.Match[str]) -> str:
        return _TWO_ADDS.format(**match.groupdict("")) if match["sign"] else match[0]

    # Nearly every kernel has no packed add, and this test is far quicker than the pattern.
    if ".s16x2" not in ptx and ".u16x2" not in ptx:
        return ptx
    return _COMMENT_STRING_OR_ADD.sub(split, ptx)
