"""Hide passwords and tokens in text that tcprov quotes from a log or from another program."""

from __future__ import annotations

import re

_NAMES = r"(?:pass(?:wor)?d|passphrase|secret|token|(?:api|access|secret|private)[_-]?key)"
_VALUE = r"""(?:"[^"\n]{1,2000}"|'[^'\n]{1,2000}'|[^\s,;&"']+)"""
# Each pattern's group stays, and the rest of its match is hidden. Every repeat that could fail is
# bounded, so the time grows no faster than the text.
_SECRETS = (
    r"(://)(?:[^\s/@]{1,2000}|[^\s/@:]{0,200}:(?!\d{1,5}/)[^\s@]{1,2000})(?:@[^\s/@]{1,200}){0,5}(?=@)",
    r"((?<![^\s\"'=(])(?![a-z]{1,9}://))[\w.%+-]{1,200}:[^\s@]{1,2000}(?=@[\w-]{1,100}[.:/])",
    r"(/t/)[\w-]{8,}(?=/)",  # a conda channel's token
    r"([?&][\w-]{0,40}(?:sig|signature|credential|key|auth)=)[^\s&\"']+",
    r"(authorization[\"']?\s{0,9}[:=]\s{0,9}[\"']?(?:\w{1,20} )?|\bbearer )[\w.~+/=-]{6,}",
    rf"({_NAMES}[\"']? ?= ?|--[\w-]{{0,40}}{_NAMES} ){_VALUE}",
    # A compiler says "unexpected token: ", so before a colon that word must be part of a name.
    rf"((?:[_\"'-]|(?!token)){_NAMES}[\"']?: ?){_VALUE}",
    r"(\b)(?:hf_|gh[pousr]_|github_pat_|glpat-|pypi-|sk-|xox[bp]-|AKIA(?=[A-Z0-9]{16}))[\w-]{16,}",
)


def hidden(text: str) -> str:
    for pattern in _SECRETS:
        text = re.sub(pattern, r"\1***", text, flags=re.I)
    return text
