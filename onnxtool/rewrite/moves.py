"""The general means, which need to know nothing of a node's op, and the order in which rewrites are tried."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper

from onnxtool.core.registry import Registry
from onnxtool.graph import schemas
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, opsets_of
from onnxtool.graph.types import DTYPES, dtype_name, dtype_of, is_empty, is_float
from onnxtool.rewrite import evaluate, masks, opsets, quantized, ranks, retype
from onnxtool.rewrite.builder import Builder, Rule
from onnxtool.rewrite.patterns import Reach, linking, pattern
from onnxtool.rewrite.rules import activations
from onnxtool.rewrite.tensor import Call, Declined

USUAL_OPSET = 17  # what most compilers were written against

# Where each type can go, the harmless ones first. A star marks a cast that can lose something.
_CASTS = {
    "float16": "float32",
    "bfloat16": "float32",
    "float32": "float64 float16*",
    "float64": "float32*",
    "bool": "int32 uint8 float32",
    "int8": "int32 int64 float32",
    "uint8": "int32 int64 float32",
    "int16": "int32 int64 float32",
    "uint16": "int32 int64 float32",
    "int32": "int64 float64 float32*",
    "uint32": "int64 float64",
    "int64": "int32* float64* float32*",
    "uint64": "int64* float64*",
}
# Ops whose result depends on the width of an integer, or on its being one.
_WIDTH_MATTERS = ("Quantize", "QLinear", "Integer", "BitCast", "BitShift", "Pack", "Unpack")
_WHOLE_MATTERS = ("Div", "Mod", "Pow", "ReduceMean")
_CAN_OVERFLOW = (
    "Add",
    "Sub",
    "Mul",
    "Neg",
    "Abs",
    "MatMul",
    "Gemm",
    "Einsum",
    "CumSum",
    "CumProd",
    "ReduceSum",
    "ReduceProd",
)
# Fast approximations of these tend to clamp their input, which turns NaN into a number.
_KEEP_NAN = ("Exp", "Log", "Sqrt", "Erf", "Tanh", "Sigmoid", "Softplus", "Sin", "Cos")
# The standard's bodies for these overflow or cancel their digits on some inputs, and the rules do not.
_FRAGILE_BODIES = ("Softplus", "LayerNormalization", "GroupNormalization", "GeGLU")
_EXACT_BODIES = ("Gelu",)  # whose rules only approximate


@dataclass(frozen=True)
class Move:
    """One way to change a model: a `rule` for nodes, a new `opset`, or a change to the `whole` of it."""

    name: str
    change: str
    rule: Rule | None = None
    opset: int | None = None
    whole: Callable[[Graph], Graph] | None = None
    keeps_op: bool = False
    reach: Reach | None = None  # for a rule that rewrites other nodes than those at fault, or more


def inline(node: Call, op: Builder) -> Any:
    """Write out the body of the local function."""
    return op.again(node)


def definition(node: Call, op: Builder) -> Any:
    """Write the op out as the standard defines it."""
    reason = f"the standard has no body for {node.op}"
    for schema in filter(_has_body, schemas.versions(node.op, node.domain)):
        # A later version may have the body that this one lacks.
        if node.schema and schema.since_version >= node.schema.since_version:
            try:
                later = opsets.restate(node, max(schema.since_version, node.opset))
                return _expand(later, schema, op)
            except Declined as declined:
                reason = str(declined)
    raise Declined(reason)


def _has_body(schema: Any) -> bool:
    return schema.has_function or schema.has_context_dependent_function


def _expand(node: Call, schema: Any, op: Builder) -> Any:
    listed = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((v for v in listed if v <= op.opsets.get(node.domain, 1)), default=min(listed))
    if schema.has_function:
        data = schema.get_function_with_opset_version(version)
    else:
        proto = node.proto()
        types = [(x and x.type) or onnx.TypeProto() for x in node.inputs[: len(proto.input)]]
        try:
            data = schema.get_context_dependent_function_with_opset_version(
                version, proto.SerializeToString(), [type_.SerializeToString() for type_ in types]
            )
        except Exception as error:
            raise Declined(f"the standard has no body for this {node.op}: {error}") from error
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise Declined(f"the standard has no body for this {node.op}")
    return op.expand(function, node, op.opsets | {node.domain: version} | opsets_of(function))


def converted(node: Call, op: Builder) -> Any:
    """What onnx's version converter makes of the node. It knows the oldest opsets best."""
    proto = node.proto()
    if node.domain or any(attribute.HasField("g") for attribute in proto.attribute):
        raise Declined("onnx's converter does not take this node alone")
    read = {f"i{position}": x for position, x in enumerate(node.inputs) if x}
    graph = onnx.GraphProto(
        name="node",
        node=[proto],
        input=[onnx.ValueInfoProto(name=name, type=x.type) for name, x in read.items()],
        output=[onnx.ValueInfoProto(name=f"o{i}", type=y.type) for i, y in enumerate(node.outputs) if y],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", node.opset)])
    try:
        body = onnx.version_converter.convert_version(model, op.opsets[""]).graph
    except Exception as error:
        raise Declined(f"onnx's converter cannot do it: {error}") from error
    if [item.SerializeToString() for item in body.node] == [proto.SerializeToString()]:
        raise Declined("onnx's converter would only relabel it")
    results = iter(op.inline(body, *read.values()))
    return [y and next(results) for y in node.outputs]


def fold(node: Call, op: Builder) -> Any:
    """Store what can be computed before the model runs."""
    inputs = [op.constant(x.value) if x and x.is_constant else x for x in node.inputs]
    known = replace(node, inputs=inputs)
    known = replace(known, outputs=evaluate.output_types(known))
    if all(x.is_constant for x in inputs if x) and not node.domain:
        return evaluate.computed(known) or node.decline("onnx's evaluator cannot be relied on to compute it")
    return op.again(known)


def empty(node: Call, op: Builder) -> Any:
    """Make the tensors that have no elements from their shapes alone."""
    if not all(is_empty(y.type) for y in node.outputs if y):
        return op.again(node)
    return [y and op.empty(y) for y in node.outputs]


def _cast_around(source: str, target: str, lossy: bool, node: Call, op: Builder) -> Any:
    old, new = (helper.tensor_dtype_to_np_dtype(DTYPES[name]) for name in (source, target))
    chosen = [
        position
        for position, x in enumerate(node.inputs)
        if x and dtype_of(x.type) == DTYPES[source] and node.takes(position, new)
    ]
    if not chosen:
        raise Declined(f"{node.op} does not take {target}")
    if lossy and is_float(DTYPES[source]):
        node.warn(f"{node.op} now works with the precision and range of {target}.", lossy=new)
    elif lossy:
        node.warn(f"{source} values that {target} cannot hold will be wrong.", lossy=new)
    elif "int" in source and "float" in target and node.op in _CAN_OVERFLOW:
        node.warn(f"A result that {source} cannot hold may no longer wrap around.")
    results = op.emit(
        node.changed([op.cast(x, new) if i in chosen else x for i, x in enumerate(node.inputs)])
    )
    back = [y and dtype_of(y.type) == DTYPES[source] for y in node.outputs]
    return [op.cast(y, old) if needed else y for y, needed in zip(results, back, strict=True)]


def casts(op: str, dtypes: Collection[int], *, from_float32: bool = True) -> Iterator[Move]:
    """Casts before and after a node whose inputs have `dtypes`: rare types first, lossy casts last."""
    found = []
    for source in sorted(map(dtype_name, dtypes), key=lambda name: name in ("float32", "int64", "bool")):
        for marked in _CASTS.get(source, "").split() if from_float32 or source != "float32" else ():
            target, lossy = marked.rstrip("*"), marked.endswith("*")
            whole = "float" not in source
            if whole and (
                any(map(op.__contains__, _WIDTH_MATTERS)) or ("float" in target and op in _WHOLE_MATTERS)
            ):
                continue
            if (op, source) == ("Attention", "bool"):  # a mask of numbers is added to the scores
                continue
            rule = functools.partial(_cast_around, source, target, lossy)
            rule.__name__ = f"cast_{source}_{target}"  # type: ignore[attr-defined]
            move = Move("cast", f"Cast {source} to {target} around the node.", rule, keeps_op=True)
            found.append((source == "float32", lossy, move))
    if op not in ("Cast", "CastLike", "BitCast", "Identity"):
        yield from (move for *_, move in sorted(found, key=lambda item: item[:2]))


def barrier(node: Call, op: Builder) -> Any:
    """Keep the node from being fused with those before it, by taking Max(x, x) of its inputs."""
    return op.again(node, *(op.Max(x, x) if x and not x.is_constant else x for x in node.inputs))


def around_nan(node: Call, op: Builder) -> Any:
    """Keep NaN away from the node, and put it back into the result."""
    x = node.inputs[0]
    missing = op.IsNaN(x)
    return op.Where(missing, x, op.again(node, op.Where(missing, 1, x)))


def to_opset(now: int, opset: int) -> Move:
    change = f"{'Raise' if opset > now else 'Lower'} the opset from {now} to {opset}."
    return Move("opset", change, opset=opset, keeps_op=True)


def other_opsets(node: Node) -> list[int]:
    """An opset for each other version of the node's op: the nearest ones, in turn below and above."""
    now = node.opset or 0
    firsts = [schema.since_version for schema in schemas.versions(node.op) if not node.domain]
    spans = list(zip(firsts, [*firsts[1:], defs.onnx_opset_version() + 1], strict=False))
    below = [after - 1 for _, after in reversed(spans) if 7 < after <= now]
    above = [min(max(first, USUAL_OPSET), after - 1) for first, after in spans if first > now]
    above.sort(key=lambda opset: abs(opset - USUAL_OPSET))
    return above[:2] + below[:1] if now < USUAL_OPSET else below[:2] + above[:1]


def _move(rule: Rule, name: str | None = None) -> Move:
    name = name or rule.__name__
    return Move(name, (inspect.getdoc(rule) or f"Apply the rule {name}.").partition("\n")[0], rule)


def _is_built_in(rule: Rule | None) -> bool:
    return str(getattr(rule, "__module__", "")).startswith(f"{__package__}.rules")


def _registered(rules: Registry, op: str, domain: str, opset: int | None) -> tuple[list[Move], list[Move]]:
    """The user's rules, the latest first, and the built-in ones: by first opset, then as they are written."""
    entries = rules.candidates(op, domain, opset)
    ours = [entry for entry in entries if _is_built_in(entry.handler)]
    own = [entry for entry in entries if entry not in ours]
    built_in = sorted(ours, key=lambda entry: entry.since)[::-1]
    return [_move(e.handler, e.name) for e in own], [_move(e.handler, e.name) for e in built_in]


def _by_accuracy(op: str, built_in: list[Move], body: list[Move], usual: list[Move]) -> list[Move]:
    """The rules and the standard's body in their `usual` order, unless one of them gives better numbers."""
    if op in _FRAGILE_BODIES:
        return built_in + body
    return body + built_in if op in _EXACT_BODIES else usual


def moves(
    rules: Registry, node: Node, cause: str, dtypes: Collection[int], *, foldable: bool, opsets: list[int]
) -> list[Move]:
    """Everything that might mend a node, the likeliest and least intrusive first."""
    if node.function:
        return [_move(inline)]
    own, built_in = _registered(rules, node.op, node.domain, node.opset)
    folding = [replace(_move(fold), keeps_op=True)] if foldable else []
    typed = [] if node.bodies else list(casts(node.op, dtypes))
    shifts = [to_opset(node.opset or 0, opset) for opset in opsets]
    body = [_move(definition)] if any(map(_has_body, schemas.versions(node.op, node.domain))) else []
    rewrites = _by_accuracy(node.op, built_in, body, body + built_in)
    if cause == "op":  # no other type or opset has been seen to help
        return own + folding + rewrites
    if node.domain == "ai.onnx.ml":  # a cast to float32 would move the thresholds of trees
        return own + folding + rewrites + typed
    if cause == "dtype":
        return own + folding + typed + rewrites + shifts
    if cause == "opset":
        return own + shifts + folding + rewrites + typed
    rare = [] if node.bodies else list(casts(node.op, dtypes, from_float32=False))
    apart = [replace(_move(barrier), keeps_op=True)] if cause == "combination" else []
    if cause == "wrong-result" and node.op in _KEEP_NAN and not node.domain:
        apart = [replace(_move(around_nan), keeps_op=True)]
    return (
        own + folding + _by_accuracy(node.op, built_in, body, built_in + body) + apart + rare[:2] + shifts[:1]
    )


def _joint(rule: Rule, reach: Reach) -> Move:
    return replace(_move(rule), reach=reach)


def _patterns(rules: Registry) -> list[Move]:
    found = [_joint(entry.handler, pattern(entry.op).reach) for entry in rules if "(" in entry.op]
    return sorted(found, key=lambda move: _is_built_in(move.rule))


def steadying(rules: Registry, *, narrow: bool) -> tuple[list[Move], list[Move]]:
    """The moves that may cure wrong numbers when made all over a model: the likely ones, and the rest.

    `narrow` says that the backend computes in a narrow format.
    """
    likely = [_joint(quantized.weights_in_uint8, quantized.signed_weights)]
    if narrow:  # such devices take Gelu from a coarse table, and its error adds up from layer to layer
        gelu = _joint(activations.gelu_by_sigmoid, pattern("Gelu").reach)
        likely += [_joint(masks.milder_mask, masks.huge_masks), gelu]
    return likely, _patterns(rules)


def joint_moves(rules: Registry, cause: str) -> tuple[list[Move], list[Move]]:
    """The moves for several nodes together: those to try before the `moves` of one node, and those after."""

    def retyped(rule: Rule, *dtypes: Any) -> Move:
        return _joint(rule, linking(lambda type_: any(retype.holds(dtype, type_) for dtype in dtypes)))

    qdq = _joint(quantized.in_qdq, quantized.operator_form)
    always = [*_patterns(rules), _joint(empty, linking(is_empty))]
    bools = retyped(retype.truths_as_numbers, bool)
    if cause == "op":
        return [*always, replace(qdq, reach=quantized.lacking_products)], [qdq, bools]
    rank, mask = _joint(ranks.fewer_axes, linking(ranks.is_high)), _joint(masks.milder_mask, masks.huge_masks)
    int8, int32 = retyped(retype.in_int8, np.uint8), retyped(retype.in_int32, np.int64)
    wider = retyped(retype.bytes_in_int32, np.uint8, np.int8)
    first = [mask] if cause == "precision" else [rank, qdq, int8]
    return always + first, [move for move in (mask, bools, wider, int32, rank, int8) if move not in first]


def fallbacks(rules: Registry, node: Call) -> Iterator[Rule]:
    """The ways to say a node in an opset that has no such node."""
    own, built_in = _registered(rules, node.op, node.domain, node.opset)
    dtypes = dict.fromkeys(dtype_of(x.type) for x in node.inputs if x)
    typed = []
    if schemas.schema(node.op, node.domain, node.builder.opsets[""]):  # it is there, with fewer types
        typed = list(casts(node.op, dtypes, from_float32=False))[:2]
    body = [_move(definition)]
    for move in (*own, *_by_accuracy(node.op, built_in, body, built_in + body), _move(converted), *typed):
        assert move.rule
        yield move.rule
