"""The half of an exporter to ONNX that knows no framework: walk, dispatch, build, sort and check."""

from __future__ import annotations

import re
from collections.abc import Sequence
from numbers import Integral
from typing import Annotated, Any

import onnx
from onnx import ModelProto, NodeProto, helper

from onnxtool.converters.base import Converter
from onnxtool.converters.builder import Builder, Traced
from onnxtool.converters.convert import convert
from onnxtool.converters.job import ConversionError, Job
from onnxtool.converters.result import ConvertResult
from onnxtool.converters.trace import Step, Trace
from onnxtool.core import files
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.core.registry import Registry
from onnxtool.graph import text, walk
from onnxtool.graph.analysis.validation import onnx_objection
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import shape_text, static_shape, type_of
from onnxtool.model import Model
from onnxtool.rewrite.tensor import Tensor

DEFAULT_OPSET = 17


class Exporter(Converter):
    """Exports a framework's graphs to ONNX. A subclass needs `name`, `describe` and some `handlers`.

    A handler is called as `handler(builder, node, *inputs)`, with the framework's own node and a `Tensor`
    for each of its inputs, and returns the `Tensor` of its output.
    """

    target = "onnx"
    suffix = ".onnx"
    opsets = range(7, onnx.defs.onnx_opset_version() + 1)
    handlers: Registry

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            cls.formats = (cls.name,)
        if cls.handlers is None:
            cls.handlers = Registry(cls.name)

    def describe(self, node: Any) -> Step:
        """What the exporter must know of one of the framework's nodes."""
        raise NotImplementedError

    def export(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        *,
        out: files.PathLike | None = None,
        **options: Any,
    ) -> ConvertResult:
        """Convert what lies between the framework's nodes `inputs` and `outputs`."""
        return convert(Trace(self.name, self.describe, inputs, outputs, self.name), self, out=out, **options)

    def read(self, source: Any) -> Model | None:
        return source if isinstance(source, Trace) and source.framework == self.name else None

    def key(self, job: Job, node: Node) -> tuple[str, str, int | None]:
        return node.op, "", job.options["opset"]

    def survey(self, job: Job) -> list[Problem]:
        opset, batch = job.options["opset"], job.options["batch"]
        if not isinstance(opset, Integral) or opset not in self.opsets:
            raise InputError(f"`opset` must be from {self.opsets[0]} to {self.opsets[-1]}, not {opset!r}.")
        if batch is not None and not (isinstance(batch, str) and batch):
            raise InputError(f'`batch` is the name of the batch dimension, such as "batch", not {batch!r}.')
        return super().survey(job)

    def write(
        self,
        job: Job,
        *,
        opset: Annotated[int, "the ONNX opset to write"] = DEFAULT_OPSET,
        batch: Annotated[str | None, "make the batch dimension symbolic, under this name"] = None,
    ) -> None:
        export = _Export(job, int(opset), batch)
        graph = export.run()
        if said := onnx_objection(graph, strict=True):
            message = f"The result fails onnx's check: {said.partition('==>')[0].strip()}"
            words = set(re.findall(r"[^\s,()]+", said))
            guilty = [node for name, node in export.owners.items() if name in words]
            whole = Problem(stage="convert", cause="invalid", message=message, detail=said)
            raise ConversionError(
                [n.problem("convert", "invalid", message, said) for n in guilty[:1]] or [whole]
            )
        for made in graph.nodes:
            if (owner := export.owners.get(made.name)) is not None:
                job.link(owner, made.name, text.node_text(graph, made).removesuffix(f"  # {made.name}"))
        graph.write(job.path)


