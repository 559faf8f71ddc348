"""Models on the Hugging Face hub: a file, a folder, a repository or all that an organisation has."""

from __future__ import annotations

import fnmatch
import os
import posixpath
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxtool.core import progress, worker
from onnxtool.core.errors import Cancelled, InputError, ModelError
from onnxtool.model import Model
from onnxtool.zoo.entry import SUFFIXES, Entry, remote

SCHEME = "hf://"


@dataclass(slots=True)
class HubFile(Entry):
    repository: str
    commit: str  # pinned, so that a push in the middle of a sweep cannot mix two versions
    file: str
    endpoint: str | None

    def _file(self, part: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.file), part)) if part else self.file

    def stamp(self, part: str) -> str | None:
        return self.commit

    def digest(self, part: str) -> str | None:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        url = hf_hub_url(self.repository, self._file(part), revision=self.commit, endpoint=self.endpoint)
        try:
            return get_hf_file_metadata(url, endpoint=self.endpoint).etag
        except Exception:  # the hub's client raises its HTTP library's errors, which differ by version
            return None

    def is_remote(self) -> bool:
        return True

    def load(self, folder: Path, *, weights: bool) -> Model:
        if weights:
            return self.assemble(folder, self._fetch)
        return remote(f"{SCHEME}{self.repository}@{self.commit}/{self.file}")

    def _fetch(self, part: str, target: Path) -> None:
        from huggingface_hub import get_token

        # In the worker, so that a cancelled sweep ends the transfer.
        file = self._file(part)
        failure = f"Cannot download {file} from {self.repository}"
        job = (self, file, target, get_token())
        worker.value(_download, *job, failure=failure, error=ModelError, timeout=None, lane="fetch")


def _download(entry: HubFile, file: str, target: Path, token: str | None) -> None:
    from huggingface_hub import hf_hub_download

    folder = target.with_name(
        f"{target.name}.partial"
    )  # with a folder of its own, the hub's cache stays as it is
    path = hf_hub_download(
        entry.repository, file, revision=entry.commit, endpoint=entry.endpoint, token=token, local_dir=folder
    )
    os.replace(path, target)
    shutil.rmtree(folder)


def find(address: str) -> list[Entry]:
    """The models at `hf://owner[/repository[@revision][/path]]`. The path may be a folder or a pattern."""
    owner, _, rest = address.removeprefix(SCHEME).strip("/").partition("/")
    name, _, path = rest.partition("/")
    name, _, revision = name.partition("@")
    if not owner:
        raise InputError("Name an organisation or a repository, as in hf://onnxmodelzoo.")
    endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
    found: list[Entry] = []
    try:
        for info in _repositories(owner, name, revision, endpoint):
            progress.report(f"Listing {address}: {info.id}")
            for file in sorted(sibling.rfilename for sibling in info.siblings or ()):
                if _is_chosen(file, path):
                    full = f"{info.id}/{file}"
                    found.append(HubFile(full, SCHEME + full, info.id, info.sha, file, endpoint))
    except Cancelled:
        raise
    except Exception as error:
        said = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(
            f"Cannot list {address} ({said}). Check the name and the connection; "
            "for a private repository, set HF_TOKEN."
        ) from error
    return sorted(found, key=lambda entry: entry.name)


def _repositories(owner: str, name: str, revision: str, endpoint: str | None) -> Iterator[Any]:
    from huggingface_hub import HfApi

    api = HfApi(endpoint=endpoint)
    if name:
        yield api.model_info(f"{owner}/{name}", revision=revision or None)
    else:
        # The files come with the listing: a request for each repository would meet the hub's rate limit.
        yield from api.list_models(author=owner, expand=["sha", "siblings"])


def _is_chosen(file: str, path: str) -> bool:
    inside = not path or file.startswith(f"{path}/") or fnmatch.fnmatchcase(file, path)
    return file == path or (inside and file.lower().endswith(SUFFIXES))
