"""Faults of a model as a whole, each set aside so that the nodes behind it can be judged."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import onnx
from onnx import TensorProto, ValueInfoProto, helper

from onnxtool.core.problems import Cause, Problem
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check.toys import plain_op, toy_model, try_toy
from onnxtool.experiment.failing_piece import refused, smallest_refused
from onnxtool.experiment.failure import abnormal, own_words, short_reason
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.trials import SMALL_TIMEOUT, Trials
from onnxtool.graph import mend
from onnxtool.graph.analysis import validation
from onnxtool.graph.cut import cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Index, shadowing, standard
from onnxtool.graph.io.weights import zeros
from onnxtool.graph.onnx_graph import OnnxGraph
from onnxtool.graph.types import bits, dtype_of, shape_of, tensor_bytes, type_of, type_text, with_plain_sizes

_OLDEST_TRIED = {"": 7}
_MAX_ZEROS = 1 << 28  # bytes; a damaged shape can ask for any number


def model_fault(trials: Trials, cause: Cause, message: str, shown_by: Graph) -> Fault:
    """A fault of no node. `shown_by` is a model that the backend refuses for it, such as a toy."""
    return _with_evidence(Fault("compile", cause, message), trials, shown_by)


def _with_evidence(fault: Fault, trials: Trials, shown_by: Graph) -> Fault:
    outcome = trials.compile(shown_by)
    failure = trials.fingerprint(outcome, shown_by)
    piece = partial(smallest_refused, trials, failure, shown_by.cut, fault.nodes, shown_by.main.nodes)
    return replace(fault, detail=own_words(outcome), outcome=outcome, fingerprint=failure, find_piece=piece)


def unexplained(trials: Trials, graph: Graph) -> Fault:
    outcome = trials.compile(graph)
    if outcome.status != "error":
        return model_fault(trials, *abnormal(outcome, "the model as a whole"), graph)
    message = f"The model is refused as a whole: {short_reason(trials.backend, outcome)}."
    return model_fault(trials, trials.backend.stated_cause(outcome), message, graph)


def refuses_everything(trials: Trials, graph: Graph, outcome: Outcome) -> Fault | None:
    """A broken compiler, or a wrong flag, must not put the blame on every node."""
    toy, failure = OnnxGraph.of(toy_model()), trials.fingerprint(outcome, graph)
    if plain_op(trials) or not trials.fails_like(trials.compile(toy, small=True), toy, failure):
        return None
    reason = short_reason(trials.backend, outcome)
    cause: Cause = "unknown" if outcome.status in ("error", "ok") else outcome.status
    message = f"Even a two-node model fails like this, so no node is to blame: {reason}."
    return model_fault(trials.within(SMALL_TIMEOUT), cause, message, toy)


def mend_structure(trials: Trials, graph: Graph, original: Graph) -> tuple[Graph, list[Fault]]:
    """`graph` made well-formed, and those of the `original`'s faults that the backend minds."""
    found, minded = list(validation.structure_faults(original)), list(_reused_names(trials, original))
    for row in found:
        if isinstance(row, validation.RepeatedName) and row.among == "tensors":
            continue
        toy = _toy_with(trials, row)
        if toy is None or not trials.compile(toy, small=True).ok:
            minded.append(_with_evidence(Fault.of_row(row, original), trials, toy or original))
    return (mend.untangled(mend.unique_names(graph)) if found or minded else graph), minded


def _reused_names(trials: Trials, graph: Graph) -> Iterator[Fault]:
    """The nodes in bodies that write the name of an outer tensor, if the backend minds that."""
    for value, outer in shadowing(graph.index):
        assert value.producer
        if (top := value.producer.outermost).scope is not graph.main:
            continue
        kept = [top, *top.inner(), *filter(None, [outer.producer])]
        outputs = [*top.writes, outer] if outer.scope is graph.main else top.writes
        piece = cut(graph, kept, outputs=outputs, rename=False).graph
        if (outcome := trials.compile(piece)).ok:
            continue
        failure, renamed = trials.fingerprint(outcome, piece), mend.unique_names(piece)
        if not trials.fails_like(trials.compile(renamed), renamed, failure):
            fault = _with_evidence(Fault.of_row(validation.reused_name(value), graph), trials, piece)
            yield replace(fault, find_piece=partial(refused, trials, failure, piece))


def mend_size_names(trials: Trials, graph: Graph) -> tuple[Graph, list[Fault]]:
    """`graph` with plain names for its sizes, if the backend trips over one of an input or output."""
    ends = (value.declared for value in (*graph.inputs, *graph.outputs) if value.declared)
    pairs = (
        pair
        for t in ends
        for pair in zip(shape_of(t) or (), shape_of(with_plain_sizes(t)) or (), strict=True)
    )
    names = next((pair for pair in pairs if pair[0] != pair[1]), None)
    if names is None or (op := plain_op(trials)) is None:
        return graph, []
    odd, plain = (toy_model(op, type_=helper.make_tensor_type_proto(TensorProto.FLOAT, [n])) for n in names)
    if try_toy(trials, odd).ok or not try_toy(trials, plain).ok:
        return graph, []
    message = f"The backend fails on the name of the size {names[0]!r}; {names[1]!r} compiles."
    return mend.plain_size_names(graph), [model_fault(trials, "name", message, OnnxGraph.of(odd))]


