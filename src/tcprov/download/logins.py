"""Choose the login for each request: one that was part of a URL, or else one from .netrc."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tcprov import system
from tcprov.log import warn

from .errors import split_login

Login = tuple[str, str]
MAX_NETRC_BYTES = 1 << 20


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower()


def _prefix(url: str) -> str:
    """Return the URL in a form that does not depend on its quoting or its host's letter case."""
    scheme, host = _origin(url)
    return f"{scheme}://{host}{unquote(urlsplit(url).path).rstrip('/')}/"


class Logins:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._by_prefix: dict[str, Login] = {}

    def take_from(self, url: str) -> str:
        """Return the URL without its login, and keep the login for that URL and those below it."""
        login, url = split_login(url)
        if login is not None:
            user, _, password = login.partition(":")
            self._by_prefix[_prefix(url)] = (unquote(user), unquote(password))
        return url

    def hand_on(self, source: str, target: str) -> None:
        """Give a file the login of the page that links to it, if both lie on the same host."""
        login = self._from_urls(source)
        if login and _origin(source) == _origin(target):
            self._by_prefix.setdefault(_prefix(target), login)

    def _from_urls(self, url: str) -> Login | None:
        above = [prefix for prefix in self._by_prefix if _prefix(url).startswith(prefix)]
        return self._by_prefix[max(above, key=len)] if above else None

    def of(self, url: str) -> Login | None:
        host = urlsplit(url).hostname or ""
        return self._from_urls(url) or self._netrc.get(host) or self._netrc.get("default")

    @cached_property
    def _netrc(self) -> dict[str, Login]:
        """The logins in .netrc.

        Python's netrc module would refuse the file for one Latin-1 letter.
        """
        home = system.home(self._environ)
        names = [self._environ.get("NETRC") or f"{home}/.netrc", f"{home}/_netrc"]
        path = next(filter(os.path.isfile, map(os.path.expanduser, names)), None)
        entries: dict[str, dict[str, str]] = {}
        try:
            content = Path(path).read_bytes()[:MAX_NETRC_BYTES] if path else b""
            lines = content.decode("latin-1").splitlines()
            lexer = shlex.shlex("\n".join(x for x in lines if x.lstrip()[:1] != "#"), posix=True)
            lexer.whitespace_split, lexer.commenters, lexer.quotes = True, "", '"'
            words, entry = iter(lexer), dict[str, str]()
            for word in words:
                if word in ("machine", "default"):
                    name = next(words, "").lower() if word == "machine" else word
                    entry = entries.setdefault(name, {})
                elif word in ("login", "password", "account"):
                    entry.setdefault(word, next(words, ""))
        except (OSError, ValueError):
            warn(f"{path} cannot be read to its end.")
        return {name: (e.get("login", ""), e.get("password", "")) for name, e in entries.items()}
