"""The base of the backends that are programs: they take a file, and write files and a log."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from onnxtool.backends import packing, scripts
from onnxtool.backends.base import Backend, Feeds, Named
from onnxtool.backends.build import Build
from onnxtool.backends.links import faulting_lines
from onnxtool.backends.runtime import driver_script
from onnxtool.core import cleanup, progress
from onnxtool.core.limits import Limits
from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph

_HERE = "__HERE__"
_COMMANDS = """import subprocess

for command in {commands}:
    subprocess.run([word.replace({here!r}, str(model.parent)) for word in command], check=True)

"""


class Program(Backend):
    """A subclass needs `build`. To run what that makes, it needs a `driver` too, as a `Runtime` has."""

    driver: ModuleType | None = None
    product: ClassVar[str] = ""  # the suffix of the file that the driver loads

    @property
    def runs_models(self) -> bool:
        return self.driver is not None

    def settings(self, graph: Graph) -> dict[str, Any]:
        """The keywords of the driver's `load`."""
        return {}

    def build_to_run(self, build: Build) -> Outcome:
        return self.build(build)

    def trial(self, build: Build) -> Outcome:
        return self.build(build)

    def play(self, build: Build, samples: Sequence[Feeds]) -> Outcome:
        if not (built := self.build_to_run(build)).ok:
            return built
        product = build.folder / f"{build.stem}{self.product}"
        ran = build.call(_play, self.driver, str(product), self.settings(build.graph), samples)
        return replace(ran, seconds=built.seconds + ran.seconds)

    def named(self, build: Build, outcome: Outcome) -> Named:
        nodes = build.linked(faulting_lines(outcome))
        return Named(nodes, nodes)

    def reason(self, outcome: Outcome) -> str:
        if outcome.status in ("timeout", "memory"):
            return outcome.message
        lines = faulting_lines(outcome) or outcome.log.strip().rsplit("\n", 1)[-1:]
        return lines[0].strip()[:500] or outcome.message

    def script(self, graph: Graph, *, runs: bool) -> str | None:
        with cleanup.scratch() as folder, progress.unlogged():
            graph.write(folder / "model.onnx")
            build = Build(graph, lambda: folder / "model.onnx", folder, limits=Limits())
            build.aliases[str(folder)] = _HERE
            (self.build_to_run if runs else self.build)(build)
        commands = scripts.spelt([self.portable(argv) for argv in build.argvs])
        script = _COMMANDS.format(commands=commands, here=_HERE)
        if not (runs and self.driver):
            return script
        product = f"str(model.with_suffix({self.product!r}))"
        return script + driver_script(self.driver, graph, product, self.settings(graph), runs=True)

    def portable(self, argv: list[str]) -> list[str]:
        """The command with its program by name, if the PATH leads to it."""
        name = os.path.basename(argv[0])
        return [name, *argv[1:]] if shutil.which(name) == argv[0] != sys.executable else argv


def _play(driver: Any, path: str, settings: dict[str, Any], samples: Sequence[Feeds]) -> list[dict[str, Any]]:
    loaded = driver.load(path, **settings)
    return [packing.unpack(driver.run(loaded, packing.pack(inputs))) for inputs in samples]


def stamp(program: str | Path) -> str:
    """Tells one build of a program from the next, which its version may not."""
    facts = Path(program).stat()
    return f"{program} {facts.st_size} {facts.st_mtime_ns}"
