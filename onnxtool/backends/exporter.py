"""The base of the runtimes that compile a model to one file."""

from __future__ import annotations

from typing import ClassVar

from onnxtool.backends.build import Build
from onnxtool.backends.runtime import Runtime
from onnxtool.core.process import Outcome


class Exporter(Runtime):
    """Its driver also has `export(path, out, settings)`."""

    suffixes: ClassVar[tuple[str, ...]]  # of the files that it can write, the usual one first

    def products(self, stem: str) -> list[str]:
        return [stem + self.suffixes[0]]

    def is_product(self, suffix: str) -> bool:
        return any(known.endswith(suffix) for known in self.suffixes if suffix)

    def build(self, build: Build) -> Outcome:
        out = build.folder / (build.stem + build.suffix if build.suffix else self.products(build.stem)[0])
        build.announce_own(self.name, out, self.flags, self.python)
        return self.drive(build, "export", str(build.model), str(out), self.settings())
