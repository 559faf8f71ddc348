"""What is wrong with a model's file itself, whatever the backend."""

import itertools
import math
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from onnx import FunctionProto, GraphProto, ModelProto, TensorProto, checker, defs, shape_inference

from onnxtool.core import worker
from onnxtool.core.errors import ModelError, did_you_mean
from onnxtool.core.problems import Cause, Problem
from onnxtool.graph import schemas, walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Scope, Value, in_order, shadowing
from onnxtool.graph.io import wire
from onnxtool.graph.io.weights import ZEROS, location
from onnxtool.graph.types import DTYPES, ONLY_IN_IR, bits, dtype_name, dtype_of, is_tensor, tensor_bytes


@dataclass(frozen=True, kw_only=True)
class RepeatedName(Problem):
    among: str  # "nodes", "inputs", "initializers" or "tensors"


def faults(graph: Graph) -> list[Problem]:
    misfits = (tensor_fault(graph, tensor) for tensor in walk.tensors(graph.proto))
    found = [*unreadable_weights(graph), *filter(None, misfits)]
    if graph.format == "onnx" and graph.proto.ir_version <= 0:
        found.append(_fault("ir-version", "The model states no IR version."))
    return [*found, *structure_faults(graph), *filter(None, map(node_fault, graph.nodes))]


def structure_faults(graph: Graph) -> Iterator[Problem]:
    """Faults in how the nodes are named, ordered and wired."""
    is_onnx = graph.format == "onnx"  # IR has no opset imports, and may repeat a name
    yield from _header(graph) if is_onnx else ()
    shadows = [pair for pair in shadowing(graph.index) if is_onnx and _comes_first(*pair)]
    yield from (reused_name(value) for value, _ in shadows)
    ambiguous = {value.scope for value, _ in shadows}  # `h = Sin(h)` is no cycle there
    for scope in graph.index.scopes:
        yield from () if scope in ambiguous else _order(scope)
        yield from (*(_names(scope) if is_onnx else ()), *_ends(scope))
    for node, value in graph.index.rivals:
        yield node.problem("read", "name", f"It writes {value.name}, which already has a value.")
    for value in graph.index.values:
        for node in value.consumers if value.is_missing else ():
            yield node.problem("read", "invalid", f"It reads {value.name}, which nothing produces.")


def _comes_first(inner: Value, outer: Value) -> bool:
    owner = next(s.owner for s in inner.scope.chain() if s.owner and s.owner.scope is outer.scope)
    return outer.producer is None or outer.producer.id < owner.id


def reused_name(value: Value) -> Problem:
    assert value.producer
    message = f"It writes {value.name}, a name that the graph around its body has too."
    return RepeatedName(**value.producer.problem("read", "name", message).to_dict(), among="tensors")


def _fault(cause: Cause, message: str) -> Problem:
    return Problem(stage="read", cause=cause, message=message)


def unreadable_weights(graph: Graph) -> Iterator[Problem]:
    """A row for each file of external data that is missing, too short or forbidden."""
    skipped = {None, ZEROS, wire.IN_SOURCE}
    for tensor in walk.tensors(graph.proto):
        if location(tensor) not in skipped:
            try:
                graph.weights.span(tensor)
            except ModelError as error:
                skipped.add(location(tensor))
                yield _fault("weights", str(error))


def tensor_fault(graph: Graph, tensor: TensorProto) -> Problem | None:
    """How a stored tensor contradicts itself, if it does."""
    name, dtype = tensor.name or "in an attribute", tensor.data_type
    if dtype not in DTYPES.values() and not (graph.format == "openvino" and dtype in ONLY_IN_IR):
        return _fault("dtype", f"The tensor {name} has the unknown element type {dtype}.")
    if min(tensor.dims, default=0) < 0 or not _fits(tensor):
        return _fault(
            "weights", f"The data of the tensor {name} does not match its shape {list(tensor.dims)}."
        )
    return None


def _fits(tensor: TensorProto) -> bool:
    if location(tensor) is not None:
        length = next((entry.value for entry in tensor.external_data if entry.key == "length"), "")
        least = tensor_bytes(tensor)
        if location(tensor) == wire.IN_SOURCE:  # there an integer may take a single byte
            least = min(least, math.prod(tensor.dims))
        return not (length.isdecimal() and len(length) < 20) or int(length) >= least
    if tensor.data_type == TensorProto.STRING:
        return len(tensor.string_data) == math.prod(tensor.dims)
    typed = sum(len(getattr(tensor, field)) for field in wire.PAYLOAD if field != "raw_data")
    if tensor.raw_data or not typed:
        return len(tensor.raw_data) == tensor_bytes(tensor)
    parts = 2 if "complex" in dtype_name(tensor.data_type) else 1
    return bits(tensor.data_type) < 8 or typed == parts * math.prod(tensor.dims)  # narrow types are packed


