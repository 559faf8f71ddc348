"""A file on a web server, read by range requests and downloaded only when a backend needs all of it."""

from __future__ import annotations

import contextlib
import io
import math
import re
import threading
import time
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import quote, unquote, urljoin, urlsplit

import requests

from onnxtool.core import progress
from onnxtool.core.errors import ModelError, OutputError
from onnxtool.graph.io.source import (
    FileSource,
    Folder,
    ForbiddenLocation,
    MissingFile,
    Source,
    Traffic,
    check_location,
)

TIMEOUT = (15, 60)  # seconds to connect, and to wait for more bytes
PAUSES = (0.1, 0.5, 2.0)  # seconds before each further try of a request that brought nothing new
_FIRST_READ = 32 << 10
_MAX_AHEAD = 4 << 20
_CHUNK = 64 << 10
_BUSY = (429, 500, 502, 503, 504)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")


class Unreachable(ModelError):
    """The server does not answer, or keeps failing."""


class _NoRanges(Exception):
    """The server answered a request for a part with the whole file."""

    def __init__(self, response: requests.Response) -> None:
        self.response = response


def report_download(name: str, done: float, total: float | None) -> None:
    progress.report(f"Downloading {name} (MB)", math.ceil(done / 1e6), math.ceil((total or 0) / 1e6) or None)


class RemoteSource(Source):
    traffic: Traffic
    remote = True
    block = 512  # `read` looks ahead itself

    def __init__(self, url: str, *, token: str | None = None) -> None:
        self.url = url
        self.name = _file_name(url)
        self.size = 0
        self.companions: list[str] = []  # the files of external data that a backend needs beside this one
        self.traffic = Traffic()
        self._token = token
        self._session = requests.Session()
        self._lock = threading.RLock()
        self._target = url  # where redirects led
        self._etag: str | None = None
        self._ranges = True
        self._start, self._buffer, self._run = 0, b"", 0
        self._copy: FileSource | None = None
        self._siblings: dict[str, RemoteSource] = {}
        self._folder: Folder | None = None
        self._place = self.name  # in that folder

    @property
    def address(self) -> str:
        """The URL without its password and its query, which may hold a key."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def open(self, *, peek: bool = False) -> RemoteSource:
        """Learn the size. With `peek`, download nothing that can wait."""
        try:
            self._buffer = self._range(0, 1 if peek else _FIRST_READ)
            self._run = len(self._buffer)
        except _NoRanges as whole:
            self._ranges = False
            if peek and self.size:
                whole.response.close()
            else:
                self._keep(self._download(whole.response))
        return self

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            end = min(offset + length, self.size)
            if self._ranges and not self._copy and offset < end:
                try:
                    return self._buffered(offset, end)
                except _NoRanges as whole:
                    self._keep(self._download(whole.response))
            return self._file().read(offset, length) if offset < end else b""

    def _buffered(self, offset: int, end: int) -> bytes:
        """Look further ahead the longer the reads follow each other, as they do in the list of nodes."""
        held = self._start + len(self._buffer)
        if offset < self._start or end > held:
            follows = self._start <= offset <= held
            kept = self._buffer[offset - self._start :] if follows else b""
            self._run = self._run if follows else 0
            ahead = max(min(self._run, _MAX_AHEAD), min(max(self.size >> 12, 4 << 10), 16 << 10))
            start = offset + len(kept)
            data = kept + self._range(start, min(max(end, start + ahead), self.size))
            if end - offset > _MAX_AHEAD:  # a weight, which is not worth holding on to
                return data[: end - offset]
            self._start, self._buffer = offset, data
            self._run += ahead
        return self._buffer[offset - self._start : end - self._start]

    def sibling(self, location: str) -> Source:
        check_location(location)
        with self._lock:
            if location not in self._siblings:
                other = self._beside(location)
                self._folder = self._folder or Folder()
                other.traffic, other._session = self.traffic, self._session
                other._folder, other._place = self._folder, location
                try:
                    self._siblings[location] = other.open(peek=True)
                except MissingFile:
                    raise MissingFile(
                        f"The weights file {location} is missing: it is not beside {self.address}."
                    ) from None
            return self._siblings[location]

    def _beside(self, location: str) -> RemoteSource:
        url = urlsplit(urljoin(self.url, f"./{quote(location)}"))._replace(query=urlsplit(self.url).query)
        return RemoteSource(url.geturl())

    def local(self) -> Path:
        self._fetch_companions()
        with self._lock:
            return self._file().local()

    def _fetch_companions(self) -> dict[str, Path]:
        paths = {}
        for location in self.companions:
            with contextlib.suppress(MissingFile, ForbiddenLocation):  # these are rows of `problems`
                paths[location] = self.sibling(location).local()
        return paths

    def _file(self) -> FileSource:
        return self._copy or self._keep(self._download())

    def _keep(self, path: Path) -> FileSource:
        self._copy = FileSource(path)
        self.size, self._buffer = self._copy.size, b""
        return self._copy

    def __reduce__(self) -> tuple[Any, ...]:
        # The download happens here, once and in sight of the user, and the worker gets a plain file.
        return _Downloaded, (self.local(), self._fetch_companions())

    def _download(self, response: requests.Response | None = None) -> Path:
        self._folder = self._folder or Folder()
        path = self._folder.path / self._place
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                if response is None and self._start == 0 and len(self._buffer) == self.size:
                    file.write(self._buffer)
                else:
                    self._transfer(file, 0, None, response)
        except OSError as error:
            raise OutputError(f"Cannot store {self.name}: {error}. Free space or set TMPDIR.") from error
        return path

    def _range(self, start: int, end: int) -> bytes:
        data = io.BytesIO()
        self._transfer(data, start, end)
        return data.getvalue()

    def _transfer(
        self, out: IO[bytes], start: int, end: int | None, response: requests.Response | None = None
    ) -> None:
        """Copy a range, or with no `end` the whole file. After a dropped connection, go on from there."""
        pauses, best = iter(PAUSES), 0
        with progress.shown():
            while True:
                try:
                    if response is None:
                        response = self._get(start + out.tell(), end)
                    if response.status_code == 200 and end is not None:
                        raise _NoRanges(response)
                    if self._receive(response, out, start, end):
                        return
                    trouble = "the connection keeps dropping"
                except requests.RequestException as error:
                    trouble = _trouble(error)
                response = None
                if out.tell() > best:
                    pauses, best = iter(PAUSES), out.tell()
                elif (pause := next(pauses, None)) is not None:
                    time.sleep(pause)
                else:
                    raise Unreachable(
                        f"Cannot read {self.address}: {trouble}. Check the address and the network, "
                        "then try again."
                    )
                progress.checkpoint()

    def _receive(self, response: requests.Response, out: IO[bytes], start: int, end: int | None) -> bool:
        """Write a response's body, and say whether that was all."""
        with response:
            if response.status_code == 416:  # even the first byte is beyond the end
                return True
            if response.status_code == 200:
                out.seek(0)
                out.truncate()
            wanted = min(end or self.size, self.size) - start
            response.raw.enforce_content_length = False  # keep what came before a drop
            for chunk in response.iter_content(_CHUNK):
                out.write(chunk)
                self.traffic.bytes += len(chunk)
                if end is None or wanted > _MAX_AHEAD:
                    report_download(self.name, out.tell(), wanted)
                else:
                    progress.report(f"Reading {self.name}")
                if response.status_code == 206 and out.tell() >= wanted + _CHUNK:
                    break  # it ignores the end of the range
        if response.status_code == 206 and out.tell() > wanted:
            out.truncate(wanted)
        return out.tell() >= wanted

    def _get(self, start: int, end: int | None) -> requests.Response:
        headers = {"Accept-Encoding": "identity"}
        if self._ranges and (start or end):
            headers["Range"] = f"bytes={start}-{end - 1 if end else ''}"
        response = self._ask("GET", self._target, headers)
        if not response.ok and self._target != self.url:  # a signed address expires
            response.close()
            self._target = self.url
            response = self._ask("GET", self.url, headers)
        if response.status_code == 416 and not self.size:
            return response
        self._check(response)
        self._target = response.url if response.history else self._target
        part = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if response.status_code == 206 and self._ranges and not (part and int(part[1]) == start):
            response.close()
            self._ranges = False  # its ranges cannot be trusted
            return self._get(0, None)
        length = "" if "Content-Encoding" in response.headers else response.headers.get("Content-Length", "")
        size = int(part[3]) if part else int(length) if length.isdecimal() else self.size
        etag = response.headers.get("ETag")
        if self.size not in (0, size) or (etag and self._etag not in (None, etag)):
            response.close()
            raise ModelError(f"{self.address} has changed since it was opened. Load it again.")
        self.size, self._etag = size, etag or self._etag
        return response

    def _ask(self, method: str, url: str, headers: dict[str, str]) -> requests.Response:
        # requests drops the token at a redirect to another host; a remembered one must not get it either.
        if self._token and urlsplit(url)[:2] == urlsplit(self.url)[:2]:
            headers = headers | {"Authorization": f"Bearer {self._token}"}
        response = self._session.request(method, url, headers=headers, stream=True, timeout=TIMEOUT)
        self.traffic.requests += 1 + len(response.history)
        return response

    def _check(self, response: requests.Response) -> None:
        if response.status_code in (200, 206):
            return
        response.close()
        status = f"{response.status_code} {response.reason or ''}".strip()
        if response.status_code in _BUSY:
            raise requests.HTTPError(f"the server answers {status}")
        if response.status_code in (404, 410):
            raise MissingFile(f"There is no file {self.address} ({status}). Check the address.")
        raise ModelError(f"The server refuses {self.address} ({status}). {self._remedy()}")

    def _remedy(self) -> str:
        return "Check the address, or download the file yourself."


