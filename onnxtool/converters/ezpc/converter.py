"""The converter: its options, and the files that it writes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from onnxtool.converters.base import Converter
from onnxtool.converters.ezpc.codec import names_json, weights_text
from onnxtool.converters.ezpc.frontend.builder import HANDLERS
from onnxtool.converters.ezpc.frontend.translate import ASSUMED_SIZE, Frontend
from onnxtool.converters.ezpc.pipeline import Compilation, check_ring
from onnxtool.converters.ezpc.result import EzpcResult
from onnxtool.converters.job import ConversionError, Job
from onnxtool.core import files
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.sizes import Shapes, with_shapes
from onnxtool.graph.types import is_tensor, shape_of, static_shape
from onnxtool.model import Model

SCALE = 12
BITLENGTH = 64
_SQUASHING = ("Sigmoid", "Tanh")  # one-to-one, so the client learns nothing more from their inputs
_SEEN = 64 << 20
_LOOKS = {
    "model.ezpc": rb"(?s)\(\* Fixed point with scale .*\n}\n",
    "names.json": rb'(?s){\n "format": "onnxtool-ezpc-names",.*',
    "ast.json": rb'(?s){\n "format": "onnxtool-ezpc-ast",.*',
    "weights.txt": rb"[-\d\n]*",
}


class EzpcConverter(Converter):
    """A fixed-point EzPC program, for inference among parties who keep their data secret."""

    name = target = "ezpc"
    handlers = HANDLERS
    result_type = EzpcResult

    def beside(self, stem: str) -> list[str]:
        return list(_LOOKS)

    def recognize(self, folder: Path) -> list[Path]:
        alike = [
            name for name, look in _LOOKS.items() if re.fullmatch(look, files.head(folder / name, _SEEN))
        ]
        # Any list of numbers looks like the weights, so they count only beside the names.
        return files.written_together(folder / name for name in alike) if "names.json" in alike else []

    def nodes(self, job: Job) -> Iterable[Node]:
        graph = job.model.graph
        return [node for node in graph.main.nodes if node in graph.live and not node.is_constant]

    def survey(self, job: Job) -> list[Problem]:
        """Only folding tells which nodes need a handler, so the front end reports them all."""
        return []

    def lack(self, job: Job, node: Node) -> Problem:
        problem = super().lack(job, node)
        is_last = not any(value.consumers for value in node.writes)
        if is_last and not node.domain and node.op in _SQUASHING:
            advice = "; as it ends the model, leave it out and let the client apply it."
            return replace(problem, message=problem.message.removesuffix(".") + advice)
        return problem

    def predict(self, graph: Graph, *, scale: int = SCALE, bitlength: int = BITLENGTH) -> list[Problem]:
        """What `convert` would refuse. Open sizes are assumed, and what follows from them is not blamed."""
        open_inputs = [v for v in graph.inputs if is_tensor(v.declared) and static_shape(v.declared) is None]
        assumed = {
            value.name: [
                dim if isinstance(dim, int) else ASSUMED_SIZE if axis else 1 for axis, dim in enumerate(shape)
            ]
            for value in open_inputs
            if (shape := shape_of(value.declared))
        }
        try:
            self.compile(with_shapes(graph, assumed) if assumed else graph, scale=scale, bitlength=bitlength)
        except ConversionError as error:
            return [p for p in error.findings if not (open_inputs and p.cause in ("shape", "memory"))]
        return []

    def compile(self, graph: Graph, *, scale: int, bitlength: int) -> Compilation:
        """Compile without writing."""
        front = Frontend(Job(self, Model(graph), self.defaults()), graph)
        return Compilation(front, scale=scale, bitlength=bitlength, swap=True, liveness=True)

    def write(
        self,
        job: Job,
        *,
        scale: Annotated[int, "the bits after the point"] = SCALE,
        bitlength: Annotated[int, "the bits of the ring, 33 to 64"] = BITLENGTH,
        shapes: Shapes | None = None,
        swap: Annotated[bool, "pool before Relu where that is safe"] = True,
        liveness: Annotated[bool, "free each buffer after its last use"] = True,
        optimize: Annotated[bool, "run the passes at all"] = True,
        debug: Annotated[str | None, "an inner tensor for the program to print too"] = None,
    ) -> Compilation:
        check_ring(scale, bitlength)
        if debug is not None and not isinstance(debug, str):
            raise InputError(f"`debug` is the name of one tensor, not {debug!r}.")
        graph = with_shapes(job.model.graph, shapes) if shapes else job.model.graph
        compiled = Compilation(
            Frontend(job, graph, debug=debug),
            scale=scale,
            bitlength=bitlength,
            swap=bool(optimize and swap),
            liveness=bool(optimize and liveness),
        )
        lines = compiled.lines("ezpc")
        job.text = "".join(f"{line.text}\n" for line in lines)
        produced = defaultdict(list)
        for text, node in lines:
            if node is not None:
                produced[node].append(text)
        for node, texts in produced.items():
            job.record(graph.nodes[node], "\n".join(texts))
        job.notes += compiled.notes()
        if debug is not None:
            job.notes.append(f"The program also prints {debug}, which the client should not see in real use.")

        (job.path / "model.ezpc").write_bytes(job.text.encode())
        (job.path / "names.json").write_bytes(names_json(compiled.program).encode())
        (job.path / "ast.json").write_bytes(compiled.ast.to_json().encode())
        with (job.path / "weights.txt").open("wb") as file:
            file.writelines(weights_text(compiled.program))
        return compiled
