"""An index, an archive mirror and a conda channel on loopback, with the faults of real ones."""

import json
import re
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import lab


def _wheel_names():
    tools = json.loads(lab.MANIFEST.read_text())["tools"]
    parts = (part for tool in tools for option in tool["options"] for part in option)
    return {part["file"]: part["package"] for part in parts if "package" in part}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-").title(), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        """Without this, uv would fetch a whole wheel just for its metadata."""
        size = lab.wheel(self.path.rsplit("/", 1)[-1]).stat().st_size
        self.answer(200, accept_ranges="bytes", **{"Content-Length": size})

    def do_GET(self):
        index = self.server
        path = re.sub(r"^http://[^/]+", "", self.path)  # as a proxy is asked
        index.requests.append((self.path, dict(self.headers)))
        is_page = "/simple/" in path
        feed = unquote(re.split("/(?:simple|files)/", path)[0])  # such as /team@Release
        time.sleep(index.delay if is_page else 0)
        faults = index.page_faults if is_page else index.file_faults
        fault = faults.pop(0) if faults else None
        login = index.logins.get(feed, index.login)
        if login and self.headers.get("Authorization") != login:
            fault = 401
        with suppress(ConnectionError):
            if isinstance(fault, int):
                self.answer(fault, **({"retry_after": 1} if fault == 429 else {}))
            elif fault == "sign-in":
                self.answer(200, b"<html><form>Sign in</form></html>", content_type="text/html")
            elif str(fault).startswith("http"):
                self.answer(302, location=fault + path)
            elif is_page:
                self.send_page("" if feed in index.empty_feeds else path.split("/")[-2], fault)
            else:
                self.send_file(path.rsplit("/", 1)[-1], fault)

    def send_page(self, package, fault):
        names = [name for name, owner in self.server.wheels.items() if owner == package]
        links = "".join(f'<a href="../../files/{name}">{name}</a>' for name in names)
        headers = {"content_type": "text/html", "Content-Length": len(links)}
        if fault == "cut":  # after its first link, so that it still looks like a page
            links, self.close_connection = links[: links.index("</a>")], True
        self.answer(200 if names else 404, links.encode(), **headers)

    def send_file(self, name, fault):
        index = self.server
        in_channel = "/".join(self.path.split("/")[-2:])
        if name in index.files:
            path = index.files[name]
        elif name in index.wheels:
            path = lab.wheel(name)
        elif in_channel in index.wheels:
            path = lab.conda_package(in_channel)
        else:
            return self.answer(404)
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if span and index.ranges == "refused":
            return self.answer(416)
        status, headers, length = 200, {}, path.stat().st_size
        with path.open("rb") as file:
            if span and index.ranges == "served":
                status, headers = 206, {"content_range": f"{span[0].replace('=', ' ')}/{length}"}
                first, last = int(span[1]), int(span[2])
                file.seek(first)
                length = last - first + 1
            content = file.read(length)
        size, middle = len(content), len(content) // 2
        if fault == "altered":
            content = content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
        elif fault in ("cut", "stall"):
            content, self.close_connection = content[:middle], True
        self.answer(status, **headers, **{"Content-Length": size})
        start = time.monotonic()
        for offset in range(0, len(content), 1 << 17):
            chunk = content[offset : offset + (1 << 17)]
            time.sleep(max(0, start + (offset + len(chunk)) / index.rate - time.monotonic()))
            index.sent += len(chunk)
            self.wfile.write(chunk)
        if fault == "stall":
            index.stalled.set()
            index.closing.wait(60)


class Index(ThreadingHTTPServer):
    """Serves the manifest's real packages, and `files` by name. A request uses up a fault."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, certificate=None, client_authority=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.wheels, self.files = _wheel_names(), {}
        self.page_faults, self.file_faults, self.requests = [], [], []
        self.ranges, self.login, self.sent, self.rate = "served", None, 0, float("inf")
        self.logins, self.empty_feeds, self.delay = {}, [], 0
        self.stalled, self.closing = threading.Event(), threading.Event()
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            if client_authority:
                client_authority.configure_trust(context)
                context.verify_mode = ssl.CERT_REQUIRED
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.origin = (
            f"{'https://localhost' if certificate else 'http://127.0.0.1'}:{self.server_port}"
        )
        self.url, self.channel = f"{self.origin}/simple", f"{self.origin}/conda-forge"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        pass  # clients are killed on purpose

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
