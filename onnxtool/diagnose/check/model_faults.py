"""Faults of a model as a whole, each set aside so that the nodes behind it can be judged."""

from collections.abc import Callable
from dataclasses import replace

import onnx
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from onnxtool.core.problems import Cause, Problem
from onnxtool.core.process import Outcome
from onnxtool.experiment.failure import own_words, short_reason
from onnxtool.experiment.trials import Trials, toy_model
from onnxtool.graph import mend, walk
from onnxtool.graph.analysis import validation
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Index, standard
from onnxtool.graph.io.weights import zeros
from onnxtool.graph.types import bits, dtype_of, tensor_bytes, type_of, type_text

_PLAIN_OPS = ("Relu", "Identity", "Neg")
_OLDEST_TRIED = {"": 7}
_MAX_ZEROS = 1 << 28  # bytes; a damaged shape can ask for any number


def whole_problem(cause: Cause, message: str, outcome: Outcome) -> Problem:
    return Problem(stage="compile", cause=cause, message=message, detail=own_words(outcome))


def plain_op(trials: Trials) -> str | None:
    """An op that the backend takes, to build toy models from."""
    return next((op for op in _PLAIN_OPS if trials.toy(toy_model(op)).ok), None)


def refuses_everything(trials: Trials, graph: Graph, outcome: Outcome) -> Problem | None:
    """A broken compiler, or a wrong flag, must not put the blame on every node."""
    toy = graph.derive(toy_model())
    if plain_op(trials) or trials.fingerprint(trials.toy(toy.proto), toy) != trials.fingerprint(
        outcome, graph
    ):
        return None
    reason = short_reason(trials.backend, outcome)
    cause: Cause = "unknown" if outcome.status in ("error", "ok") else outcome.status
    return whole_problem(
        cause, f"Even a two-node model fails like this, so no node is to blame: {reason}.", outcome
    )


def mend_structure(
    trials: Trials, graph: Graph, original: Graph, outcome: Outcome
) -> tuple[Graph, list[Problem]]:
    """`graph` made well-formed, and those of the `original`'s faults that the backend minds."""
    found = list(validation.structure_faults(original))
    minded = [replace(fault, detail=own_words(outcome)) for fault in found if _minds(trials, fault)]
    return (mend.untangled(mend.unique_names(graph)) if found else graph), minded


def _minds(trials: Trials, fault: Problem) -> bool:
    op = plain_op(trials)
    if op is None:
        return True
    toy = toy_model(op)
    if fault.cause == "order":
        toy.graph.node.reverse()
    elif fault.message.startswith("Several nodes"):
        toy.graph.node[1].name = toy.graph.node[0].name
    elif fault.message.startswith("Several initializers"):
        toy.graph.initializer.extend([helper.make_tensor("w", TensorProto.FLOAT, [], [1])] * 2)
    else:
        return True
    return not trials.toy(toy).ok


def mend_tensors(trials: Trials, graph: Graph) -> tuple[Graph, list[Problem]]:
    """`graph` with zeros for each initializer whose data does not fit it, so that no reader is blamed."""
    proto, found, op = walk.copy(graph.proto), [], plain_op(trials)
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
        if (outcome := trials.attempt(graph.derive(toy), small=True)).ok:
            continue
        found.append(replace(fault, detail=own_words(outcome)))
        if min(tensor.dims, default=0) >= 0 and bits(tensor.data_type) and tensor_bytes(tensor) <= _MAX_ZEROS:
            tensor.CopyFrom(zeros(tensor.name, tensor.dims, tensor.data_type))
    return graph.derive(proto) if found else graph, found


def refused_ends(trials: Trials, graph: Graph) -> list[Problem]:
    """Inputs and initializers that no node reads, and that the backend refuses all the same."""
    op = plain_op(trials)
    read = {value for node in graph.main.nodes for value in node.reads}
    found = []
    for value in graph.main.values.values():
        if op is None or value.producer or value in read:
            continue
        tensor = value.initializer
        toy = toy_model(op, ir_version=graph.proto.ir_version, opsets=graph.opsets)
        if not trials.toy(toy).ok:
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
        if not (outcome := trials.toy(toy)).ok:
            kind = type_text(type_, shape=False)
            message = f"The {kind} {what} {value.name} is refused, though no node reads it."
            found.append(whole_problem("invalid" if kind == "float32" else "dtype", message, outcome))
    return found


def mend_versions(trials: Trials, graph: Graph) -> tuple[Graph, list[Problem]]:
    """`graph` relabelled with the newest IR version and opsets that the backend takes."""
    op = plain_op(trials)
    version = graph.proto.ir_version
    if op is None or trials.toy(toy_model(op, ir_version=version, opsets=graph.opsets)).ok:
        return graph, []

    def attempt(ir_version: int, opsets: dict[str, int]) -> Outcome:
        # One op may lack a kernel at an opset; only the refusal of several speaks of the opset itself.
        outcome = trials.toy(toy_model(op, ir_version=ir_version, opsets=opsets))
        other = "Identity" if op != "Identity" else "Neg"
        return outcome if outcome.ok else trials.toy(toy_model(other, ir_version=ir_version, opsets=opsets))

    proto, found = walk.copy(graph.proto), []
    if not (outcome := attempt(version, {})).ok:
        proto.ir_version = _newest(lambda v: attempt(v, {}), onnx.IR_VERSION, 7) or 7
        age = "too new" if version > proto.ir_version else "refused"
        message = f"IR version {version} is {age}; the newest accepted is {proto.ir_version}."
        found.append(whole_problem("ir-version", message, outcome))
    for entry in proto.opset_import:
        domain = standard(entry.domain)

        def at(number: int, domain: str = domain) -> Outcome:
            return attempt(proto.ir_version, {domain: number})

        start = min(entry.version - 1, onnx.defs.onnx_opset_version())
        if not (outcome := at(entry.version)).ok and (
            newest := _newest(at, start, _OLDEST_TRIED.get(domain, 1))
        ):
            what = f"Opset {entry.version}" + (f" of {domain}" if domain else "")
            found.append(
                whole_problem("opset", f"{what} is too new; the newest accepted is {newest}.", outcome)
            )
            for imported in [i for function in proto.functions for i in function.opset_import]:
                if standard(imported.domain) == domain:
                    imported.version = min(imported.version, newest)
            entry.version = newest
    return graph.derive(proto), found


def _newest(attempt: Callable[[int], Outcome], start: int, oldest: int) -> int | None:
    return next((number for number in range(start, oldest - 1, -1) if attempt(number).ok), None)


def expands_functions(trials: Trials) -> bool:
    op = plain_op(trials) or "Relu"
    toy: ModelProto = toy_model(op, ir_version=8, opsets={"local": 1})
    body = [helper.make_node(op, ["a"], ["b"])]
    toy.functions.append(helper.make_function("local", "Step", ["a"], ["b"], body, toy.opset_import[:1]))
    toy.graph.node[0].op_type, toy.graph.node[0].domain = "Step", "local"
    return trials.toy(toy).ok
