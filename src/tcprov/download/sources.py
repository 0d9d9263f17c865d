"""Find the places from which a pinned file can be downloaded.

If TCPROV_* variables name any source, no other is used. Otherwise the sources are pip's and uv's
folders and indexes, the default index unless they replace it, NVIDIA's archives, and conda-forge or
the user's mirror of it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tcprov.manifest import Artifact
from tcprov.model import Request
from tcprov.options.parsing import without_quotes

from . import index_pages, installers
from .errors import DownloadError, public
from .http import Client, retrying
from .logins import Logins

NVIDIA_ARCHIVES = "https://developer.download.nvidia.com/compute/cuda/redist"
MAX_PAGE_BYTES = 32 << 20

Location = str | Path  # a URL, or a file on this machine


def _location(text: str) -> Location:
    if text.startswith("file:"):
        return Path(url2pathname(urlsplit(text).path))
    if re.match(r"\w+://", text):
        return text
    # This may be a URL that lacks its scheme. Messages name the folder, and must hide its login.
    path = os.path.expanduser(text)
    return Path(path if os.path.exists(path) else public(path))


def _join(base: Location, path: str) -> Location:
    return base / path if isinstance(base, Path) else f"{base.rstrip('/')}/{path}"


class Sources:
    def __init__(self, request: Request, prefix: str) -> None:
        self._request, self._prefix = request, prefix
        self.config = config = installers.read(request.environ, prefix)
        self.client = Client(config, request.options.timeout, Logins(request.environ))
        self._clients = [self.client]
        self._denied: list[str] = []  # the channels that conda's settings forbid
        self._pages: dict[Location, dict[str, str] | DownloadError] = {}
        named = (request.options.find_links, request.options.index_url, request.options.redist_url)
        is_named = any(named) or bool(request.options.conda_channel)
        self.offline = request.options.offline or (config.offline and not is_named)
        self._uses_conda_settings = not is_named and not config.no_index
        self._uses_default = self._uses_conda_settings and not (
            config.main_indexes or config.no_default_index
        )
        if is_named:
            folders, indexes, archives = ([text] if text else [] for text in named)
        elif config.no_index:
            folders, indexes, archives = config.find_links, [], []
        else:
            folders, archives = config.find_links, [NVIDIA_ARCHIVES]
            indexes = config.main_indexes + config.extra_indexes
        self._folders, self._indexes, self._archives = (
            self._usable(self.client, texts) for texts in (folders, indexes, archives)
        )

    def _usable(self, client: Client, texts: list[str]) -> list[Location]:
        unquoted = dict.fromkeys(map(without_quotes, texts))
        places = (_location(client.logins.take_from(text)) for text in unquoted)
        return [place for place in places if isinstance(place, Path) or not self.offline]

    @cached_property
    def _conda(self) -> tuple[Client, list[Location]]:
        """The client and the channels for conda, whose proxy and certificates may not be pip's."""
        from .conda import CondaConfig

        config = CondaConfig.of(self._request.environ, self._prefix)
        urls = [self._request.options.conda_channel] if self._request.options.conda_channel else []
        if self._uses_conda_settings:
            urls = [
                url for url in config.channels() if not config.is_offline or "http" not in url[:4]
            ]
            self._denied = [url for url in urls if not config.allows(url)]
        else:
            self._denied = list(filter(config.denies, urls))
        urls = [url for url in urls if url not in self._denied]
        network, logins = config.network(self.config, urls), Logins(self._request.environ)
        client = Client(network, self._request.options.timeout, logins)
        self._clients.append(client)
        return client, self._usable(client, urls)

    def client_for(self, artifact: Artifact, source: Location) -> Client:
        if artifact.kind != "conda":
            return self.client
        client, channels = self._conda
        return client if any(source == _join(c, artifact.file) for c in channels) else self.client

    @property
    def received_bytes(self) -> int:
        return sum(client.received_bytes for client in self._clients)

    def close(self) -> None:
        for client in self._clients:
            client.close()

    def _pages_for(self, artifact: Artifact) -> Iterator[Location]:
        yield from self._folders
        if artifact.kind == "wheel":
            yield from (_join(index, f"{artifact.package}/") for index in self._indexes)
            if self._uses_default and not self.offline:
                yield _join(index_pages.default_index(), f"{artifact.package}/")

    def locate(self, artifact: Artifact, errors: list[DownloadError]) -> Iterator[Location]:
        """Yield each place that has the file, and add the reasons why others do not to `errors`."""
        for page in self._pages_for(artifact):
            try:
                yield self._look_up(page, artifact)
            except DownloadError as error:
                errors.append(error)
        if artifact.kind != "wheel":
            bases = self._conda[1] if artifact.kind == "conda" else self._archives
            yield from (_join(base, artifact.file) for base in bases)
        if artifact.kind == "conda":
            errors += (
                DownloadError(f"conda's settings forbid {public(url)}") for url in self._denied
            )

    def _look_up(self, page: Location, artifact: Artifact) -> Location:
        if isinstance(page, Path) and (page / artifact.filename).is_file():
            return page / artifact.filename
        if page not in self._pages:
            try:
                self._pages[page] = retrying(lambda: self._read(page))
            except DownloadError as error:
                self._pages[page] = error
        links = self._pages[page]
        if isinstance(links, DownloadError):
            raise links
        if artifact.filename not in links:
            raise DownloadError(f"{public(str(page))} has no {artifact.filename}", is_absent=True)
        url = self.client.logins.take_from(links[artifact.filename])
        self.client.logins.hand_on(str(page), url)
        return _location(url)

    def _read(self, page: Location) -> dict[str, str]:
        if isinstance(page, Path):
            index = page / "index.html" if os.path.isdir(page) else page
            if os.path.isfile(index) and index.stat().st_size < MAX_PAGE_BYTES:
                return index_pages.links(index.absolute().as_uri(), index.read_bytes(), "text/html")
            if os.path.isdir(page):
                return {}
            slip = " (a URL must start with https://)" if "@" in str(page) else ""
            raise DownloadError(f"the folder {page} does not exist{slip}", is_absent=True)
        response = self.client.get(page, {"Accept": f"{index_pages.JSON_TYPE}, text/html;q=0.1"})
        content = bytearray()
        for chunk in self.client.body(response):
            content += chunk
            if len(content) > MAX_PAGE_BYTES:
                raise DownloadError(f"{public(page)} is too large to be an index page")
        kind = response.headers.get("Content-Type", "")
        links = index_pages.links(response.url, bytes(content), kind)
        lists_files = any(name.endswith((".whl", ".tar.gz", ".tar.xz", ".conda")) for name in links)
        if not lists_files and (b"<form" in content.lower() or links or "json" not in kind):
            message = f"{public(page)} sent a page that lists no packages: is it a sign-in page?"
            raise DownloadError(message, attempts=2, is_absent=not links)
        return links
