"""A file on the Hugging Face hub, by way of the hub's own library: its session, token, retries and cache."""

from __future__ import annotations

import functools
import inspect
import os
import posixpath
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import unquote, urlsplit

from onnxtool.core import progress
from onnxtool.core.errors import Cancelled, ModelError
from onnxtool.core.privacy import silence_telemetry
from onnxtool.graph.io import hub_client
from onnxtool.graph.io.rate_limit import RateLimited
from onnxtool.graph.io.remote import (
    BUSY,
    FIRST_READ,
    RemoteSource,
    Unreachable,
    WholeFile,
    refusal,
    report_download,
)
from onnxtool.graph.io.source import MissingFile, hub_title

RETRIES = 3
PIECE = 32 << 20  # of a download that does not go into the cache
_TIMEOUT = 60
_REMEDY = (
    "Check the repository's name. If it is private or gated, get access to it, "
    "then run `hf auth login` or set HF_TOKEN."
)
_REPO = r"(?:(?P<kind>dataset|space|model)s/)?(?P<repo>\w[\w.-]*/\w[\w.-]*)"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+)"
_FORMS = [
    rf"{_REPO}/(?:blob|resolve)/{_REVISION}/(?P<file>.+)",  # as copied from a browser
    rf"{_REPO}@{_REVISION}(?:/(?P<file>.+))?",
    rf"{_REPO}/(?P<file>.+\.(?:onnx|xml))@(?P<revision>.+)",
    rf"{_REPO}/(?P<file>.+)",
    r"(?P<repo>\w[\w.-]*(?:/\w[\w.-]*)?)",  # an owner alone stands for all that it has
]


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


@dataclass(frozen=True)
class Address:
    repo: str
    file: str
    revision: str
    kind: str = "model"
    endpoint: str = field(default_factory=endpoint)

    def __str__(self) -> str:
        return f"hf://{self.repo}{'' if self.revision == 'main' else '@' + self.revision}/{self.file}"


def parse(address: str) -> Address | None:
    """The parts of `hf://owner[/repo[@revision][/path]]`."""
    return _match(address[len("hf://") :].strip("/"), _FORMS)


def locate(url: str) -> Address | None:
    """What an `hf://` address or the URL of a file on the hub points to; None for any other URL."""
    if url.lower().startswith("hf://"):
        if (address := parse(url)) and address.file:
            return address
        raise ModelError(
            f"{url} names no file on the hub. Write hf://owner/repo/file, "
            "such as hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx."
        )
    for site in (endpoint(), "https://huggingface.co", "https://hf.co"):
        if url.startswith(f"{site}/"):
            return _match(urlsplit(url[len(site) :]).path[1:], _FORMS[:1])
    return None


def _match(text: str, forms: list[str]) -> Address | None:
    match = next(filter(None, (re.fullmatch(form, text) for form in forms)), None)
    if match is None or ".." in unquote(text).split("/"):
        return None
    parts = {name: unquote(part) for name, part in match.groupdict().items() if part}
    return Address(**{"file": "", "revision": "main"} | parts)


