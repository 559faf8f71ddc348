"""What rules, exporters' handlers and opset shifts build ONNX nodes with.

Nodes are written as in opset 21 and come out in the model's opset. Whatever can be computed at once is,
so a rule that is written for sizes known only at run time leaves no shape arithmetic where they are fixed.
"""

from __future__ import annotations

import contextlib
import functools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from onnxtool.core.errors import did_you_mean
from onnxtool.graph import schemas, walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import opsets_of, standard
from onnxtool.graph.types import dtype_of, is_empty
from onnxtool.rewrite import evaluate, opsets
from onnxtool.rewrite.names import Names
from onnxtool.rewrite.tensor import Call, Declined, Tensor, element_type

DIALECT = 21
_MAX_DEPTH = 40

Rule = Callable[[Call, "Builder"], Any]


@dataclass
class Frame:
    """What has been built for one graph."""

    nodes: list[NodeProto] = field(default_factory=list)
    initializers: dict[bytes, TensorProto] = field(default_factory=dict)  # by their content


class Builder:
    """`op.Relu(x)` adds a node. Numbers, lists and arrays among its inputs become constants.

    Attributes are keywords. `outputs=2` asks for several outputs, and `domain=` for an op of another domain.
    """

    def __init__(self, graph: Graph, opset: int, fallbacks: Callable[[Call], Iterable[Rule]]) -> None:
        self.weights = graph.weights
        self.opsets = graph.opsets | {"": opset}
        self.frame = Frame()
        self.caveats: list[tuple[str, str | None]] = []
        self.made: dict[str, Tensor] = {}
        self.forms: dict[str, Tensor] = {}  # the model's tensors that now also exist in another rank or type
        self.prefix = ""  # of the names that it makes
        self.outer: Callable[[str], Tensor] = self.made.__getitem__  # finds what a body reads from outside
        self.names = Names(value.name for value in graph.index.values)
        self._functions = {(standard(f.domain), f.name, f.overload): f for f in graph.proto.functions}
        self._fallbacks = fallbacks
        self._expanding: list[tuple[str, Any]] = []

    @property
    def opset(self) -> int:
        return self.opsets[""]

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.node, op)

    def node(self, op: str, /, *inputs: Any, outputs: int = 1, domain: str = "", **attributes: Any) -> Any:
        """Add a node by the name of its op. Returns its output, or a list of them."""
        opset = self.opsets.setdefault(domain, 1) if domain else max(DIALECT, _first_opset(op))
        call = Call(op, domain, opset, [], [Tensor(self, "", None) for _ in range(outputs)], self)
        results = self.emit(call.changed(list(inputs), **attributes))
        return results[0] if outputs == 1 else results

    def op(self, op: str, /, *inputs: Any, **attributes: Any) -> Tensor:
        """Add just this node, spelt as the model's own opset has it, and return its one output."""
        if schemas.schema(op, "", self.opset) is None:
            raise Declined(f"{op} needs opset {_first_opset(op)} or later", "opset")
        call = Call(op, "", self.opset, [], [Tensor(self, "", None)], self).changed(
            list(inputs), **attributes
        )
        call = self._with_constants(call)
        return self._add(replace(call, outputs=evaluate.output_types(call)))[0]

    def again(self, node: Call, /, *inputs: Any, **attributes: Any) -> Any:
        """The same node with other inputs, if any are given, or other attributes (None removes one)."""
        results = self.emit(node.changed(list(inputs) or None, **attributes))
        return results[0] if len(results) == 1 else results

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        """Python's floats become float32 and its integers int64, unless `dtype` says otherwise."""
        array = np.asarray(value)
        if dtype is None and not isinstance(value, np.ndarray | np.generic) and array.dtype == np.float64:
            dtype = np.float32 if array.size else np.int64
        with np.errstate(all="ignore"):
            stored = array if dtype is None else array.astype(dtype)
        if array.dtype.kind == "f" and stored.dtype.kind in "iu" and not np.array_equal(array, stored):
            raise Declined(f"it needs a fraction, and the tensors are {stored.dtype}")
        type_ = helper.make_tensor_type_proto(element_type(stored.dtype), stored.shape)
        return Tensor(self, "", type_, lambda: stored)

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        return self.Cast(x, to=np.dtype(dtype))

    def size(self, x: Tensor, axis: int) -> Tensor:
        """The size of an axis as an int64 scalar."""
        with contextlib.suppress(Declined):
            return self.constant(x.length(axis))
        return self.Gather(self.Shape(x), axis)

    def vector(self, *items: Any) -> Tensor:
        """Numbers, scalars and vectors joined as one int64 vector, such as a shape."""
        parts = [item if isinstance(item, Tensor) else self.constant(item, np.int64) for item in items]
        flat = [x if x.type and x.rank == 1 else self.Reshape(x, [-1]) for x in parts]
        return self.Concat(*flat, axis=0) if flat else self.constant([])

    def body(self, build: Callable[..., Sequence[Tensor]], *types: TypeProto | None) -> GraphProto:
        """A graph for If or Loop. `build` takes a tensor for each of `types` and returns the outputs."""
        around, self.frame = self.frame, Frame()
        try:
            inputs = [self._fresh("input", type_) for type_ in types]
            names: list[str] = []
            for y in build(*inputs):
                own = y.name not in names and any(y.name in node.output for node in self.frame.nodes)
                names.append(y.name if own else self.copy(y).name)
            return GraphProto(
                name=self.name("body"),
                node=self.frame.nodes,
                initializer=self.frame.initializers.values(),
                input=[ValueInfoProto(name=x.name, type=x.type) for x in inputs],
                output=[ValueInfoProto(name=name, type=self.made[name].type) for name in names],
            )
        finally:
            self.frame = around

    def inline(self, body: GraphProto, *inputs: Tensor) -> list[Tensor]:
        """The outputs of a node's body, whose nodes are added here."""
        return self._paste(body, inputs, ChainMap(), self.opsets, {})

    # What follows serves the general means, and is not for rules.

    def expand(self, function: FunctionProto | GraphProto, call: Call, imports: Mapping[str, int]) -> Any:
        """Write out a function in the place of a call."""
        defaults = {a.name: a for a in getattr(function, "attribute_proto", ())}
        if call.schema:
            formal = schemas.attributes(call.schema).items()
            defaults |= {name: a.default_value for name, a in formal if a.default_value.type}
        with self._within(call.op, None):
            return self._paste(function, call.inputs, ChainMap(), imports, defaults | call.attributes)

    def emit(self, call: Call) -> list[Any]:
        call = self._with_constants(call)
        if call.function:
            return self.expand(call.function, call, self.opsets | opsets_of(call.function))
        call = replace(call, outputs=evaluate.output_types(call))
        if (known := evaluate.shortcut(call)) is not None:
            return known
        mark = len(self.frame.nodes)
        try:
            return self._add(opsets.restate(call, self.opsets.setdefault(call.domain, call.opset)))
        except Declined:
            for rule in self._fallbacks(call):
                del self.frame.nodes[mark:]
                said = len(self.caveats)
                with contextlib.suppress(Declined), self._within(call.op, getattr(rule, "__name__", rule)):
                    return self.apply(rule, call)
                del self.caveats[said:]
            raise

    def apply(self, rule: Rule, call: Call) -> list[Any]:
        """Run a rule, and check that it gives what the node gave."""
        given = rule(call, self)
        if given is None:
            raise Declined("the rule returned nothing")
        results = list(given) if isinstance(given, list | tuple) else [given]
        results += [None] * (len(call.outputs) - len(results))
        for position, (old, new) in enumerate(zip(call.outputs, results, strict=False)):
            if old is None:
                continue
            if not isinstance(new, Tensor):
                raise Declined(f"it does not give output {position} of the node")
            if dtype_of(old.type) and dtype_of(new.type) and old.dtype != new.dtype:
                raise Declined(f"it gives {new.dtype} where the node gave {old.dtype}")
        return results[: len(call.outputs)]

    def copy(self, x: Tensor) -> Tensor:
        """The same value under a new name, from a node of its own."""
        if is_empty(x.type) and self.opset >= 8:
            return self.empty(x)
        y = self._fresh("copy", x.type)
        if x.name or self.opsets[""] < 9:  # Constant had only floats then
            node = helper.make_node("Identity", [self.stored(x)], [y.name])
        else:
            node = helper.make_node("Constant", [], [y.name], value=numpy_helper.from_array(x.value))
        self.frame.nodes.append(node)
        return y

    def empty(self, like: Tensor) -> Tensor:
        """A tensor with no elements. It is no constant, since some runtimes read an empty one as a scalar."""
        return self.op("Expand", self.constant(0, like.dtype), self.vector(like.shape))

    def stored(self, x: Tensor) -> str:
        """The name by which a node reads `x`."""
        if x.name:
            return x.name
        tensor = numpy_helper.from_array(x.value)
        tensor = self.frame.initializers.setdefault(tensor.SerializeToString(), tensor)
        tensor.name = tensor.name or self.name("constant")
        self.made[tensor.name] = x
        return tensor.name

    def name(self, hint: str) -> str:
        return self.names.new(f"{self.prefix}{hint}")

    def _fresh(self, hint: str, type_: TypeProto | None) -> Tensor:
        tensor = Tensor(self, self.name(hint), type_)
        self.made[tensor.name] = tensor
        return tensor

    @contextlib.contextmanager
    def _within(self, op: str, rule: Any) -> Iterator[None]:
        if len(self._expanding) > _MAX_DEPTH or (rule and (op, rule) in self._expanding):
            raise Declined(f"{op} is defined in terms of itself")
        self._expanding.append((op, rule))
        try:
            yield
        finally:
            self._expanding.pop()

    def _with_constants(self, call: Call) -> Call:
        """A plain number takes the type of the tensors that must have the same type as it."""
        formals = [
            call.schema and schemas.parameter([*call.schema.inputs], i) for i in range(len(call.inputs))
        ]
        kinds = [formal.type_str if formal else "" for formal in formals]
        peers = {
            kind: x for kind, x in zip(kinds, call.inputs, strict=True) if isinstance(x, Tensor) and kind
        }
        inputs = [
            x
            if x is None or isinstance(x, Tensor)
            else self.constant(x, peers[k].dtype if k in peers else None)
            for k, x in zip(kinds, call.inputs, strict=True)
        ]
        return replace(call, inputs=inputs)

    def _add(self, call: Call) -> list[Any]:
        call = self._with_constants(call)
        node = call.proto()
        results = [y and self._fresh(call.op, y.type) for y in call.outputs]
        node.input[:] = [self.stored(x) if x else "" for x in call.inputs[: len(node.input)]]
        node.output[:] = [y.name if y else "" for y in results]
        self.frame.nodes.append(node)
        return results

    def _paste(
        self,
        source: GraphProto | FunctionProto,
        inputs: Sequence[Any],
        around: ChainMap[str, Any],
        imports: Mapping[str, int],
        given: Mapping[str, AttributeProto],
    ) -> list[Tensor]:
        scope = around.new_child({"": None})
        for tensor in getattr(source, "initializer", ()):
            scope[tensor.name] = self.constant(self.weights.array(tensor))
        for position, name in enumerate(_names(source.input)):
            scope[name] = inputs[position] if position < len(inputs) else None

        def find(name: str) -> Any:
            return scope[name] if name in scope else self.made.get(name) or self.outer(name)

        def paste(body: GraphProto, *bound: Tensor) -> list[Tensor]:
            return self._paste(body, bound, scope, imports, given)

        for item in source.node:
            domain, reads = standard(item.domain), list(map(find, item.input))
            if (domain, item.op_type) == ("", "If") and reads[0].is_constant:
                branch = "then_branch" if reads[0].value.item() else "else_branch"
                scope.update(zip(item.output, paste(dict(walk.bodies(item))[branch]), strict=True))
                continue
            outputs = [Tensor(self, "", None) if name else None for name in item.output]
            function = self._functions.get((domain, item.op_type, item.overload))
            call = Call(item.op_type, domain, imports.get(domain, 1), reads, outputs, self, {}, function)
            for attribute in item.attribute:
                if attribute.ref_attr_name and attribute.ref_attr_name not in given:
                    continue
                own = call.attributes[attribute.name] = AttributeProto()
                own.CopyFrom(given.get(attribute.ref_attr_name, attribute))
                own.name = attribute.name
            for name, body in walk.bodies(item):
                types = evaluate.body_types(call, body)
                call.attributes[name].g.CopyFrom(self.body(functools.partial(paste, body), *types))
            scope.update((name, y) for name, y in zip(item.output, self.emit(call), strict=False) if name)
        return list(map(find, _names(source.output)))


def _first_opset(op: str) -> int:
    if not (history := schemas.versions(op)):
        raise ValueError(f"{op} is not a standard ONNX op.{did_you_mean(op, schemas.op_names())}")
    return history[0].since_version


def _names(ends: Iterable[Any]) -> list[str]:
    """A function lists names where a graph lists typed values."""
    return [getattr(end, "name", end) for end in ends]
