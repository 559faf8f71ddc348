"""Models on the Hugging Face hub: a file, a folder, a repository or all that an organisation has."""

from __future__ import annotations

import fnmatch
import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxtool.core import progress
from onnxtool.core.errors import Cancelled, InputError, ModelError
from onnxtool.graph.io import hub, hub_client
from onnxtool.graph.io.rate_limit import RateLimited
from onnxtool.model import Model
from onnxtool.zoo.entry import SUFFIXES, Entry, remote

SCHEME = "hf://"


@dataclass(slots=True)
class HubFile(Entry):
    repository: str
    commit: str  # pinned, so that a push in the middle of a sweep cannot mix two versions
    file: str
    endpoint: str  # carried along, as a cluster's workers may not have it set

    def _open(self, part: str) -> hub.HubSource:
        file = posixpath.normpath(posixpath.join(posixpath.dirname(self.file), part)) if part else self.file
        place = hub.Address(self.repository, file, self.commit, endpoint=self.endpoint)
        return hub.HubSource(place, cache=False).open(peek=True)

    def stamp(self, part: str) -> str | None:
        return self.commit

    def digest(self, part: str) -> str | None:
        try:
            return self._open(part).digest
        except ModelError:  # which shows again when the model is loaded, as its verdict
            return None

    def is_remote(self) -> bool:
        return True

    def load(self, folder: Path, *, weights: bool) -> Model:
        if weights:
            return self.assemble(folder, self._fetch)
        return remote(f"{SCHEME}{self.repository}@{self.commit}/{self.file}")

    def _fetch(self, part: str, target: Path) -> None:
        with target.open("wb") as file:
            self._open(part).copy_to(file)


def find(address: str) -> list[Entry]:
    """The models at `hf://owner[/repository[@revision][/path]]`. The path may be a folder or a pattern."""
    place = hub.parse(address)
    if place is None or place.kind != "model":
        raise InputError("Name an organisation or a repository of models, as in hf://onnxmodelzoo.")
    try:
        repositories = hub_client.call(lambda: _repositories(place), address)
    except (Cancelled, RateLimited):
        raise
    except Exception as error:
        said = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(
            f"Cannot list {address} ({said}). Check the name and the connection; "
            "for a private repository, set HF_TOKEN."
        ) from error
    found: list[Entry] = []
    for info in repositories:
        for file in (sibling.rfilename for sibling in info.siblings or ()):
            if _is_chosen(file, place.file):
                full = f"{info.id}/{file}"
                found.append(HubFile(full, SCHEME + full, info.id, info.sha, file, hub.endpoint()))
    return sorted(found, key=lambda entry: entry.name)


def _repositories(place: hub.Address) -> list[Any]:
    from huggingface_hub import HfApi

    api = HfApi(endpoint=hub.endpoint())
    if "/" in place.repo:
        return [api.model_info(place.repo, revision=None if place.revision == "main" else place.revision)]
    found = []
    # The files come with the listing: a request for each repository would meet the hub's rate limit.
    for info in api.list_models(author=place.repo, expand=["sha", "siblings"]):
        progress.report(f"Listing {info.id}")
        found.append(info)
    return found


def _is_chosen(file: str, path: str) -> bool:
    inside = not path or file.startswith(f"{path}/") or fnmatch.fnmatchcase(file, path)
    return file == path or (inside and file.lower().endswith(SUFFIXES))
