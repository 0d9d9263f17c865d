"""Make HTTP requests with the user's proxies, logins and certificates, and word their errors."""

from __future__ import annotations

import os
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
import truststore
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth

from tcprov.log import announce, logger
from tcprov.report import __version__

from .errors import DownloadError, public
from .installers import InstallerConfig
from .logins import Logins

ATTEMPTS = 4
CHUNK_BYTES = 256 << 10
STALL_SECONDS = 15
MAX_RETRY_AFTER_SECONDS = 30
# A host that never answers costs the first two times, and all such hosts together at most the
# third.
SUSPECT_AFTER_SECONDS, CONNECT_SECONDS, SILENCE_BUDGET_SECONDS = 1.5, 3.0, 8.0

T = TypeVar("T")


def retrying(action: Callable[[], T]) -> T:
    attempt = 0
    while True:
        attempt += 1
        try:
            return action()
        except DownloadError as error:
            if attempt >= error.attempts:
                raise
            if error.wait > 1:
                announce(f"{error}; trying again in {error.wait:.0f} s.")
            logger.debug("attempt %d failed: %s", attempt, error)
            time.sleep(max(error.wait, 0.1 * 2**attempt))


def _in_background(action: Callable[[], T]) -> Future[T]:
    """Run the action in a daemon thread, since a name lookup can be neither limited nor stopped."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(action())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


class _SystemTrust(HTTPAdapter):
    """Trusts the system's certificates and pip's `cert`, besides what requests itself trusts."""

    def __init__(self, cert: str | None) -> None:
        self.context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if cert and os.path.isdir(cert):
            self.context.load_verify_locations(capath=cert)
        elif cert:
            self.context.load_verify_locations(cert)
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **named: Any) -> None:
        super().init_poolmanager(*arguments, **named, ssl_context=self.context)

    def proxy_manager_for(self, proxy: str, **named: Any) -> Any:
        return super().proxy_manager_for(proxy, **named, ssl_context=self.context)


class _TrustedHost(HTTPAdapter):
    """Skips TLS verification for pip's trusted-host. Downloads are still checked by their hash."""

    def send(self, request: Any, *arguments: Any, **named: Any) -> Any:
        return super().send(request, *arguments, **{**named, "verify": False})


class _Session(requests.Session):
    """Takes every login from `logins`, also after a redirect."""

    def __init__(self, logins: Logins) -> None:
        super().__init__()
        self.logins = logins
        self.auth = self._authorise

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        login = self.logins.of(str(request.url))
        if login:
            HTTPBasicAuth(*login)(request)
        return request

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        if _origin(response.request.url) != _origin(prepared_request.url):
            prepared_request.headers.pop("Authorization", None)
        self._authorise(prepared_request)


