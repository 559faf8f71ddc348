"""A file on the Hugging Face hub. It shares the token and the cache of the hub's own library."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import requests

from onnxtool.core import progress
from onnxtool.core.errors import Cancelled, ModelError
from onnxtool.core.privacy import silence_telemetry
from onnxtool.graph.io.http import RemoteSource, Unreachable, report_download
from onnxtool.graph.io.source import hub_title

_REPO = r"(?:(?P<kind>dataset|space|model)s/)?(?P<repo>\w[\w.-]*/\w[\w.-]*)"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+)"
_FORMS = [
    rf"{_REPO}/(?:blob|resolve)/{_REVISION}/(?P<file>.+)",  # as copied from a browser
    rf"{_REPO}@{_REVISION}/(?P<file>.+)",
    rf"{_REPO}/(?P<file>.+\.(?:onnx|xml))@(?P<revision>.+)",
    rf"{_REPO}/(?P<file>.+)",
]


@dataclass(frozen=True)
class Address:
    repo: str
    file: str
    revision: str
    kind: str

    @property
    def url(self) -> str:
        prefix = "" if self.kind == "model" else f"{self.kind}s/"
        return f"{_endpoint()}/{prefix}{self.repo}/resolve/{quote(self.revision, safe='')}/{quote(self.file)}"


def _endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def locate(url: str) -> Address | None:
    """What an `hf://` address or the URL of a file on the hub points to; None for any other URL."""
    if url.lower().startswith("hf://"):
        if address := _match(url[5:], _FORMS):
            return address
        raise ModelError(
            f"{url} names no file on the hub. Write hf://owner/repo/file, "
            "such as hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx."
        )
    for site in (_endpoint(), "https://huggingface.co", "https://hf.co"):
        if url.startswith(f"{site}/"):
            return _match(urlsplit(url[len(site) :]).path[1:], _FORMS[:1])
    return None


def _match(text: str, forms: list[str]) -> Address | None:
    match = next(filter(None, (re.fullmatch(form, text) for form in forms)), None)
    if match is None or ".." in unquote(text).split("/"):
        return None
    revision = unquote(match.groupdict().get("revision") or "main")
    return Address(match["repo"], unquote(match["file"]), revision, match["kind"] or "model")


class HubSource(RemoteSource):
    def __init__(self, place: Address, *, cache: bool = True) -> None:
        silence_telemetry()
        from huggingface_hub import constants, get_token

        super().__init__(place.url, token=None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token())
        self._asked = self._pinned = place
        self._cache = cache

    @property
    def title(self) -> str:
        return hub_title(self._asked.repo.partition("/")[2], self.name)

    @property
    def address(self) -> str:
        place = self._asked
        return f"hf://{place.repo}{'' if place.revision == 'main' else '@' + place.revision}/{place.file}"

    def open(self, *, peek: bool = False) -> RemoteSource:
        from huggingface_hub import constants, try_to_load_from_cache

        offline = constants.HF_HUB_OFFLINE
        if not offline and not _is_commit(self._pinned.revision):
            self._pin()
        place = self._pinned
        try:
            cached = try_to_load_from_cache(place.repo, place.file, None, place.revision, place.kind)
        except ValueError as error:
            raise ModelError(f"{self.address} is no address on the hub: {error}") from None
        if isinstance(cached, str) and (self._cache or offline):
            self._keep(Path(cached))
            self.remote = False
            return self
        if offline:
            raise Unreachable(f"{self.address} is not in the hub's cache. Unset HF_HUB_OFFLINE to fetch it.")
        return super().open(peek=peek)

    def _pin(self) -> None:
        """Hold on to the branch's present commit, so that all parts of the model belong together."""
        try:
            with self._ask("HEAD", self.url, {}) as response:
                commits = (step.headers.get("X-Repo-Commit", "") for step in (*response.history, response))
                commit = next(filter(_is_commit, commits), None)
        except requests.RequestException:
            return  # the cache may have the file; if not, the next request names the trouble
        if commit:
            self._pinned = replace(self._pinned, revision=commit)
            self.url = self._target = self._pinned.url

    def _beside(self, location: str) -> RemoteSource:
        file = posixpath.normpath(posixpath.join(posixpath.dirname(self._asked.file), location))
        return HubSource(replace(self._pinned, file=file), cache=self._cache)

    def _remedy(self) -> str:
        return (
            "Check the repository's name. If it is private or gated, get access to it, "
            "then run `hf auth login` or set HF_TOKEN."
        )

    def _download(self, response: requests.Response | None = None) -> Path:
        """Into the hub's cache, where the next session finds it, or else into a temporary folder."""
        from huggingface_hub import hf_hub_download

        if not self._cache or response is not None or not _is_commit(self._pinned.revision):
            return super()._download(response)
        place = self._asked  # by its branch, which the cache then knows when it is offline
        try:
            with progress.shown():
                path = hf_hub_download(
                    place.repo,
                    place.file,
                    repo_type=place.kind,
                    revision=place.revision,
                    endpoint=_endpoint(),
                    tqdm_class=_reporter(self.name, self.size),
                )
        except Cancelled:
            raise
        except Exception:  # a cache that is read-only, say; any lasting trouble shows again, in our words
            return super()._download()
        self.traffic.bytes += self.size
        return Path(path) if self._pinned.revision in Path(path).parts else super()._download()


def _is_commit(revision: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40}", revision))


def _reporter(name: str, size: int) -> Any:
    """A progress bar for the hub's library that draws nothing, and reports to our watcher instead."""
    from tqdm import tqdm

    watcher = progress.current()
    done = 0.0  # by the bar that is furthest: one download may have several

    class Reporter(tqdm):
        def __init__(self, *, total: float | None = None, initial: float = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)

        def update(self, n: float | None = 1) -> None:
            nonlocal done
            self.n += n or 0
            done = max(done, min(self.n, size))
            with progress.watching(watcher):  # it may be called from another thread
                report_download(name, done, size)

    return Reporter
