"""A web server on this machine, which can misbehave in the ways that real ones do."""

import contextlib
import functools
import hashlib
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "0123456789abcdef0123456789abcdef01234567"


@dataclass
class Site:
    """`files` by path: bytes, a status to answer with, or a URL to redirect to."""

    files: dict
    url: str = ""
    ranges: bool = True
    max_range: int | None = None
    drop_after: int | None = None  # bytes of each body
    busy: int = 0  # answers of 503 still to give
    limits: list = field(default_factory=list)  # for each next request, the headers of a 429, or None
    signs: bool = False  # whether a redirect's address holds only for the range that was asked
    token: str | None = None
    etag: str | None = None  # in place of the content's hash
    sent: int = 0
    seen: list = field(default_factory=list)  # each request's method, path and headers


@functools.lru_cache(maxsize=2)
def _etag(data):
    return f'"{hashlib.sha256(data).hexdigest()}"'


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def answer(self, status, length=0, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def do_GET(self):
        site = self.server.site
        site.seen.append((self.command, self.path, self.headers))
        path = unquote(urlsplit(self.path).path)
        data = site.files.get(path.replace(COMMIT, "main"), 404)
        if site.limits and (limit := site.limits.pop(0)) is not None:
            return self.answer(429, **limit)
        if unquote(self.path.partition("?range=")[2]) not in ("", self.headers["Range"]):
            return self.answer(403)
        if site.busy:
            site.busy -= 1
            return self.answer(503)
        if site.token and self.headers["Authorization"] != f"Bearer {site.token}":
            return self.answer(401)
        if isinstance(data, int):
            return self.answer(data)
        if isinstance(data, str):
            signature = f"?range={self.headers['Range'] or ''}" if site.signs else ""
            return self.answer(302, Location=data + signature, X_Repo_Commit=COMMIT)
        headers = {"ETag": site.etag or _etag(data), "X_Repo_Commit": COMMIT}
        status, body = 200, memoryview(data)
        if site.ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            start = int(asked[1])
            status, body = 206, body[start : int(asked[2] or len(data)) + 1][: site.max_range]
            if not body:
                return self.answer(416, Content_Range=f"bytes */{len(data)}")
            headers["Content_Range"] = f"bytes {start}-{start + len(body) - 1}/{len(data)}"
        self.answer(status, len(body), **headers)
        if self.command == "GET":
            self.close_connection = len(body[: site.drop_after]) < len(body)
            site.sent += len(body[: site.drop_after])
            self.wfile.write(body[: site.drop_after])
        return None

    do_HEAD = do_GET


@contextlib.contextmanager
def serving(files, **options):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.site = Site(files, f"http://127.0.0.1:{server.server_port}", **options)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.site
        finally:
            server.shutdown()