class Client:
    def __init__(self, config: InstallerConfig, timeout: float, logins: Logins) -> None:
        self.stall_seconds = min(timeout, max(STALL_SECONDS, config.timeout))
        self.received_bytes = 0
        self.logins, self._config = logins, config
        self._silent: set[str] = set()

    @cached_property
    def _session(self) -> requests.Session:
        """The session, which is made late so that a bad certificate cannot stop a local install."""
        config, session = self._config, _Session(self.logins)
        session.headers.update({"User-Agent": f"tcprov/{__version__}"})
        session.cert = config.client_cert
        try:
            is_any_trusted = "*" in config.trusted_hosts
            session.mount(
                "https://", _TrustedHost() if is_any_trusted else _SystemTrust(config.cert)
            )
        except OSError:
            raise DownloadError(f"pip's cert, {config.cert}, holds no certificates") from None
        for host in config.trusted_hosts:
            for end in "/:":
                session.mount(f"https://{host.split('://')[-1]}{end}", _TrustedHost())
        return session

    def close(self) -> None:
        if "_session" in vars(self):
            self._session.close()

    def _proxies(self, url: str) -> dict[str, Any]:
        """Return the proxies for this URL.

        A value of None turns off the proxy that a variable names.
        """
        config = self._config
        is_direct = bool(config.no_proxy) and requests.utils.should_bypass_proxies(
            url, ",".join(config.no_proxy)
        )
        off = dict.fromkeys(("http", "https", "all"))
        if is_direct:
            return off
        return {**(off if config.ignores_proxy_variables else {}), **config.proxies}

    def get(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        """Return a successful response, whose body has not been read yet."""
        logger.debug("GET %s %s", public(url), headers.get("Range", ""))
        try:
            response = self._send(url, headers)
        except (requests.RequestException, urllib3.exceptions.HTTPError, OSError, ValueError) as e:
            raise _connection_error(url, e) from None
        if response.ok:
            return response
        response.close()
        raise _status_error(url, response)

    def _send(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        origin, session = _origin(url), self._session
        silence = DownloadError(f"{origin} does not answer (is there a network?)")
        spent = len(self._silent) * (SUSPECT_AFTER_SECONDS + CONNECT_SECONDS)
        if origin in self._silent or spent > SILENCE_BUDGET_SECONDS:
            raise silence
        answer = _in_background(
            lambda: session.get(
                url,
                headers=headers,
                proxies=self._proxies(url),
                timeout=self.stall_seconds,
                stream=True,
            )
        )
        # A slow mirror is worth waiting for, and a dead network is not. A plain connection tells
        # them apart.
        if not wait([answer], SUSPECT_AFTER_SECONDS).done:
            attempt = _in_background(lambda: self._connect(url))
            is_reachable = wait([attempt], CONNECT_SECONDS).done and not attempt.exception()
            if not is_reachable and not answer.done():
                self._silent.add(origin)
                raise silence
        return answer.result()

    def _connect(self, url: str) -> None:
        proxies = {**requests.utils.get_environ_proxies(url), **self._proxies(url)}
        proxy = requests.utils.select_proxy(url, proxies)
        first_hop = urlsplit((proxy if "://" in proxy else f"http://{proxy}") if proxy else url)
        port = first_hop.port or (443 if first_hop.scheme == "https" else 80)
        socket.create_connection((first_hop.hostname, port), CONNECT_SECONDS).close()

    def body(self, response: requests.Response) -> Iterator[bytes]:
        # urllib3 1.26 would take a cut body for a whole one, and an index page has no hash.
        response.raw.enforce_content_length = True
        with response:
            try:
                yield from response.iter_content(CHUNK_BYTES)
            except (requests.RequestException, OSError) as error:
                where = public(response.url)
                if "timed out" in str(error):
                    stall = f"the download of {where} stalled for {self.stall_seconds:g} s"
                    raise DownloadError(stall, attempts=2) from None
                raise cut_short(where) from None


def cut_short(where: str) -> DownloadError:
    return DownloadError(f"the download of {where} was cut short", ATTEMPTS)


def _origin(url: str) -> str:
    return "/".join(public(url).split("/")[:3]).lower()


def _connection_error(url: str, error: Exception) -> DownloadError:
    """Describe a failed connection. The libraries' own messages can quote a proxy's password."""
    origin, text = _origin(url), str(error)
    if isinstance(error, requests.exceptions.SSLError):
        reason = re.search(r"certificate verify failed: ([^(]*)", text)
        if not reason:
            return DownloadError(f"TLS with {origin} failed", attempts=2)
        return DownloadError(
            f"the certificate of {origin} is not trusted ({reason[1].strip()}); "
            "name your organisation's CA file in SSL_CERT_FILE"
        )
    if isinstance(error, requests.exceptions.ProxyError):
        what = "wants a login (407)" if "407" in text else "cannot be reached, or refuses"
        return DownloadError(f"the proxy for {origin} {what}", attempts=2)
    if isinstance(error, requests.exceptions.Timeout):
        return DownloadError(f"{origin} stalled: it sent no answer in time", attempts=2)
    if isinstance(error, requests.exceptions.TooManyRedirects):
        return DownloadError(f"{public(url)} redirects in a loop")
    if isinstance(error, requests.exceptions.ConnectionError):
        reason = re.search(r"\[Errno -?\d+\] ([A-Za-z ]+)", text)
        cause = reason[1].strip().lower() if reason else "the connection was closed"
        return DownloadError(f"{origin} cannot be reached ({cause})", attempts=3)
    if "check_hostname requires server_hostname" in text:
        return DownloadError(
            f"https to an IP address, as for {origin}, needs urllib3 2 or later; "
            "use the server's name, or run `pip install 'urllib3>=2'`"
        )
    if isinstance(error, ValueError):
        return DownloadError(f"{public(url)}, or the proxy for it, is not a usable URL")
    return DownloadError(f"a certificate file named for {origin} cannot be read")


def _status_error(url: str, response: requests.Response) -> DownloadError:
    status = response.status_code
    message = f"{public(url)} answered {status} {response.reason}".strip()
    if status in (401, 403, 407):
        return DownloadError(
            f"{message} (check the login in the URL or in ~/.netrc)", status=status
        )
    if status not in (408, 429) and (status < 500 or status == 501):
        return DownloadError(message, is_absent=status in (404, 410), status=status)
    try:
        pause = urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except urllib3.exceptions.InvalidHeader:
        pause = 0
    if pause > MAX_RETRY_AFTER_SECONDS:
        return DownloadError(f"{message}, and asks for a pause of {pause:.0f} s", status=status)
    return DownloadError(message, ATTEMPTS, pause, status=status)
