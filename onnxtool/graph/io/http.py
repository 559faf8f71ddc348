"""A file at a URL, on a web server that may drop connections, redirect or ignore ranges.

A file that is replaced on the server meanwhile is an error, so that two models are never mixed.
"""

from __future__ import annotations

import functools
import hashlib
import io
import re
import time
from typing import IO, Self
from urllib.parse import quote, unquote, urljoin, urlsplit

import requests

from onnxtool.core import progress
from onnxtool.core.errors import ModelError
from onnxtool.graph.io.rate_limit import Patience
from onnxtool.graph.io.remote import (
    BUSY,
    FIRST_READ,
    MAX_AHEAD,
    RemoteSource,
    Unreachable,
    WholeFile,
    refusal,
    report_download,
)

TIMEOUT = (15, 60)  # seconds to connect, and to wait for more bytes
PAUSES = (0.1, 0.5, 2.0)  # seconds before each further try of a request that brought nothing new
_CHUNK = 64 << 10
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")


class UrlSource(RemoteSource):
    def __init__(self, url: str, session: requests.Session | None = None) -> None:
        try:
            parts = urlsplit(url)
            requests.Request("GET", url).prepare()
        except ValueError:
            raise ModelError("That URL is malformed. Give one like https://host/path/model.onnx.") from None
        # The password and the query, which may hold a key, stay out of the address.
        super().__init__(
            unquote(parts.path), f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        )
        self.url = url
        self._session = session or requests.Session()
        self._target = url  # where redirects led
        self._etag: str | None = None

    def open(self, *, peek: bool = False) -> Self:
        try:
            self._buffer = self._range(0, 1 if peek else FIRST_READ)
            self._run = len(self._buffer)
        except WholeFile as whole:
            self._ranges = False
            if peek and self.size:
                whole.close()
            else:
                self._keep(self._store(whole.write))
        if self._etag and not self._etag.startswith("W/"):  # a strong one names the bytes, at its own URL
            self.stamp = hashlib.sha256(repr((self._target, self._etag, self.size)).encode()).digest()
        return self

    def copy_to(self, file: IO[bytes]) -> None:
        self._transfer(file, 0, None)

    def _beside(self, location: str) -> RemoteSource:
        url = urlsplit(urljoin(self.url, f"./{quote(location)}"))._replace(query=urlsplit(self.url).query)
        return UrlSource(url.geturl(), self._session)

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
                        write = functools.partial(self._transfer, start=0, end=None, response=response)
                        raise WholeFile(write, response.close)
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
                if end is None or wanted > MAX_AHEAD:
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
        response = self._ask(self._target, headers)
        if not response.ok and self._target != self.url:
            # A signed address expires, or holds for one range alone. So the new one is asked for without.
            response.close()
            with self._ask(self.url, {}, follow=False) as first:
                self._target = urljoin(self.url, first.headers.get("Location", ""))
            response = self._ask(self._target, headers)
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

    def _ask(self, url: str, headers: dict[str, str], *, follow: bool = True) -> requests.Response:
        patience = Patience(self.address)
        while True:
            response = self._session.get(
                url, headers=headers, stream=True, timeout=TIMEOUT, allow_redirects=follow
            )
            self.traffic.requests += 1 + len(response.history)
            if response.status_code != 429:
                return response
            response.close()
            patience.wait(response.headers)

    def _check(self, response: requests.Response) -> None:
        if (status := response.status_code) in (200, 206):
            return
        response.close()
        if status in BUSY:
            raise requests.HTTPError(f"the server answers {status}")
        raise refusal(self.address, status, "Check the address, or download the file yourself.")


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
