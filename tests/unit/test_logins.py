"""Logins in URLs."""

import pytest

from tcprov.download.errors import split_login


@pytest.mark.parametrize(
    ("url", "login", "rest"),
    [
        ("https://a:b@host/feed@Release/simple", "a:b", "https://host/feed@Release/simple"),
        ("https://host:8443/feed@Release", None, "https://host:8443/feed@Release"),
        ("https://me@corp:p@ss@host/x", "me@corp:p@ss", "https://host/x"),
        ("https://a:p/ss@host/x@y", "a:p/ss", "https://host/x@y"),
        ("https://a:12/ss@host.example/x", "a:12/ss", "https://host.example/x"),
        ("https://a:p@s/s@host.example/x", "a:p@s/s", "https://host.example/x"),
        ("https://[::1]/x@y", None, "https://[::1]/x@y"),
        ("file:///home/me@corp/wheels", None, "file:///home/me@corp/wheels"),
    ],
)
def test_where_a_login_ends(url, login, rest):
    assert split_login(url) == (login, rest)
