"""What a conversion to EzPC returns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxtool.converters.ezpc.codec import weights_text
from onnxtool.converters.ezpc.lowering.costs import costs
from onnxtool.converters.ezpc.pipeline import STAGES, Compilation, check_ring, largest_scale
from onnxtool.converters.ezpc.running.interpret import Overflow
from onnxtool.converters.ezpc.seedot import Array
from onnxtool.converters.job import ConversionError, Job
from onnxtool.converters.result import ConvertResult
from onnxtool.core import progress, wiring
from onnxtool.core.errors import InputError
from onnxtool.core.worker import TIMEOUT

if TYPE_CHECKING:
    import pandas as pd

_PASSES = {"none": (False, False), "swap": (True, False), "liveness": (False, True), "both": (True, True)}


class EzpcResult(ConvertResult):
    """Besides the files: each `stage` as text, the `costs`, `run`, and `encode` and `decode`."""

    stages = STAGES

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.files.sort(key=lambda file: file.name != "model.ezpc")
        if any(problem.cause == "op" for problem in self.findings):
            self.notes.append('`ot.fix(model, "ezpc")` rewrites many ops into those that have a handler.')

    @property
    def compilation(self) -> Compilation:
        """For onnxtool's own parts; not part of the public contract."""
        if not self.ok:
            raise InputError(f"There is no program: {self.headline}. See `problems`.")
        return self.job.value

    def stage(self, name: str) -> str:
        """One of `stages`, as text."""
        return "".join(f"{line.text}\n" for line in self.compilation.lines(name))

    def run(self, inputs: Any, raw: bool = False) -> dict[str, Array]:
        """Interpret the program, and return its outputs by name; with `raw`, the integers that it prints.

        `inputs` is a dict by name, or the array of an only input. Raises `Overflow` where the real
        program would silently wrap around.
        """
        with progress.shown():
            return self.compilation.codec.results(self.compilation.cleartext(inputs).run(), raw=raw)

    def run_mpc(self, inputs: Any, raw: bool = False, *, timeout: float | None = TIMEOUT) -> dict[str, Array]:
        """Like `run`, but on secret shares, among three processes on 127.0.0.1. It needs MPyC."""
        from onnxtool.converters.ezpc.running import mpc

        compiled = self.compilation
        with progress.shown():
            compiled.cleartext(inputs).run()  # among the parties, nobody could see an overflow
            printed = mpc.run(compiled.program, compiled.codec.integers(inputs), timeout=timeout)
        return compiled.codec.results(printed, raw=raw)

    def encode(self, inputs: Any, *, weights: bool = False) -> str:
        """The client's stdin. With `weights` the server's follows, as the CPP target reads both from one."""
        text = self.compilation.codec.encode(inputs)
        return text + b"".join(weights_text(self.compilation.program)).decode() if weights else text

    def decode(self, text: str | bytes, raw: bool = False) -> dict[str, Array]:
        """The outputs by name, from all that the program printed."""
        return self.compilation.codec.decode(text, raw=raw)

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Secure multiplications, comparisons and truncations, and peak memory, for each choice of passes."""
        import pandas as pd

        return pd.DataFrame(
            {"passes": name} | asdict(costs(self.compilation.varied(swap=swap, liveness=liveness).program))
            for name, (swap, liveness) in _PASSES.items()
        )

    def precision(
        self, inputs: Any, expected: Mapping[str, Any], *, scales: Iterable[int] | None = None
    ) -> pd.DataFrame:
        """A row per scale: the largest absolute `error` against the `expected` outputs, and the `headroom`.

        That is the bits that the largest number leaves unused, at the `node` with this id. Where it is
        negative the program overflows, and has no error to show.
        """
        import pandas as pd

        compiled = self.compilation
        shapes = {port.name: port.shape for port in compiled.program.outputs}
        if (
            not isinstance(expected, Mapping)
            or not expected
            or any(shapes.get(name) != np.shape(value) for name, value in expected.items())
        ):
            raise InputError(f"`expected` is a dict of outputs by name, with these shapes: {shapes}.")
        replace(compiled.codec, scale=1).integers(inputs)  # so that bad inputs are not taken for an overflow
        chosen = list(range(1, largest_scale(compiled.program.bitlength) + 1) if scales is None else scales)
        rows = []
        with progress.shown():
            for done, scale in enumerate(chosen):
                progress.report("Trying scales", done, len(chosen))
                with progress.watching(progress.Watcher(cancelled=progress.current().cancelled)):
                    rows.append((scale, *_measure(compiled, scale, inputs, expected)))
        return pd.DataFrame(rows, columns=["scale", "error", "headroom", "node"]).astype({"node": "Int64"})

    def explore(self, inputs: Any = None) -> Any:
        """The widget: the stages beside the picture, error and headroom by scale, and the costs."""
        if not self.ok:
            return super().explore()
        return wiring.view_of(self, inputs=inputs)

    def to_dict(self) -> dict[str, Any]:
        if not self.ok:
            return super().to_dict()
        return (
            super().to_dict() | self.compilation.options | {"costs": asdict(costs(self.compilation.program))}
        )


def _measure(
    compiled: Compilation, scale: int, inputs: Any, expected: Mapping[str, Any]
) -> tuple[float, int, int | None]:
    check_ring(scale, bitlength := compiled.program.bitlength)
    try:
        compiled = compiled.varied(scale=scale)
        machine = compiled.cleartext(inputs)
        outputs = compiled.codec.results(machine.run(), raw=False)
    except ConversionError as error:
        return math.nan, -1, error.findings[0].node
    except InputError:  # the inputs were found sound, so they are too large for this scale
        return math.nan, -1, None
    except Overflow as error:
        return math.nan, bitlength - error.bits, error.node
    gaps = [
        np.abs(outputs[name] - np.asarray(value, np.float64)).max(initial=0)
        for name, value in expected.items()
    ]
    node, peak = max(machine.peaks.items(), key=lambda item: item[1], default=(None, 0))
    return float(max(gaps)), max(bitlength - 1 - math.frexp(peak)[1], 0), node
