"""Say why a download failed, in words that hold no password."""

from __future__ import annotations

import re

_AT_HOST = re.compile(r"@[\w-]+[.:][\w.:-]+(/|$)")


def split_login(url: str) -> tuple[str | None, str]:
    """Return a URL's `user:password` and the URL without it. An @ in the path stays there."""
    match = re.fullmatch(r"(\w+://)([^/?#]*)(.*)", url, re.S)
    if not match:
        return None, url
    scheme, authority, rest = match.groups()
    login, at, host = authority.rpartition("@")
    has_no_port = re.search(r":(?!\d*$)[^]]*$", host)
    precedes_real_host = not re.search(r"[.\[]|^$|^localhost", host) and _AT_HOST.search(rest)
    if "@" in rest and (has_no_port or precedes_real_host):
        # What looks like the host is part of a password, which holds a slash that was not escaped.
        tail, at, place = rest.partition("@")
        return authority + tail, scheme + place
    return login if at else None, scheme + host + rest


def public(url: str) -> str:
    """Return the URL without its login, its query (which may be a signed token) or its fragment."""
    url = split_login(url)[1]
    if not re.match(r"\w+://", url) and "@" in url:
        url = "...@" + url.rpartition("@")[2]  # in a malformed URL, any of this may be a login
    # conda channels carry a token in this part of the path.
    url = re.sub(r"/t/[^/]+/", "/t/.../", url)
    return re.sub(r"[?#].*", "", url, flags=re.S)


class DownloadError(Exception):
    """A download failed. `attempts` says how often the request is worth making in all."""

    def __init__(
        self,
        message: str,
        attempts: int = 1,
        wait: float = 0,
        is_absent: bool = False,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.attempts = attempts
        self.wait = wait
        self.is_absent = is_absent  # the source works, but does not have this file
        self.status = status


def combined(errors: list[DownloadError]) -> DownloadError:
    """Join errors into one. Faults come before missing files, since the user can mend those."""
    ordered = sorted(errors, key=lambda error: error.is_absent)
    message = "; ".join(list(dict.fromkeys(map(str, ordered)))[:3])
    return DownloadError(message, is_absent=any(error.is_absent for error in errors))