class _Export:
    def __init__(self, job: Job, opset: int, batch: str | None) -> None:
        assert isinstance(job.model, Trace)
        self.job, self.trace, self.source = job, job.model, job.model.graph
        self.owners: dict[str, Node] = {}  # by the name of an ONNX node
        self.builder = builder = Builder(self.source, opset)
        self.tensors: dict[Value, Traced] = {}
        for value in self.source.main.values.values():
            type_ = value.declared if value.initializer is None else type_of(value.initializer)
            tensor, ran = Tensor(builder, value.name, type_), static_shape(type_)
            if batch and ran and value.is_input and value.initializer is None:
                builder.batch_size = builder.batch_size or ran[0]
                tensor.dims = (batch, *ran[1:]) if ran[0] == builder.batch_size else ran
            self.tensors[value] = Traced.of(tensor, ran)

    def run(self) -> Graph:
        failures: list[ConversionError] = []
        spoilt: set[Value] = set()
        for node in self.source.nodes:
            # A failed node's output still has the framework's shape, if any, so its readers can be tried.
            if any(value in spoilt and self.tensors[value].dims is None for value in node.reads):
                spoilt.update(node.writes)
                continue
            try:
                self._add(node)
            except ConversionError as error:
                failures.append(error)
                spoilt.update(node.writes)
        if failures:
            findings = [row for error in failures for row in error.findings]
            raise ConversionError(findings) from failures[0].__cause__
        return self.source.derive(self._model())

    def _add(self, node: Node) -> None:
        builder, (value,) = self.builder, node.writes
        shape = builder.shape = self.tensors[value].ran
        builder.prefix, start = f"{node.name}/", len(builder.frame.nodes)
        made = self.job.handle(
            node, builder, self.trace.originals[node.id][0], *map(self.tensors.get, node.reads)
        )
        if fault := _fault(made, shape):
            message = f"The handler {self.job.mapped[node.id].handler} {fault}."
            raise ConversionError([node.problem("convert", "handler", message)])
        result = Tensor(builder, builder.stored(made), made.type)
        result.dims = made.dims if builder.batch_size or shape is None else shape
        if result.dims is None and shape is not None:
            result.dims = (None,) * len(shape)
        added = builder.frame.nodes[start:]
        if added and added[-1].output[0] == result.name:
            result.name = added[-1].output[0] = value.name
        for item in added:
            item.name = item.output[0]
            self.owners[item.name] = node
        fixed = static_shape(result.type)
        self.tensors[value] = Traced.of(result, shape if fixed is None else fixed)

    def _model(self) -> ModelProto:
        opsets = [helper.make_opsetid("", self.builder.opset)]
        model = ModelProto(producer_name="onnxtool", opset_import=opsets)
        model.ir_version = max(4, helper.find_min_ir_version_for(opsets))
        graph = model.graph
        graph.name = self.source.name
        for value in self.source.inputs:
            graph.input.add(name=value.name, type=self.tensors[value].type)
        nodes = list(self.builder.frame.nodes)
        given: set[str] = set()
        for value in self.source.outputs:
            tensor = self.tensors[value]
            # An output needs a node and a name of its own, also if it is an input or is asked for twice.
            name = (
                value.name
                if value.producer and value.name not in given
                else self.builder.names.new(value.name)
            )
            if name != tensor.name:
                nodes.append(NodeProto(op_type="Identity", name=name, input=[tensor.name], output=[name]))
            given.add(name)
            graph.output.add(name=name, type=tensor.type)
        needed = given
        kept = []
        for item in reversed(nodes):
            if needed.intersection(item.output):
                needed.update(read for node in (item, *_inner(item)) for read in node.input)
                kept.append(item)
        graph.node.extend(reversed(kept))
        stored = [*self.source.proto.graph.initializer, *self.builder.frame.initializers.values()]
        graph.initializer.extend(tensor for tensor in stored if tensor.name in needed)
        return model


def _inner(node: NodeProto) -> list[NodeProto]:
    return [inner for _, body in walk.bodies(node) for inner in walk.nodes(body)]


def _fault(made: Any, shape: tuple[int, ...] | None) -> str:
    """What is wrong with a handler's answer."""
    if not isinstance(made, Tensor):
        return f"must return a tensor, such as `builder.op` gives, not {made!r}"
    if made.dims is None or shape is None:
        return ""
    pairs = zip(made.dims, shape, strict=False)
    if len(made.dims) == len(shape) and all(a == b for a, b in pairs if isinstance(a, int)):
        return ""
    return f"gives the shape {shape_text(made.dims)} where the framework has {shape_text(shape)}"
