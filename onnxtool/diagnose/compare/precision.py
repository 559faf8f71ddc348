"""Names the nodes at which a backend's narrow format loses what the outputs need."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from onnxtool.diagnose.compare import messages, not_finite
from onnxtool.experiment.closeness import JUMP, Difference, worst
from onnxtool.experiment.excerpt import Excerpts, Known
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.trace import differences, trace_apart
from onnxtool.experiment.trials import Trials
from onnxtool.experiment.values import Values
from onnxtool.graph.cut import ancestors
from onnxtool.graph.index import Node, Value

_MAX_WEIGHED = 12  # each costs a run of the model
_MAX_RUINED = 100  # those that are off by half or more, as at an overflow

Effect = Callable[[Node, Known], Mapping[Value, Difference]]


def losses(
    excerpts: Excerpts,
    trials: Trials,
    known: Values,
    off: Mapping[Value, Difference],
    precision: str,
    effect: Effect,
) -> list[Fault]:
    """Why the outputs `off` are so. `effect` gives their gaps if one node alone has the given results."""
    gap, before = worst(off.values()), ancestors(off)
    nodes = [node for node in excerpts.nodes if node in before and node not in excerpts.random]
    own = trace_apart(excerpts, nodes, trials, known)
    gaps = differences(own, known, None)
    lossy = {node: worst(gaps[v] for v in node.writes if v in gaps) for node in nodes}
    lossy = {node: found for node, found in lossy.items() if not found.ok}
    # Where many nodes round, only those that are far off by themselves can stand out.
    weighed = [n for n, found in lossy.items() if len(lossy) <= _MAX_WEIGHED or found.error > gap.tolerance]
    faults = []
    ruined = min(sum(lossy[node].error >= 0.5 for node in weighed), _MAX_RUINED)
    worst_few = set(sorted(weighed, key=lambda node: -lossy[node].error)[: max(ruined, _MAX_WEIGHED)])
    for node in (node for node in weighed if node in worst_few):
        alone = worst(effect(node, own).values())
        if alone.error * JUMP >= min(gap.error, 1):
            results = [value for value in node.writes if value in own]
            overflows = any(not_finite.count(own[v]) > not_finite.count(known[v]) for v in results)
            faults.append(messages.narrow(node, precision, lossy[node], alone, gap, overflows=overflows))
    return faults or [messages.narrow_throughout(list(off), precision, len(lossy), gap)]
