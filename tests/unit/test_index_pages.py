"""The links that tcprov reads from the pages of a package index."""

import json
import random

import pytest

from tcprov.download.index_pages import JSON_TYPE, links

PAGE = "https://mirror.test/simple/a/"
NOISE = random.Random(0).randbytes(99)


@pytest.mark.parametrize(
    ("html", "url"),
    [
        ('<a href="a-1.whl#sha256=00">another text</a>', f"{PAGE}a-1.whl"),
        ("<A HREF=../../files/a-1.whl>", "https://mirror.test/files/a-1.whl"),
        ("\ufeff<a\r\nhref=' /team@Release/a-1.whl '>", "https://mirror.test/team@Release/a-1.whl"),
        ('<a href="//cdn.test/a-1.whl?s=1/2&amp;t=3">', "https://cdn.test/a-1.whl?s=1/2&t=3"),
        ('<base href="/x/"><base href="/y/"><a href="a-1.whl">', "https://mirror.test/x/a-1.whl"),
        ('<a href="a%2D1.whl" data-yanked>', f"{PAGE}a%2D1.whl"),
        ('<a href="José/a-1.whl">', f"{PAGE}José/a-1.whl"),
        ('<a><a href><a href="http://[x/b.whl"><a href="a-1.whl">', f"{PAGE}a-1.whl"),
        ('<!-- <a href="b.whl"> --><a href="a-1.whl">', f"{PAGE}a-1.whl"),
    ],
)
def test_an_html_page(html, url):
    assert links(PAGE, html.encode(), "text/html") == {"a-1.whl": url}


def test_a_json_page():
    files = [{"url": "../../a-1.whl", "upload-time": "2024-01-01T00:00:00.12Z"}, {"url": None}]
    content = json.dumps({"files": files}).encode()
    assert links(PAGE, content, JSON_TYPE) == {"a-1.whl": "https://mirror.test/a-1.whl"}


@pytest.mark.parametrize("content_type", ["text/html", JSON_TYPE])
@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"null",
        b"{}",
        b'{"files": [1]}',
        b"[" * 100_000,
        b"<![x[",
        NOISE,
    ],
    ids=range(7),
)
def test_a_malformed_page_has_no_links(content, content_type):
    assert links(PAGE, content, content_type) == {}