def _header(graph: Graph) -> Iterator[Problem]:
    for domain in dict.fromkeys(node.domain for node in graph.nodes if node.opset is None):
        yield _fault("opset", f"The model uses the domain {domain or 'ai.onnx'} but imports no opset for it.")
    if not graph.outputs:
        yield _fault("invalid", "The model has no outputs.")
    for value in graph.inputs:
        if value.declared is None or (
            is_tensor(value.declared) and dtype_of(value.declared) not in DTYPES.values()
        ):
            yield _fault("dtype", f"The input {value.name} has no known type.")


def _where(scope: Scope) -> str:
    return f" of {scope.path}" if scope.path else ""


def _order(scope: Scope) -> Iterator[Problem]:
    ordered = in_order(scope)
    if edges := back_edges(ordered):
        for reader, writer in list(dict.fromkeys(edges))[:20]:
            yield _fault("cycle", f"There is a cycle through {reader.label} and {writer.label}.")
    elif ordered != scope.nodes:
        yield _fault("order", f"The nodes{_where(scope)} are not sorted in topological order.")


def back_edges(ordered: list[Node]) -> list[tuple[Node, Node]]:
    """Each node that reads what a node at or after it writes, with that node."""
    place = {node: index for index, node in enumerate(ordered)}
    return [
        (node, value.producer)
        for node in ordered
        for value in node.reads
        if value.producer and place.get(value.producer, -1) >= place[node]
    ]


def _names(scope: Scope) -> Iterator[Problem]:
    kinds = {"nodes": [node.name for node in scope.nodes], "inputs": [value.name for value in scope.inputs]}
    if isinstance(scope.proto, GraphProto):
        kinds["initializers"] = [tensor.name for tensor in scope.proto.initializer]
    for kind, names in kinds.items():
        repeated = [name for name, times in Counter(names).items() if name and times > 1]
        if repeated:
            more = f", and {len(repeated) - 1} more names are repeated" if repeated[1:] else ""
            message = f"Several {kind}{_where(scope)} share the name {repeated[0]}{more}."
            yield RepeatedName(stage="read", cause="name", message=message, among=kind)


def _ends(scope: Scope) -> Iterator[Problem]:
    for value in scope.outputs:
        if value.is_missing:
            yield _fault("invalid", f"Nothing produces the output {value.name}{_where(scope)}.")
    if isinstance(scope.proto, FunctionProto) and calls_itself(scope):
        yield _fault("cycle", f"The function {scope.path} calls itself in a cycle.")


def calls_itself(function: Scope) -> bool:
    seen: set[Scope] = set()
    stack = [function]
    while stack:
        for node in stack.pop().nodes:
            fresh = set(filter(None, (node.function, *node.bodies))) - seen
            seen |= fresh
            stack += fresh
    return function in seen


def node_fault(node: Node) -> Problem | None:
    """The first way in which a node breaks the standard."""
    if node.function:
        given = {attribute.name for attribute in node.proto.attribute}
        if lacking := sorted(_needed(node.function, given, ())):
            message = f"The call of {node.op} lacks the attribute {lacking[0]}, which has no default."
            return node.problem("read", "attribute", message)
        return None
    if node.opset is None or node.domain not in ("", "ai.onnx.ml"):
        return None
    schema = schemas.schema_of(node)
    if schema is None:
        if history := schemas.versions(node.op, node.domain):
            first = history[0].since_version
            message = f"{node.op} exists from opset {first} on, not at opset {node.opset}."
            return node.problem("read", "opset", message)
        near = did_you_mean(node.op, schemas.op_names(node.domain))
        return node.problem(
            "read", "op", f"{node.op or 'A node without an op'} is not a standard ONNX op.{near}"
        )
    fault = _schema_fault(node, schema)
    if fault and (opset := fitting_opset(node)):
        return replace(fault, message=f"{fault.message} The node is written as opset {opset} has it.")
    return fault or _body_fault(node)


