"""ONNX to OpenVINO IR."""

from pathlib import Path
from typing import Annotated

from onnxtool.backends.openvino import nodes, reading
from onnxtool.backends.openvino.driver import core
from onnxtool.converters import openvino_read
from onnxtool.converters.base import Converter
from onnxtool.converters.job import Job
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.graph.graph import Graph


class ToIr(Converter):
    """OpenVINO IR: an .xml file, with the weights in a .bin file."""

    name = target = "openvino"
    formats = ("onnx", "openvino")
    suffix = ".xml"

    def beside(self, stem: str) -> list[str]:
        return [f"{stem}.bin"]

    def survey(self, job: Job) -> list[Problem]:
        return reading.survey(job.model.graph, lambda item: None)

    def write(
        self, job: Job, *, compress_to_fp16: Annotated[bool, "store float weights in 16 bits"] = False
    ) -> None:
        if job.path.suffix != ".xml":
            raise InputError(f"OpenVINO IR goes to an .xml file, so {job.path.name} will not do as `out`.")
        graph = job.model.graph
        listed = openvino_read.call(_save, graph, job.path, compress_to_fp16, doing="save the model")
        for item, node in zip(listed, nodes.locate(graph, listed), strict=True):
            if node and item.op not in ("Constant", "Result"):
                job.link(node, item.name, f"{item.version}.{item.op}  # {item.name}", handler="read_model")
        if extensions := sorted({item.op for item in listed if item.is_extension}):
            job.notes.append(f"OpenVINO reads this IR only with an extension for {', '.join(extensions)}.")


def _save(graph: Graph, path: Path, compress: bool) -> list[nodes.Origin]:
    import openvino

    with graph.on_disk() as source:
        model = core().read_model(source)
        openvino.save_model(model, path, compress_to_fp16=compress)
        return nodes.origins(list(nodes.walk(model)))
