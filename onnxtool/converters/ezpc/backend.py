"""EzPC as a backend, for `check`, `fix` and `compare`: our compiler, and our interpreter of its IR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxtool.backends.base import Backend, Feeds
from onnxtool.backends.build import Build
from onnxtool.converters.ezpc.converter import BITLENGTH, SCALE, EzpcConverter
from onnxtool.converters.ezpc.pipeline import check_ring
from onnxtool.converters.ezpc.running.interpret import Overflow
from onnxtool.converters.job import ConversionError
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph
from onnxtool.graph.sizes import with_shapes


class EzpcBackend(Backend):
    """Fixed point with this scale, in a ring of this many bits. By name, "ezpc:16" chooses the scale."""

    causes = ((r"[Oo]verflow", "overflow"),)

    def __init__(self, scale: int | str = SCALE, *, bitlength: int = BITLENGTH) -> None:
        scale = int(scale) if isinstance(scale, str) and scale.strip().isdecimal() else scale
        check_ring(scale, bitlength)
        self.scale, self.bitlength = int(scale), int(bitlength)
        self.name = "ezpc" if self.scale == SCALE else f"ezpc:{self.scale}"
        # Rounding costs a few dozen steps of the scale over a network, and float32 has its own error.
        self.tolerance = min(max(2.0 ** (6 - self.scale), 1e-4), 0.1)
        self._converter = EzpcConverter()
        self._converter.handlers = EzpcConverter.handlers  # on the object, users' handlers reach the worker

    def identity(self) -> str:
        return f"{self._converter.identity()} {self.scale} {self.bitlength}"

    def predict(self, graph: Graph) -> list[Problem]:
        return self._converter.predict(graph, scale=self.scale, bitlength=self.bitlength)

    @property
    def predicts(self) -> bool:
        return True

    @property
    def runs_models(self) -> bool:
        return True

    def trial(self, build: Build) -> Outcome:
        problems = self.predict(build.graph)
        refused = Outcome("error", message=str(ConversionError(problems))) if problems else Outcome("ok")
        return build.step(lambda _: refused)

    def build(self, build: Build) -> Outcome:
        build.notes.append(
            'Nothing is written here: `convert` with to="ezpc" gives the program and its weights.'
        )
        return super().build(build)

    def play(self, build: Build, samples: Sequence[Feeds]) -> Outcome:
        return build.call(lambda graph: [self._run(graph, inputs) for inputs in samples], build.graph)

    def script(self, graph: Graph, *, runs: bool) -> None:
        return None

    def _run(self, graph: Graph, inputs: Feeds) -> dict[str, Any]:
        try:
            shapes = {name: x.shape for name, x in inputs.items() if isinstance(x, np.ndarray)}
            compiled = self._converter.compile(
                with_shapes(graph, shapes), scale=self.scale, bitlength=self.bitlength
            )
            return compiled.codec.results(compiled.cleartext(inputs).run(), raw=False)
        except (ConversionError, InputError, Overflow) as error:
            raise RuntimeError(
                str(error)
            ) from None  # a backend's refusal is an outcome, not an error of ours

    def reason(self, outcome: Outcome) -> str:
        return outcome.message.partition("\n")[0]