def fitting_opset(node: Node) -> int | None:
    """For a node that does not fit the signature of its op, the nearest opset at which it would."""
    own, history = schemas.schema_of(node), schemas.versions(node.op, node.domain)
    if own and not _schema_fault(node, own):
        return None
    now, fitting = node.opset or 0, []
    for schema, after in itertools.zip_longest(history, history[1:]):
        if not schema.deprecated and not _schema_fault(node, schema):
            fitting.append(schema.since_version if schema.since_version > now else after.since_version - 1)
    return min(fitting, key=lambda opset: (opset < now, abs(opset - now)), default=None)


def _needed(function: Scope, given: Container[str], callers: tuple[Scope, ...]) -> set[str]:
    """The attributes without a default that are not `given`, and that the function cannot do without."""
    assert isinstance(function.proto, FunctionProto)
    absent = {name for name in function.proto.attribute if name not in given}
    if not absent or function in callers:
        return set()
    needed = set()
    for node in (inner for top in function.nodes for inner in (top, *top.inner())):
        lost = {a.name: a.ref_attr_name for a in node.proto.attribute if a.ref_attr_name in absent}
        if lost and node.function:
            kept = {a.name for a in node.proto.attribute} - set(lost)
            needed |= {lost[name] for name in _needed(node.function, kept, (*callers, function)) & set(lost)}
        elif lost and (schema := schemas.schema_of(node)):
            required = {name for name, formal in schemas.attributes(schema).items() if formal.required}
            needed |= {ref for name, ref in lost.items() if name in required or node.is_constant}
    return needed


def _body_fault(node: Node) -> Problem | None:
    for results in zip(*(body.outputs for body in node.bodies), strict=False):
        dtypes = list(dict.fromkeys(filter(None, (dtype_of(value.declared) for value in results))))
        if node.op == "If" and dtypes[1:]:
            message = f"The branches of If give different types: {' and '.join(map(dtype_name, dtypes))}."
            return node.problem("read", "dtype", message)
    for body in node.bodies:
        fed = sum(value.initializer is None for value in body.inputs)
        if node.op == "If" and fed:
            message = "A branch of If declares inputs, which nothing feeds: it reads the graph around it."
            return node.problem("read", "invalid", message)
        if node.op == "Loop" and not fed <= (wanted := max(len(node.inputs), 2)) <= len(body.inputs):
            return node.problem("read", "invalid", f"The body of Loop has {fed} inputs, and is fed {wanted}.")
    return None


def _schema_fault(node: Node, schema: defs.OpSchema) -> Problem | None:
    op = f"{node.op} at opset {node.opset}"
    for what, number, least, most in (
        ("inputs", len(node.inputs), schema.min_input, schema.max_input),
        ("outputs", len(node.outputs), schema.min_output, schema.max_output),
    ):
        if not least <= number <= most:
            bound = f"at least {least}" if number < least else f"at most {most}"
            return node.problem("read", "invalid", f"The node has {number} {what}, and {op} takes {bound}.")
    formal = schemas.attributes(schema)
    given = {attribute.name: attribute.type for attribute in node.proto.attribute}
    for name, kind in given.items():
        if name not in formal and not name.startswith("__"):
            return node.problem("read", "attribute", f"{op} has no attribute {name}.")
        if name in formal and kind and kind != formal[name].type.value:  # type: ignore[attr-defined]
            wanted = str(formal[name].type).rpartition(".")[2].lower()
            return node.problem(
                "read", "attribute", f"The attribute {name} of {op} must be of type {wanted}."
            )
    for name, attribute in formal.items():
        if attribute.required and name not in given:
            return node.problem("read", "attribute", f"{op} needs the attribute {name}.")
    return None


def onnx_objection(graph: Graph, *, strict: bool = False) -> str:
    """What onnx's own checker holds against a model; empty if nothing. With `strict`, its inference too.

    No weight is read. It is native code that a damaged model can crash, so it runs in the worker.
    """
    outcome = worker.call(_objection, graph.proto, strict, lane="shapes")
    return " ".join((outcome.value if outcome.ok else outcome.message).split())


def _objection(model: ModelProto, strict: bool) -> str:
    light = walk.copy(model)
    for tensor in walk.tensors(light):
        if location(tensor) is not None:  # the checker looks for no file behind a location with `#`
            tensor.ClearField("external_data")
            tensor.external_data.add(key="location", value="#elsewhere")
    try:
        checker.check_model(light)
        if strict:
            shape_inference.infer_shapes(light, check_type=True, strict_mode=True)
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        return str(error)
    return ""