class _Downloaded(FileSource):
    def __init__(self, path: Path, companions: dict[str, Path]) -> None:
        super().__init__(path)
        self._companions = companions

    def sibling(self, location: str) -> Source:
        path = self._companions.get(location)
        return FileSource(path) if path else super().sibling(location)


def _file_name(url: str) -> str:
    try:
        parts = urlsplit(url)
        requests.Request("GET", url).prepare()
    except ValueError:
        raise ModelError("That URL is malformed. Give one like https://host/path/model.onnx.") from None
    name = PurePosixPath(unquote(parts.path).replace("\\", "/")).name
    return name[-100:] if name.strip(".") and name.isprintable() else "model"


def _trouble(error: requests.RequestException) -> str:
    """What went wrong, in few words: the library's own are long, and repeat the URL with its keys."""
    kinds = requests.exceptions
    for kind, words in (
        (kinds.HTTPError, str(error)),
        (kinds.SSLError, "its certificate cannot be verified"),
        (kinds.ProxyError, "the proxy fails"),
        (kinds.Timeout, "the server does not answer"),
        (kinds.TooManyRedirects, "it redirects in a circle"),
        (kinds.InvalidSchema, "it redirects to something other than a web address"),
        (kinds.ChunkedEncodingError, "the connection keeps dropping"),
    ):
        if isinstance(error, kind):
            return words
    return "the connection fails"
