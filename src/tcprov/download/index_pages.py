"""Read the pages of a package index, in the simple repository API's HTML or JSON form."""

from __future__ import annotations

import json
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

JSON_TYPE = "application/vnd.pypi.simple.v1+json"


def default_index() -> str:
    """Return the address of the Python Package Index, which the package URL library knows."""
    # This is slow to import, and a user with a mirror never needs it.
    from packageurl.contrib.purl2url import get_repo_url

    project_page = get_repo_url("pkg:pypi/name")  # type: ignore[no-untyped-call]
    return urljoin(str(project_page), "/simple")


class _Anchors(HTMLParser):
    """Collects the target of each <a>, and of the <base> that relative targets start from."""

    def __init__(self) -> None:
        super().__init__()
        self.base = ""
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        target = (dict(attrs).get("href") or "").strip()
        if tag == "a" and target:
            self.targets.append(target)
        elif tag == "base" and not self.base:
            self.base = target


def _base_and_targets(content: bytes, content_type: str) -> tuple[str, list[str]]:
    try:
        if "json" in content_type.lower():
            files = json.loads(content)["files"]
            return "", [file["url"] for file in files if isinstance(file.get("url"), str)]
        anchors = _Anchors()
        anchors.feed(content.decode(errors="replace"))
        return anchors.base, anchors.targets
    # html.parser reports a malformed declaration with an AssertionError.
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, AssertionError):
        return "", []


def links(page_url: str, content: bytes, content_type: str) -> dict[str, str]:
    """Return the URL of each file that the page lists, by file name. A malformed page has none."""
    base, targets = _base_and_targets(content, content_type)
    found = {}
    for target in targets:
        with suppress(ValueError):  # one malformed link must not hide the others
            url = urldefrag(urljoin(urljoin(page_url, base), target)).url
            found[unquote(urlsplit(url).path).rpartition("/")[2]] = url
    return found