def _toy_with(trials: Trials, row: Problem) -> Graph | None:
    """A toy with this fault, if it is one that some backends do not mind."""
    if (op := plain_op(trials)) is None:
        return None
    toy, repeated = toy_model(op), row.among if isinstance(row, validation.RepeatedName) else None
    if row.cause == "order":
        toy.graph.node.reverse()
    elif repeated == "nodes":
        toy.graph.node[1].name = toy.graph.node[0].name
    elif repeated == "initializers":
        toy.graph.initializer.extend([helper.make_tensor("w", TensorProto.FLOAT, [], [1])] * 2)
    else:
        return None
    return OnnxGraph.of(toy)


def mend_tensors(trials: Trials, graph: Graph) -> tuple[Graph, list[Fault]]:
    """`graph` with zeros for each initializer whose data does not fit it, so that no reader is blamed."""
    proto, found, op = graph.edit().proto, [], plain_op(trials)
    for value in Index(proto).values if op else ():
        tensor = value.initializer
        if not isinstance(tensor, TensorProto) or not (fault := validation.tensor_fault(graph, tensor)):
            continue
        toy = toy_model(op or "")
        toy.graph.initializer.append(tensor)
        toy.graph.initializer[0].name = "w"
        if value.consumers:
            toy.graph.node.add(op_type="Identity", input=["w"], output=["read"])
            toy.graph.output.add(name="read", type=type_of(tensor))
        if trials.compile(shown_by := graph.derive(toy), small=True).ok:
            continue
        found.append(_with_evidence(Fault.of_row(fault, graph), trials, shown_by))
        if min(tensor.dims, default=0) >= 0 and bits(tensor.data_type) and tensor_bytes(tensor) <= _MAX_ZEROS:
            tensor.CopyFrom(zeros(tensor.name, tensor.dims, tensor.data_type))
    return graph.derive(proto) if found else graph, found


def refused_ends(trials: Trials, graph: Graph) -> list[Fault]:
    """Inputs and initializers that no node reads, and that the backend refuses all the same."""
    op = plain_op(trials)
    read = {value for node in graph.main.nodes for value in node.reads}
    found = []
    for value in graph.main.values.values():
        if op is None or value.producer or value in read:
            continue
        tensor = value.initializer
        toy = toy_model(op, ir_version=graph.proto.ir_version, opsets=graph.opsets)
        if not try_toy(trials, toy).ok:
            break
        if tensor is None and value.declared is not None:
            dtype = dtype_of(value.declared)  # one try then serves all the tensors of a type
            what, type_ = "input", helper.make_tensor_type_proto(dtype, [4]) if dtype else value.declared
            toy.graph.input.add(name="end", type=type_)
        elif isinstance(tensor, TensorProto) and bits(tensor.data_type):
            what, type_ = "initializer", type_of(stand_in := zeros("end", [4], tensor.data_type))
            toy.graph.initializer.append(stand_in)
            toy.graph.input.extend([ValueInfoProto(name="end", type=type_)] * value.is_input)
        else:
            continue
        toy.graph.output.extend([ValueInfoProto(name="end", type=type_)] * (value in graph.outputs))
        if not try_toy(trials, toy).ok:
            kind = type_text(type_, shape=False)
            message = f"The {kind} {what} {value.name} is refused, though no node reads it."
            found.append(
                model_fault(trials, "invalid" if kind == "float32" else "dtype", message, OnnxGraph.of(toy))
            )
    return found


def mend_versions(trials: Trials, graph: Graph) -> tuple[Graph, list[Fault]]:
    """`graph` relabelled with the newest IR version and opsets that the backend takes."""
    op = plain_op(trials)
    version = graph.proto.ir_version
    if op is None or try_toy(trials, toy_model(op, ir_version=version, opsets=graph.opsets)).ok:
        return graph, []

    def refuses(ir_version: int, opsets: dict[str, int]) -> Graph | None:
        # One op may lack a kernel at an opset; only the refusal of several speaks of the opset itself.
        other = "Identity" if op != "Identity" else "Neg"
        toys = [toy_model(each, ir_version=ir_version, opsets=opsets) for each in (op, other)]
        return None if any(try_toy(trials, toy).ok for toy in toys) else OnnxGraph.of(toys[0])

    proto, found = graph.edit().proto, []
    if toy := refuses(version, {}):
        proto.ir_version = _newest(lambda v: refuses(v, {}), onnx.IR_VERSION, 7) or 7
        age = "too new" if version > proto.ir_version else "refused"
        message = f"IR version {version} is {age}; the newest accepted is {proto.ir_version}."
        found.append(model_fault(trials, "ir-version", message, toy))
    for entry in proto.opset_import:
        domain = standard(entry.domain)

        def at(number: int, domain: str = domain) -> Graph | None:
            return refuses(proto.ir_version, {domain: number})

        start = min(entry.version - 1, onnx.defs.onnx_opset_version())
        if (toy := at(entry.version)) and (newest := _newest(at, start, _OLDEST_TRIED.get(domain, 1))):
            what = f"Opset {entry.version}" + (f" of {domain}" if domain else "")
            found.append(
                model_fault(trials, "opset", f"{what} is too new; the newest accepted is {newest}.", toy)
            )
            for imported in [i for function in proto.functions for i in function.opset_import]:
                if standard(imported.domain) == domain:
                    imported.version = min(imported.version, newest)
            entry.version = newest
    return graph.derive(proto), found


def _newest(refuses: Callable[[int], Graph | None], start: int, oldest: int) -> int | None:
    return next((number for number in range(start, oldest - 1, -1) if not refuses(number)), None)
