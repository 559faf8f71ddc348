"""Finds onnx-mlir and starts it: as a program of this machine, or in a container."""

from __future__ import annotations

import contextlib
import csv
import io
import os
import re
import secrets
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from onnxtool.backends.program import stamp
from onnxtool.backends.transcript import Transcript
from onnxtool.core import process, progress
from onnxtool.core.errors import BackendError, ModelError
from onnxtool.core.process import Outcome, describe_exit
from onnxtool.graph import walk
from onnxtool.graph.io import wire
from onnxtool.graph.io.read import read
from onnxtool.graph.io.weights import location

IMAGE = "ghcr.io/onnxmlir/onnx-mlir"
ENGINES = ("docker", "podman")
ENGINE_VARIABLE = "ONNXTOOL_CONTAINER_ENGINE"
_ASK_SECONDS = 60
_ENGINE_FAILED = (125, 126, 127)  # statuses that `docker run` keeps for itself


class Launcher:
    """onnx-mlir as a program of this machine."""

    ready = True

    def __init__(self, program: str) -> None:
        self.program = program

    def about(self) -> str:
        return self.program

    def identity(self) -> str:
        return stamp(self.program)

    def fetch(self, transcript: Transcript, *, again: bool = False) -> None:
        """Become `ready`."""

    def run(self, transcript: Transcript, words: Sequence[str | Path], base: Path | None = None) -> Outcome:
        """Those of `words` that are a `Path` are files to read. `base` is the value of `-o`."""
        return transcript.run([self.program, *words, *(["-o", str(base)] if base else [])])

    @cached_property
    def version(self) -> str:
        with progress.unlogged():
            said = self.run(Transcript(timeout=_ASK_SECONDS), ["--version"]).log
        return match[1] if (match := re.search(r"onnx-mlir version ([^\s,]+)", said)) else ""


class Container(Launcher):
    """onnx-mlir in an image, run by the client `program`."""

    def __init__(self, program: str, image: str) -> None:
        super().__init__(program)
        self.image = image
        self._engine = Path(program).stem
        info = self._ask("info")
        if not info.ok:
            raise BackendError(self._why_down(info))
        self._podman = "podman" in self._engine or "buildahVersion" in info.log  # it may be called `docker`
        self._rootless = bool(re.search(r"(?m)^\s*rootless(: true)?\s*$", info.log))
        self._inspect()

    def about(self) -> str:
        return f"{self.image} through {self._engine}"

    def identity(self) -> str:
        return f"{self.image} {self._id}"

    def _ask(self, *words: str) -> Outcome:
        with progress.unlogged():
            return process.run([self.program, *words], timeout=_ASK_SECONDS)

    def _inspect(self) -> None:
        found = self._ask("image", "inspect", "--format", "{{.Id}}", self.image)
        self.ready, self._id = found.ok, found.log.strip()

    def _why_down(self, info: Outcome) -> str:
        said = next(
            (line for line in info.log.splitlines() if re.search("(?i)cannot|error|denied", line)), ""
        )
        if "permission denied" in info.log.lower():
            return (
                f"You may not use the {self._engine} daemon. Join its group, or use podman. It said: {said}"
            )
        start = "podman machine start" if "podman" in self._engine else "systemctl start docker"
        return (
            f"{self._engine} is installed, but its daemon is not running. Start it, for instance with "
            f"`{start}`. It said: {said or info.message}"
        )

    def fetch(self, transcript: Transcript, *, again: bool = False) -> None:
        if self.ready and not again:
            return
        progress.report(f"Pulling {self.image}")
        # A download is not held to the compiler's time limit; it can be cancelled.
        pull = Transcript(timeout=None, quiet=transcript.quiet)
        outcome = pull.run([self.program, "pull", self.image])
        if not outcome.ok:
            said = outcome.log.strip().rpartition("\n")[2] or outcome.message
            raise BackendError(f"Cannot pull {self.image}: {said}. Check the network and the image's name.")
        vars(self).pop("version", None)
        self._inspect()

    def run(self, transcript: Transcript, words: Sequence[str | Path], base: Path | None = None) -> Outcome:
        # The random part keeps these paths apart from any node's name, such as `/output/Add`.
        name = f"onnxtool-{secrets.token_hex(6)}"
        options = ["--rm", "--name", name, "--pull", "never", "--network", "none", *self._user()]
        if "ONNX_MLIR_FLAGS" in os.environ:
            options += ["--env", "ONNX_MLIR_FLAGS"]
        if transcript.memory:
            options += ["--memory", str(transcript.memory)]
        inner: dict[str, Path] = {}
        inside = []
        for word in words:
            if isinstance(word, Path):
                folder = f"/{name}/{len(inner)}-in"
                inner[folder] = word.absolute().parent
                for relative, file in _needed(word).items():
                    options += ["--mount", _mount(file.resolve(), f"{folder}/{relative}", "readonly")]
                word = f"{folder}/{word.name}"
            inside.append(word)
        if base:
            inner[f"/{name}/out"] = base.parent
            if '"' in (out := str(base.parent)):  # as it is spelt in the mount
                transcript.aliases[out.replace('"', '""')] = transcript.translate(out).replace('"', '""')
            options += ["--mount", _mount(base.parent, f"/{name}/out")]
            inside += ["-o", f"/{name}/out/{base.name}"]
        ended = False
        try:
            outcome = transcript.run([self.program, "run", *options, self.image, *inside], inner=inner)
            ended = outcome.status in ("ok", "error")
        finally:
            if not ended:  # to end the client does not end the container
                with progress.watching(progress.Watcher()):
                    self._ask("rm", "--force", name)
        return self._judged(outcome)

    def _user(self) -> list[str]:
        """What makes the files that the compiler writes the user's own."""
        if sys.platform == "win32" or (self._rootless and not self._podman):
            return []  # under rootless docker, the container's root is the user
        keep = ["--userns", "keep-id"] if self._rootless else []
        return [*keep, "--user", f"{os.geteuid()}:{os.getegid()}"]

    def _judged(self, outcome: Outcome) -> Outcome:
        code = outcome.exit_code or 0
        if code in _ENGINE_FAILED:
            raise BackendError(
                f"{self._engine} could not start {self.image}: {' '.join(outcome.log.split())[-500:]} "
                f"Check that `{self._engine} run {self.image}` works."
            )
        if 128 < code < 160:
            return replace(outcome, status="crash", message=describe_exit(128 - code))
        return outcome


