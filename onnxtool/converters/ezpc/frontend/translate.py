"""From ONNX to the AST: static shapes, constants folded, and a handler for each node that is left."""

from __future__ import annotations

import contextlib
import enum
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from onnxtool.converters.ezpc.frontend import (
    fold,
    op_math,  # noqa: F401
    op_moves,  # noqa: F401
    op_reductions,  # noqa: F401
    op_windows,  # noqa: F401
)
from onnxtool.converters.ezpc.frontend.builder import Builder, Secret, Tensor
from onnxtool.converters.ezpc.seedot import Ast, Line, Port, Shape
from onnxtool.converters.job import ConversionError, Job, Unsupported
from onnxtool.core import progress
from onnxtool.core.display import printable
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.core.problems import Cause, Problem
from onnxtool.graph.analysis.validation import node_fault
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.text import attributes, node_text
from onnxtool.graph.types import DTYPES, dtype_of, is_tensor, shape_of, static_shape, type_text

FOLDED = "(folded)"
ASSUMED_SIZE = 64  # of an open axis other than the first


class Lost(enum.Enum):
    """Stands for a tensor behind a problem, so that the nodes after it can still be judged."""

    SECRET = enum.auto()
    CONSTANT = enum.auto()


class Frontend:
    """Raises `ConversionError` with every problem of the model, or else has its `ast`."""

    def __init__(self, job: Job, graph: Graph, *, debug: str | None = None) -> None:
        self.job, self.graph = job, graph
        self._builder = Builder(graph)
        self._values: dict[Value, Any] = {}
        self._tensors: dict[str, str] = {}
        self._shapes: dict[Value, str] = {}
        self._problems: list[Problem] = []
        self._error: BaseException | None = None
        ends = {value.name: value for value in (*graph.outputs, *self._chosen(debug))}
        for value in graph.inputs:
            self._read_input(value)
        for node, value in graph.index.rivals:
            self._problems.append(node.problem("read", "name", f"It writes {value.name}, which has a value."))
        nodes = [node for node in graph.order if node in graph.live]
        for done, node in enumerate(nodes):
            progress.report("Translating nodes", done, len(nodes))
            self._visit(node)
        self._builder.origin = None
        inputs, outputs = (list(filter(None, map(self._port, vs))) for vs in (graph.inputs, ends.values()))
        if not ends:
            self._refuse("invalid", "The model has no outputs.")
        if self._problems:
            raise ConversionError(self._problems) from self._error
        self.ast = Ast(inputs, self._builder.lets, outputs, self._tensors, self._builder.weights)
        self._values.clear()  # with them go the constants that only served to make others

    def _chosen(self, name: str | None) -> list[Value]:
        if name is None:
            return []
        needed = {v.name: v for node in self.graph.main.nodes if node in self.graph.live for v in node.reads}
        needed |= {value.name: value for value in self.graph.outputs}
        if name not in needed:
            hint = did_you_mean(str(name), needed) or " `model.tensors` lists the names."
            raise InputError(f"`debug` names a tensor that an output depends on, unlike {name!r}.{hint}")
        return [needed[name]]

    def _refuse(self, cause: Cause, message: str) -> None:
        self._problems.append(Problem(stage="convert", cause=cause, message=message))

    def _read_input(self, value: Value) -> None:
        try:
            self._keep(value, self._input(value.declared))
        except Unsupported as error:
            self._refuse(error.cause, f"The input {value.name} is {type_text(value.declared)}. {error}")
            self._values[value] = Lost.SECRET

    def _input(self, type_: TypeProto | None) -> Tensor:
        if not is_tensor(type_) or dtype_of(type_) not in DTYPES.values():
            raise Unsupported("EzPC takes only tensors of numbers.", "dtype")
        if (shape := static_shape(type_)) is None:
            dims = enumerate(shape_of(type_) or ())
            named = {dim: ASSUMED_SIZE if axis else 1 for axis, dim in dims if isinstance(dim, str)}
            example = json.dumps(named, ensure_ascii=False) if named else '{"<input>": (1, 3, 224, 224)}'
            raise Unsupported(f"EzPC needs every size: give them, as in shapes={example}.", "shape")
        return self._builder.input(helper.tensor_dtype_to_np_dtype(dtype_of(type_)), shape)

    def _keep(self, value: Value, x: Any) -> None:
        self._values[value] = x
        if isinstance(x, Secret | np.ndarray):
            self._shapes[value] = f"{x.dtype}[{','.join(map(str, x.shape))}]"
        if isinstance(x, Secret):
            self._tensors.setdefault(x.variable, value.name)

    def _get(self, value: Value) -> Any:
        if value not in self._values and value.constant is not None:
            self._keep(value, self.graph.array(value))
        return self._values.get(value)

    def _visit(self, node: Node) -> None:
        self._builder.node, self._builder.origin = node, node.id
        reads = [self._get(value) for value in node.reads]
        constant = fold.reads_shape_only(node) or (
            fold.can_fold(node) and not any(isinstance(x, Secret) or x is Lost.SECRET for x in reads)
        )
        try:
            if fault := node_fault(node):
                raise ConversionError([fault])
            if any(x is None for x in reads):
                raise ConversionError([node.problem("read", "cycle", "It depends on its own output.")])
            if not any(isinstance(x, Lost) for x in reads):
                return self._translate(node)
            if not constant and not self.job.converter.handler(self.job, node):
                raise ConversionError([self.job.converter.lack(self.job, node)])
        except ConversionError as error:
            self._problems += error.findings
            self._error = self._error or error.__cause__
        for value in node.writes:
            self._values[value] = Lost.CONSTANT if constant else Lost.SECRET
            if value.consumers and not constant and not any(x is Lost.SECRET for x in reads):
                with contextlib.suppress(Unsupported):  # with its type inferred, it passes for an input
                    self._values[value] = self._input(self.graph.types.get(value))
        return None

    def _translate(self, node: Node) -> None:
        inputs = [self._get(value) if value else None for value in node.inputs]
        first = len(self._builder.lets)
        made = self._fold(node, inputs)
        if made is None:
            settings = {key: value for key, value in attributes(node).items() if key != "consumed_inputs"}
            made = self.job.handle(node, self._builder, *inputs, **settings)
            made = list(made) if isinstance(made, list | tuple) else [made]
            if not all(isinstance(x, Secret | np.ndarray) for x in made):
                message = "Its handler must return a tensor from the builder, or a list of them."
                raise ConversionError([node.problem("convert", "handler", message)])
        for position, value in enumerate(node.outputs):
            if value and position < len(made):
                self._keep(value, made[position])
            elif value and (value in self.graph.outputs or self.graph.live.intersection(value.consumers)):
                message = f"Its output {value.name} is used, and cannot be computed in EzPC."
                raise ConversionError([node.problem("convert", "optional", message)])
        for let in self._builder.lets[first:]:
            if weight := self._builder.weights.get(let.name):
                for value, x in zip(node.inputs, inputs, strict=True):
                    if value and isinstance(x, np.ndarray) and np.may_share_memory(x, weight.array):
                        self._tensors.setdefault(let.name, value.name)

    def _fold(self, node: Node, inputs: list[Any]) -> list[Any] | None:
        if node.is_constant and node.writes and node.writes[0].constant is not None:
            made = [self._get(node.writes[0])]
        else:
            try:
                made = fold.fold(self.graph, node, inputs)  # type: ignore[assignment]
            except Exception as error:  # onnx's evaluator lacks some old versions, which a handler may have
                if self.job.converter.handler(self.job, node):
                    return None
                cause = error.cause if isinstance(error, Unsupported) else "constant"
                problem = node.problem("convert", cause, "Its constant value cannot be computed.", str(error))
                raise ConversionError([problem]) from error
        if made is not None:
            self.job.record(node, "", handler=FOLDED)
        return made

    def _port(self, value: Value) -> Port | None:
        x = self._get(value)
        if x is None:
            self._refuse("invalid", f"Nothing produces the output {value.name}.")
        elif not isinstance(x, Secret | np.ndarray | Lost):
            self._refuse("dtype", f"The output {value.name} is not a tensor.")
        if not isinstance(x, Secret | np.ndarray):
            return None
        if _contradicts(value.declared, x.shape):
            self.job.notes.append(
                f"{value.name} is declared as {type_text(value.declared)}, but is {self._shapes[value]}."
            )
        if 0 in x.shape:
            return Port(value.name, None, x.dtype.name, x.shape)
        try:
            x = self._builder.secret(x)
        except Unsupported as error:
            self._refuse(error.cause, f"The output {value.name} cannot be given. {error}")
            return None
        self._tensors.setdefault(x.variable, value.name)
        return Port(value.name, x.variable, x.dtype.name, x.shape, x.finish)

    def lines(self) -> Iterator[Line]:
        """The model with its static shapes, and which of its nodes were folded."""
        for value in self.graph.inputs:
            yield Line(printable(f"input {value.name}: {self._shapes[value]}"))
        for node in self.graph.order:
            if mapped := self.job.mapped.get(node.id):
                call = node_text(self.graph, node).removesuffix(f"  # {node.name}")
                shapes = ", ".join(self._shapes[value] for value in node.writes if value in self._shapes)
                folded = "folded: " if mapped.handler == FOLDED else ""
                yield Line(printable(f"{folded}{call} -> {shapes}"), node.id)
        for port in self.ast.outputs:
            yield Line(printable(f"output {port.name}"))


def _contradicts(declared: TypeProto | None, shape: Shape) -> bool:
    dims = shape_of(declared)
    if dims is None:
        return False
    return len(dims) != len(shape) or any(
        isinstance(d, int) and d != n for d, n in zip(dims, shape, strict=True)
    )
