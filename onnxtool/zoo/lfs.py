"""Fetches what a Git LFS pointer stands for, and writes nothing into the user's clone.

git-lfs installs hooks, edits the configuration and stores objects in whatever repository it runs in. So
it runs in an empty one of ours, which reads the clone's configuration for remotes and credentials.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from onnxtool.core import cleanup, worker
from onnxtool.core.errors import ModelError

_POINTER = re.compile(rb"version https://git-lfs\S+\s+(?:ext-.*\s+)*oid sha256:([0-9a-f]{64})\s+size (\d+)")
_MAX_POINTER_BYTES = 1024
_MEDIA_TYPE = "application/vnd.git-lfs+json"
# Settings under which git-lfs would hand the pointer back and call that a success. onnx/models sets one.
_ALWAYS_FETCH = {"lfs.fetchinclude": "", "lfs.fetchexclude": "", "lfs.skipdownloaderrors": "false"}


@dataclass(frozen=True)
class Pointer:
    path: Path
    oid: str
    size: int

    def fetch(self, target: Path) -> None:
        # In the worker, so that a cancelled sweep ends the transfer.
        failure = f"Cannot fetch {self.path.name}"
        environment = _environment()
        worker.value(
            _fetch, self, target, environment, failure=failure, error=ModelError, timeout=None, lane="fetch"
        )

    def link(self) -> str | None:
        """A URL from which anyone may read parts of the file, if the clone's server gives one."""
        import requests

        wanted = {"operation": "download", "objects": [{"oid": self.oid, "size": self.size}]}
        headers = {"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE}
        with contextlib.suppress(requests.RequestException, ModelError, LookupError, TypeError):
            url = f"{_Clone(self.path, _environment()).endpoint()}/objects/batch"
            answer = requests.post(url, json=wanted, headers=headers, timeout=30).json()
            link = answer["objects"][0]["actions"]["download"]["href"]
            return link if re.match("https?://", link) else None
        return None


def pointer(path: Path) -> Pointer | None:
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size < _MAX_POINTER_BYTES:
            match = _POINTER.match(path.read_bytes())
            return Pointer(path, match[1].decode(), int(match[2])) if match else None
    return None


def _environment() -> dict[str, str]:
    # Inside a git hook, these would point every command at the user's repository.
    theirs = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
    kept = {name: value for name, value in os.environ.items() if name not in theirs}
    return kept | {
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_LFS_SKIP_SMUDGE": "0",
        "GIT_LFS_SKIP_DOWNLOAD_ERRORS": "0",
    }


class _Clone:
    """The clone that holds a pointer."""

    def __init__(self, file: Path, environment: dict[str, str]) -> None:
        self._environment = environment
        self._name = file.name
        if not all(shutil.which(tool, path=environment.get("PATH")) for tool in ("git", "git-lfs")):
            raise ModelError(f"{file.name} is a Git LFS pointer. Install git and git-lfs to fetch it.")
        folder = file.resolve().parent
        if not any((above / ".git").exists() for above in (folder, *folder.parents)):
            raise ModelError(f"{file.name} is a Git LFS pointer outside its clone. Sweep the clone itself.")
        self.root = Path(self.git(folder, "rev-parse", "--show-toplevel"))
        self.home = self.root / self.git(self.root, "rev-parse", "--git-common-dir")

    def git(self, folder: Path, *words: str | Path, **streams: object) -> str:
        done = subprocess.run(  # type: ignore[call-overload]
            ["git", *words],
            cwd=folder,
            env=self._environment,
            stderr=subprocess.PIPE,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **streams},
        )
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines()
            said = next((line for line in lines if re.match("(?i)error|fatal", line)), " ".join(lines))
            said = re.sub(r" ?[(\"\[]?[0-9a-f]{64}[)\"\]]?", "", said.rpartition("Smudge error: ")[2])
            raise ModelError(f"git cannot fetch {self._name} ({said}). Check the clone's remote.")
        return os.fsdecode(done.stdout or b"").removesuffix("\n")

    def endpoint(self) -> str:
        with cleanup.scratch() as storage:  # even `git lfs env` makes folders
            facts = self.git(self.root, "-c", f"lfs.storage={storage}", "lfs", "env")
        match = re.search(r"^Endpoint[^=]*=(.*) \(auth=", facts, re.MULTILINE)
        return match[1] if match else ""


def _fetch(pointer: Pointer, target: Path, environment: dict[str, str]) -> None:
    clone = _Clone(pointer.path, environment)
    held = clone.home / "lfs" / "objects" / pointer.oid[:2] / pointer.oid[2:4] / pointer.oid
    if held.is_file() and held.stat().st_size == pointer.size:
        shutil.copyfile(held, target)
        return
    with cleanup.scratch() as ours:
        clone.git(ours, "init", "--quiet")
        clone.git(ours, "config", "include.path", clone.home / "config")
        if (clone.root / ".lfsconfig").is_file():
            shutil.copyfile(clone.root / ".lfsconfig", ours / ".lfsconfig")
        # The storage goes in the file: from the command line it would reach a local remote as well.
        clone.git(ours, "config", "lfs.storage", ours / "storage")
        settings = _ALWAYS_FETCH | {"core.hooksPath": str(ours / "hooks")}
        if (endpoint := clone.endpoint()).startswith("file:"):
            settings["lfs.url"] = endpoint  # the remote's path may be relative to the clone
        options = [word for name, value in settings.items() for word in ("-c", f"{name}={value}")]
        with pointer.path.open("rb") as stdin, target.open("wb") as stdout:
            clone.git(ours, *options, "lfs", "smudge", "--", pointer.path.name, stdin=stdin, stdout=stdout)
