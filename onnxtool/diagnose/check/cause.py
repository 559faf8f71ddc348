"""Why a node is refused: found by varying one thing at a time, and else from the backend's words."""

from collections.abc import Iterable, Iterator

from onnxtool.core import worker
from onnxtool.core.problems import Cause
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check.toys import expands_functions, passes_through
from onnxtool.diagnose.check.variations import KINDS, Variation, standard_fault, variations
from onnxtool.experiment.failure import abnormal, short_reason
from onnxtool.experiment.trials import SMALL_TIMEOUT, Trials
from onnxtool.graph import schemas
from onnxtool.graph.graph import Graph
from onnxtool.graph.types import is_tensor, type_text

Reason = tuple[Cause, str]


def broken_rule(probe: Graph) -> Reason | None:
    outcome = worker.call(standard_fault, probe, timeout=SMALL_TIMEOUT, lane="shapes")
    return outcome.value if outcome.ok else None


def varied(probe: Graph, kinds: Iterable[str]) -> Iterator[Variation]:
    for kind in kinds:
        made = worker.call(variations, probe, kind, timeout=SMALL_TIMEOUT, lane="shapes")
        yield from made.value if made.ok else ()


def explain(trials: Trials, probe: Graph, outcome: Outcome) -> Reason:
    """The cause of the failure of a one-node model, and a sentence on it."""
    node = probe.nodes[0]
    if outcome.status != "error":
        return abnormal(outcome, node.op)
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
    plain = trials.backend.in_plain_words(outcome, node.op)
    return stated, plain or f"{node.op} is refused: {short_reason(trials.backend, outcome)}."
