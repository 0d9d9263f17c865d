"""Why something could not be fetched, in words that are safe to print."""

from __future__ import annotations

import re


def split_login(url: str) -> tuple[str | None, str]:
    """The `user:password` of a URL, and the rest. An @ in the path belongs to the path."""
    match = re.fullmatch(r"(\w+://)([^/?#]*)(.*)", url, re.S)
    if not match:
        return None, url
    scheme, authority, rest = match.groups()
    login, at, host = authority.rpartition("@")
    if re.search(r":(?!\d*$)[^]]*$", host) and "@" in rest:
        # That is no port, so the password holds a slash that was not escaped.
        tail, at, place = rest.partition("@")
        return authority + tail, scheme + place
    return login if at else None, scheme + host + rest


def public(url: str) -> str:
    """A URL without its credentials, its query (which may be a signed token) or its fragment."""
    url = split_login(url)[1]
    url = re.sub(r"/t/[^/]+/", "/t/.../", url)  # where conda channels carry a token
    return re.sub(r"[?#].*", "", url, flags=re.S)


class DownloadError(Exception):
    """`attempts` is how often the request is worth making in all."""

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
    """Faults before mere absences, since a fault is what the user can mend."""
    ordered = sorted(errors, key=lambda error: error.is_absent)
    message = "; ".join(list(dict.fromkeys(map(str, ordered)))[:3])
    return DownloadError(message, is_absent=any(error.is_absent for error in errors))