def _mount(source: Path, target: str, *more: str) -> str:
    """`--mount` takes a line of CSV, so that, unlike `-v`, it can hold any path."""
    line = io.StringIO()
    csv.writer(line).writerow(["type=bind", f"source={source}", f"target={target}", *more])
    return line.getvalue().removesuffix("\r\n")


def _needed(path: Path) -> dict[str, Path]:
    """A model with its external data and its settings, by their names relative to its folder."""
    files = {name: path.with_name(name) for name in (path.name, "omconfig.json")}
    if path.suffix == ".onnx":
        with contextlib.suppress(ModelError):  # the compiler will say what is wrong with it
            graph = read(path)
            for name in {location(tensor) or wire.IN_SOURCE for tensor in walk.tensors(graph.proto)}:
                if name != wire.IN_SOURCE:
                    files[name] = graph.weights.file(name).local()
    return {name: file for name, file in files.items() if file.is_file()}


def find(compiler: str | None, image: str) -> Launcher:
    """By `compiler` (a path or an engine), else by ONNX_MLIR_HOME, then PATH, then a container engine."""
    if compiler:
        if Path(compiler).stem in ENGINES:
            return Container(_client(compiler), image)
        return Launcher(_installed(compiler, "Give the compiler's path, or its build folder."))
    if home := os.environ.get("ONNX_MLIR_HOME"):
        return Launcher(_installed(home, "Correct ONNX_MLIR_HOME, or unset it."))
    if program := shutil.which("onnx-mlir"):
        return Launcher(os.path.abspath(program))
    failures = []
    for engine in engines():
        try:
            return Container(_client(engine), image)
        except BackendError as error:
            failures.append(f"onnx-mlir is not installed, and no container can run it: {error}")
    chosen = os.environ.get(ENGINE_VARIABLE)
    lack = f"{ENGINE_VARIABLE} rules out containers" if chosen else "there is no docker or podman client"
    raise Absent(
        failures[0]
        if failures
        else f"onnx-mlir is not installed, and {lack}. Put it on PATH, set ONNX_MLIR_HOME, or use an engine."
    )


def is_local() -> bool:
    """Whether `find` stops short of a container engine."""
    return bool(os.environ.get("ONNX_MLIR_HOME") or shutil.which("onnx-mlir"))


def engines() -> list[str]:
    """The container engines to try, in order."""
    if chosen := os.environ.get(ENGINE_VARIABLE):
        return [] if chosen == "none" else [chosen]
    return [name for name in ENGINES if shutil.which(name)]


class Absent(BackendError):
    """No compiler was named, and none was found."""


def _client(engine: str) -> str:
    if found := shutil.which(engine):
        return os.path.abspath(found)
    raise BackendError(f"The {engine} client was not found. Install it, or put it on PATH.")


def _installed(given: str, remedy: str) -> str:
    path = Path(given).expanduser()
    for place in (path / "bin" / "onnx-mlir", path / "onnx-mlir", os.path.expanduser(given)):
        if found := shutil.which(place):
            return os.path.abspath(found)
    raise BackendError(f"There is no onnx-mlir to run at {given}. {remedy}")
