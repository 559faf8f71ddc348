"""Why a node is refused: found by varying one thing at a time, and else from the backend's words."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from onnxtool.core import worker
from onnxtool.core.problems import Cause
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check.conformity import contradiction, standard_fault
from onnxtool.diagnose.check.toys import expands_functions, passes_through
from onnxtool.diagnose.check.variations import KINDS, Variation, formal_name, variations
from onnxtool.experiment.failure import abnormal, short_reason, was_killed
from onnxtool.experiment.trials import SMALL_TIMEOUT, Trials
from onnxtool.graph import schemas
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import is_tensor, type_text

Reason = tuple[Cause, str]


def broken_rule(probe: Graph) -> Reason | None:
    outcome = worker.call(standard_fault, probe, timeout=SMALL_TIMEOUT, lane="shapes")
    return outcome.value if outcome.ok else None


def misdeclared(probe: Graph) -> bool:
    outcome = worker.call(contradiction, probe, timeout=SMALL_TIMEOUT, lane="shapes")
    return outcome.ok and outcome.value is not None


def varied(probe: Graph, kinds: Iterable[str]) -> Iterator[Variation]:
    for kind in kinds:
        made = worker.call(variations, probe, kind, timeout=SMALL_TIMEOUT, lane="shapes")
        yield from made.value if made.ok else ()


def explain(trials: Trials, probe: Graph, outcome: Outcome) -> Reason:
    """The cause of the failure of a one-node model, and a sentence on it."""
    node = probe.nodes[0]
    if outcome.status == "error":
        return _refusal(trials, probe, outcome)
    crashed = abnormal(outcome, node.op)
    if outcome.status != "crash" or was_killed(outcome) or not trials.backend.refuses_by_crashing:
        return crashed
    cause, message = _refusal(trials, probe, replace(outcome, status="error"))
    return crashed if cause == "unknown" else (cause, f"{message} {crashed[1]}")


def _refusal(trials: Trials, probe: Graph, outcome: Outcome) -> Reason:
    node = probe.nodes[0]
    if node.function and not expands_functions(trials):
        return "function", f"The call of the local function {node.op} is not expanded."
    stated = trials.backend.stated_cause(outcome)
    for variation in varied(probe, KINDS):
        if trials.compile(probe.derive(variation.model), small=True).ok:
            return variation.cause, variation.message
    if stated == "op":
        where = "" if schemas.versions(node.op, node.domain) else f" from the domain {node.domain}"
        return "op", f"{node.op}{where} is not implemented."
    for value in (*probe.inputs, *probe.outputs) if stated == "unknown" else ():
        if value.declared and not is_tensor(value.declared) and not passes_through(trials, value.declared):
            kind = type_text(value.declared, shape=False)
            return "dtype", f"{node.op} works on a {kind}, a type that the backend does not take."
    if stated == "unknown":
        stated = _mentioned(node, trials.backend.reason(outcome))
    plain = trials.backend.in_plain_words(outcome, node.op)
    return stated, plain or f"{node.op} is refused: {short_reason(trials.backend, outcome)}."


def _mentioned(node: Node, reason: str) -> Cause:
    """The cause, if the backend says that it lacks support for an attribute or optional input of the node."""
    if not re.search(r"(?i)unsupported|not (\w+ )?(supported|implemented)", reason):
        return "unknown"
    words, schema = set(re.findall(r"\w{3,}", reason.lower())), schemas.schema_of(node)
    if any(attribute.name.lower() in words for attribute in node.proto.attribute):
        return "attribute"
    given = [i for i, value in enumerate(node.inputs) if value and schema and i >= schema.min_input]
    return "optional" if any(formal_name(node, i).lower() in words for i in given) else "unknown"