class HubSource(RemoteSource):
    """Without `cache`, the hub's cache is not written, and read only when offline."""

    def __init__(self, place: Address, *, cache: bool = True) -> None:
        silence_telemetry()
        super().__init__(place.file, str(place))
        self.digest: str | None = None  # the hub's hash of the content
        self._asked = self._pinned = place
        self._cache = cache
        self._target = ""  # where the bytes are served, mostly a signed address on another host

    @property
    def title(self) -> str:
        return hub_title(self._asked.repo.partition("/")[2], self.name)

    def open(self, *, peek: bool = False) -> Self:
        from huggingface_hub import constants

        offline = constants.HF_HUB_OFFLINE
        usable = self._cache or offline
        cached = self._cached() if usable else None
        if offline and not cached:
            raise Unreachable(f"{self.address} is not in the hub's cache. Unset HF_HUB_OFFLINE to fetch it.")
        if not offline and not (cached and _is_commit(self._asked.revision)):
            try:
                self._resolve(patient=not cached)
                cached = self._cached() if usable else None
            except ModelError as error:
                if not cached or isinstance(error, MissingFile):
                    raise
        if cached:
            self.stamp, self.remote = self._keep(cached).stamp, False
        elif not self.size:
            self._keep(self._store(self.copy_to))
        elif not peek:
            self.read(0, FIRST_READ)
            self._run = FIRST_READ
        return self

    def _cached(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        self._url()  # which checks the repository's name
        place = self._pinned
        path = try_to_load_from_cache(place.repo, place.file, None, place.revision, place.kind)
        return Path(path) if isinstance(path, str) else None

    def _url(self) -> str:
        from huggingface_hub import hf_hub_url

        place = self._pinned
        try:
            return hf_hub_url(
                place.repo, place.file, repo_type=place.kind, revision=place.revision, endpoint=place.endpoint
            )
        except ValueError as error:
            raise ModelError(f"{self.address} is no address on the hub: {error}") from None

    def _is_on_hub(self, url: str) -> bool:
        return urlsplit(url)[:2] == urlsplit(self._asked.endpoint)[:2]

    def _resolve(self, *, patient: bool = True) -> None:
        """Find the bytes, and hold on to the branch's commit, so that all parts of the model belong together.

        It asks for no range: the hub would sign the address for that range alone. `get_hf_file_metadata` does
        not tell the address of a file in Xet storage.
        """
        response = self._ask("HEAD", self._url(), {}, patient=patient)
        if self._is_on_hub(str(response.url)):  # elsewhere, the address may be signed for GET alone
            self._check(response)
        steps = [step.headers for step in (*response.history, response)]
        said = {name.lower(): value for headers in reversed(steps) for name, value in headers.items()}
        if _is_commit(commit := said.get("x-repo-commit", "")):
            self._pinned = replace(self._pinned, revision=commit)
        served = response.headers if response.status_code == 200 else {}
        size = said.get("x-linked-size") or served.get("Content-Length", "")
        etag = said.get("x-linked-etag") or served.get("ETag", "")
        digest = etag.removeprefix("W/").strip('"') or None
        if self._target and digest != self.digest:
            raise ModelError(f"{self.address} has changed since it was opened. Load it again.")
        self.size, self.digest = int(size) if size.isdecimal() else self.size, digest
        self._target = str(response.url) if response.history else self._url()
        if digest and re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", digest):  # a mirror's tag may be no hash
            self.stamp = digest, self.size

    def _ask(self, method: str, url: str, headers: dict[str, str], *, patient: bool = True) -> Any:
        from huggingface_hub.utils import build_hf_headers, http_backoff

        def send() -> Any:
            response = http_backoff(
                method,  # type: ignore[arg-type]
                url,
                headers=build_hf_headers(token=None if self._is_on_hub(url) else False)
                | headers
                | {"Accept-Encoding": "identity"},
                timeout=_TIMEOUT,
                max_retries=RETRIES if patient else 0,
                retry_on_status_codes=BUSY,
            )
            self.traffic.requests += 1 + len(response.history)
            self.traffic.bytes += len(response.content)
            if response.status_code == 429:
                response.raise_for_status()
            return response

        try:
            return hub_client.call(send, self.address, patient=patient)
        except (Cancelled, RateLimited):
            raise
        except Exception as error:  # of the library's HTTP client, which is another in each major version
            status = getattr(hub_client.response_of(error), "status_code", None)
            trouble = (
                f"the server answers {status}" if status else f"the connection fails ({type(error).__name__})"
            )
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                trouble = "its certificate cannot be verified"
            raise Unreachable(
                f"Cannot read {self.address}: {trouble}. Check the network, then try again."
            ) from None

    def _check(self, response: Any) -> None:
        if response.status_code not in (200, 206):
            raise refusal(self.address, response.status_code, _REMEDY)

    def _get(self, headers: dict[str, str]) -> Any:
        response = self._ask("GET", self._target, headers)
        if response.status_code >= 400 and not self._is_on_hub(self._target):  # a signed address expires
            self._resolve()
            response = self._ask("GET", self._target, headers)
        self._check(response)
        return response

    def _range(self, start: int, end: int) -> bytes:
        data = b""
        while (at := start + len(data)) < end:  # once, unless a mirror caps the length of a range
            response = self._get({"Range": f"bytes={at}-{end - 1}"})
            if response.status_code == 200:
                raise WholeFile(functools.partial(self._write_whole, response))
            part = response.headers.get("Content-Range", "")
            if not response.content or not part.startswith(f"bytes {at}-"):
                raise Unreachable(f"The server sends the wrong part of {self.address}. Download it yourself.")
            data += response.content[: end - at]
        return data

    def _write_whole(self, response: Any, file: IO[bytes]) -> None:
        if self.size not in (0, len(response.content)):
            raise Unreachable(f"{self.address} arrives with the wrong size. Load it again.")
        file.seek(0)
        file.write(response.content)

    def copy_to(self, file: IO[bytes]) -> None:
        if self.size <= PIECE:
            self._write_whole(self._get({}), file)
            return
        with progress.shown():
            try:
                for start in range(0, self.size, PIECE):
                    report_download(self.name, start, self.size)
                    file.write(self._range(start, min(start + PIECE, self.size)))
            except WholeFile as whole:
                whole.write(file)

    def _beside(self, location: str) -> RemoteSource:
        file = posixpath.normpath(posixpath.join(posixpath.dirname(self._asked.file), location))
        return HubSource(replace(self._pinned, file=file), cache=self._cache)

    def _download(self) -> Path:
        """Into the hub's cache, where the next session finds it, or else into a temporary folder."""
        from huggingface_hub import hf_hub_download

        if not self._cache or not _is_commit(self._pinned.revision):
            return super()._download()
        place = self._asked  # by its branch, which the cache then knows when it is offline
        options: dict[str, Any] = {
            "repo_type": place.kind,
            "revision": place.revision,
            "endpoint": place.endpoint,
        }
        if "tqdm_class" in inspect.signature(hf_hub_download).parameters:  # 0.36 and 1.0 draw their own
            options["tqdm_class"] = hub_client.bar(self.name, self.size)
        try:
            path = Path(
                hub_client.call(lambda: hf_hub_download(place.repo, place.file, **options), self.address)
            )
        except (Cancelled, RateLimited):
            raise
        except Exception:  # a cache that is read-only, say; any lasting trouble shows again, in our words
            return super()._download()
        self.traffic.bytes += self.size
        return path if self._pinned.revision in path.parts else super()._download()


def _is_commit(revision: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40}", revision))
