"""ONNX to its textual syntax."""

import onnx

from onnxtool.converters.base import Converter
from onnxtool.converters.job import ConversionError, Job
from onnxtool.converters.same_numbers import Inputs, demand_same_numbers
from onnxtool.core import worker
from onnxtool.core.display import byte_size
from onnxtool.core.problems import Problem
from onnxtool.graph import walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.io.write import printed
from onnxtool.graph.onnx_graph import OnnxGraph
from onnxtool.graph.types import tensor_bytes

MAX_WEIGHTS = 256 << 20  # text takes about three times their room


class ToText(Converter):
    """ONNX's textual syntax, weights included, which `onnx.parser` reads back."""

    name = target = "onnx-text"
    suffix = ".onnxtxt"

    def survey(self, job: Job) -> list[Problem]:
        size = sum(map(tensor_bytes, walk.tensors(job.model.graph.proto)))
        if size <= MAX_WEIGHTS:
            return []
        message = (
            f"Its {byte_size(size)} of weights are over the limit of {byte_size(MAX_WEIGHTS)} for text. "
            "`Model.text()` lists the model without them."
        )
        return [Problem(stage="convert", cause="weights", message=message, evidence="table")]

    def write(self, job: Job, *, inputs: Inputs = None) -> None:
        outcome = worker.call(_text, job.model.graph, lane="shapes")
        if not outcome.ok:
            message = f"onnx cannot print the model: {outcome.message.strip()}"
            raise ConversionError([Problem(stage="convert", cause="invalid", message=message)])
        text, lines, parsed = outcome.value
        for node, line in zip(job.model.graph.nodes, lines, strict=True):
            job.record(node, line, handler="printer")
        job.path.write_text(text, encoding="utf-8")
        job.text = text
        if parsed is not None:
            demand_same_numbers(job, OnnxGraph.of(parsed), inputs)
        else:
            job.untested = "its numbers were not tested"
            job.notes.append(
                "The syntax cannot spell all of this model: `onnx.parser` does not read it back."
            )


def _text(graph: Graph) -> tuple[str, list[str], onnx.ModelProto | None]:
    """The text, the first line of each node, and what the parser reads back, if it can."""
    whole = graph.derive(graph.weights.filled(graph.proto))
    text = printed(whole.proto) + "\n"
    lines = [onnx.printer.to_text(node.proto).strip().partition("\n")[0] for node in whole.nodes]
    try:
        return text, lines, onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, RuntimeError, IndexError):
        return text, lines, None
