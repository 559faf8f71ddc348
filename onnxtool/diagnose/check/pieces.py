"""Pieces of a model that a backend will see as it sees them in the whole, and how far to trust them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator

from onnx import TensorProto, TypeProto

from onnxtool.graph.analysis.constants import computed_constants, known_before_running
from onnxtool.graph.analysis.guess import bound_to, guess_types, type_variable
from onnxtool.graph.cut import Piece, cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Scope, Value
from onnxtool.graph.types import dtype_of, is_tensor, shape_of, tensor_bytes, type_text

_INDICES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
_MAX_TELLING = 256  # bytes of a constant whose value may decide what a node does


class Pieces:
    """Cuts with every border typed, by a guess if need be, and with computed constants kept constant."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        guessed = guess_types(graph)
        self.types = guessed.types
        self.guessed = guessed.dtypes | guessed.ranks
        self.guessed_dtypes = set(guessed.dtypes)
        self.constants = computed_constants(graph, graph.types)
        self.nodes = list(_running_order(graph.main))
        # What a backend may work out before the model runs, though we have not.
        self.foldable = known_before_running(graph, sized=lambda value: True)

    def cut(self, nodes: Iterable[Node]) -> Piece:
        return cut(self.graph, nodes, types=self.types, constants=self.constants, unsure=self.guessed)

    def distrust(self, values: list[Value], *, dtypes: bool) -> None:
        """Treat what is known of these values as a guess from now on."""
        self.guessed.update(values)
        self.guessed_dtypes.update(values if dtypes else ())

    def _constant(self, value: Value) -> TensorProto | None:
        tensor = value.constant if value.constant is not None else self.constants.get(value)
        return tensor if isinstance(tensor, TensorProto) else None

    def weight(self, node: Node) -> int:
        """The bytes of constants that go into a piece with the node."""
        return sum(tensor_bytes(tensor) for value in node.reads if (tensor := self._constant(value)))

    def signature(self, node: Node, *, exact: bool = False) -> Hashable:
        """Equal for nodes that a backend will treat alike; if `exact`, in their surroundings as well."""
        live = node in self.graph.live
        if node.is_constant:
            kinds = tuple(attribute.name for attribute in node.proto.attribute)
            return node.op, kinds, tuple(dtype_of(self.types.get(value)) for value in node.writes), live
        settings = node.id if node.bodies else tuple(a.SerializeToString() for a in node.proto.attribute)
        inputs = tuple(value and self._describe(value, exact) for value in node.inputs)
        outputs = tuple(
            value and (self._describe(value, exact), bool(value.consumers)) for value in node.outputs
        )
        own = (node.op, node.domain, node.proto.overload, settings, inputs, outputs, live)
        if not exact:
            return own
        before = tuple((v.producer and v.producer.op, v in self.foldable) for v in node.reads)
        after = frozenset(reader.op for value in node.writes for reader in value.consumers)
        return own, before, after, node.scope

    def _describe(self, value: Value, exact: bool) -> Hashable:
        type_, tensor = self.types.get(value), self._constant(value)
        shape = shape_of(type_)
        sizes = shape and tuple(dim if isinstance(dim, int) else None for dim in shape)
        described = type_text(type_, shape=False), sizes, value in self.guessed
        if tensor is None:
            return described
        # Axes and sizes steer a node; floats seldom do, and each quantized node has its own.
        telling = tensor_bytes(tensor) <= _MAX_TELLING and (exact or tensor.data_type in _INDICES)
        data = (
            (tensor.raw_data, *tensor.int64_data, *tensor.int32_data, *tensor.float_data) if telling else ()
        )
        return described, value.is_input, data

    def fully_known(self, node: Node) -> bool:
        """Whether the backend cannot know more about the node's inputs than a piece tells it."""
        for value in node.reads:
            if self._constant(value) is None:
                type_ = self.types.get(value)
                vague = not is_tensor(type_) or None in (shape_of(type_) or ())
                if vague or value in self.foldable or value in self.guessed:
                    return False
        return True

    def sharing(self, start: Node, can_cut: Callable[[TypeProto], bool]) -> set[Node]:
        """`start` and the nodes that are tied to it by values of a type at which no piece can end."""
        found, stack = {start}, [start]
        while stack:
            node = stack.pop()
            ends = (value for body in node.bodies for value in (*body.inputs, *body.outputs))
            for value in (*node.reads, *node.writes, *ends):
                if (type_ := self.types.get(value)) is None or is_tensor(type_) or can_cut(type_):
                    continue
                carried = value.is_input or value in value.scope.outputs
                tied = {value.producer, *value.consumers, value.scope.owner if carried else None}
                owners = (scope.owner for reader in value.consumers for scope in reader.scope.chain())
                tied.update(owner for owner in owners if owner and value in owner.captures)
                fresh = set(filter(None, tied)) - found
                found |= fresh
                stack += fresh
        return found

    def dtype_is_guessed(self, node: Node) -> bool:
        """Whether one of the types that choose the node's kernel rests on a guess alone."""
        groups = (bound_to(node, type_variable(node, i)) or [v] for i, v in enumerate(node.inputs) if v)
        return any(self.guessed_dtypes.issuperset(group) for group in groups)


def _running_order(scope: Scope) -> Iterator[Node]:
    """A body comes before its owner, so that a prefix of the order has it in the open, and alive."""
    for node in scope.nodes:
        for body in node.bodies:
            yield from _running_order(body)
        yield node
