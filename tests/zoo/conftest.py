import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest


class Hub(ThreadingHTTPServer):
    """As much of the Hugging Face hub, and of a Git LFS server, as a sweep uses."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}  # by repository, then by path
        self.downloads = []  # each file that was read, and whether by a range
        self.sent = 0
        self.limited = set()  # the methods, or "list", whose next request meets the rate limit

    def commit(self, repository):
        return hashlib.sha1(repr(self.files[repository]).encode()).hexdigest()

    def info(self, repository):
        siblings = [{"rfilename": name} for name in self.files[repository]]
        return {"id": repository, "sha": self.commit(repository), "siblings": siblings}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent += len(body)
            self.wfile.write(body)

    def do_POST(self):
        wanted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["objects"][0]
        files = self.server.files["lfs/objects"]
        name = next(name for name in files if hashlib.sha256(files[name]).hexdigest() == wanted["oid"])
        link = {"href": f"{self.server.url}/lfs/objects/resolve/main/{name}"}
        self.answer(200, {"objects": [wanted | {"actions": {"download": link}}]})

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        kind = "list" if url.path.startswith("/api/") else self.command
        if kind in hub.limited:
            hub.limited.discard(kind)
            return self.answer(429, headers={"Retry-After": 1})
        if url.path == "/api/models":
            query = parse_qs(url.query)
            author, page = query["author"][0], int(query.get("page", [0])[0])
            owned = [name for name in hub.files if name.startswith(f"{author}/")]
            link = {"Link": f'<{hub.url}/api/models?author={author}&page={page + 1}>; rel="next"'}
            return self.answer(
                200, list(map(hub.info, owned[page : page + 1])), link if owned[page + 1 :] else {}
            )
        if (match := re.match(r"/api/models/([^/]+/[^/]+)", url.path)) and match[1] in hub.files:
            return self.answer(200, hub.info(match[1]))
        match = re.match(r"/([^/]+/[^/]+)/resolve/[^/]+/(.+)", unquote(url.path))
        if not match or match[2] not in hub.files.get(match[1], {}):
            return self.answer(404)
        data = hub.files[match[1]][match[2]]
        headers = {"ETag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Repo-Commit": hub.commit(match[1])}
        span = re.match(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if self.command == "GET":
            hub.downloads.append((match[2], bool(span)))
        if not span:
            return self.answer(200, data, headers)
        start, stop = int(span[1]), min(int(span[2] or len(data)) + 1, len(data))
        return self.answer(
            206, data[start:stop], headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}
        )

    do_HEAD = do_GET


@pytest.fixture
def hub(monkeypatch):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server
        server.shutdown()
