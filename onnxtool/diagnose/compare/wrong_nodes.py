"""Finds the nodes that are off even on the reference's inputs, and whose error reaches an output."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterator

from onnxtool.core import progress
from onnxtool.diagnose.compare import messages, noise
from onnxtool.diagnose.compare.evidence import Evidence
from onnxtool.experiment.closeness import JUMP, Difference, worst
from onnxtool.experiment.excerpt import Known
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.trace import differences, trace_apart
from onnxtool.experiment.values import Values
from onnxtool.graph.cut import ancestors
from onnxtool.graph.index import Node, Value

_ENOUGH_ALIKE = 4  # once so many nodes of an op were seen to spoil the outputs, the others are taken to

Finding = tuple[Fault, str]  # with the verdict that its node gets in `errors`


def wrong_nodes(seen: Evidence) -> Iterator[Finding]:
    """May outvote the reference at a node, which `seen.panel` then has pinned."""
    # A reference that is wrong about one node may go on to fail on the next, and give no outputs.
    stuck = [value for node in seen.expected.failures for value in seen.disputed(node)]
    before = ancestors([*stuck, *(value for value, gap in seen.ends.items() if _is_off(seen, value, gap))])
    suspects = [
        node
        for node in seen.excerpts.nodes
        if node in before and any(v in seen.gaps and not seen.gaps[v].ok for v in node.writes)
    ]
    known = seen.expected.values
    own = trace_apart(seen.excerpts, suspects, seen.trials, known)
    seen.own_gaps = seen.differences(own)
    reached: Counter[str] = Counter()
    for node in suspects:
        gaps = {value: seen.own_gaps[value] for value in node.writes if value in seen.own_gaps}
        off = [g for v, g in gaps.items() if not g.ok and not noise.is_tie(node, own[v], known[v], g)]
        if off and node not in seen.panel.pinned and seen.expected.runners[node] is not seen.backend:
            progress.report(f"Asking the other references about {node.label}")
            if stuck or _reaches(seen, node, own, worst(off), reached):
                yield from _judge(seen, node, worst(off), own)


def _is_off(seen: Evidence, value: Value, gap: Difference) -> bool:
    """By its own type: a wrong node counts even if the rounding elsewhere is as large."""
    return not gap.ok or gap.error > seen.gaps.get(value, gap).tolerance


def _reaches(seen: Evidence, node: Node, own: Known, gap: Difference, reached: Counter[str]) -> bool:
    """Whether a node's error shows at the ends. A Where may discard it, for one."""
    if reached[node.op] >= _ENOUGH_ALIKE and not gap.small:
        return True
    effect = seen.effect(node, own)
    if gap.small:
        return any(not seen.ends[v].ok and g.error > seen.ends[v].tolerance for v, g in effect.items())
    reaches = any(found.error * JUMP > found.tolerance for found in effect.values())
    reached[node.op] += reaches
    return reaches


def _judge(seen: Evidence, node: Node, gap: Difference, own: Values) -> Iterator[Finding]:
    reference = seen.expected.runners[node]
    if noise.is_reordered(node, own, seen.expected.values):
        seen.panel.pinned[node] = seen.backend
        seen.notes.append(messages.free_order(node))
        return
    if _is_touchy(seen, node, gap):
        if seen.beyond(seen.ends) and seen.precision:
            yield messages.too_narrow(node, seen.precision, gap), "precision"
        elif seen.beyond(seen.ends):
            yield messages.touchy(node, gap), "ill-conditioned"
        return
    opinions = seen.panel.ask(seen.excerpts, node, seen.expected, own, seen.tolerance, seen.parts)
    better = seen.panel.outvoting(opinions)
    if note := messages.disagreement(node, seen.backend, reference, opinions, outvoted=bool(better)):
        seen.notes.append(note)
    if better:
        seen.panel.pinned[node] = better
    else:
        judges = [reference, *opinions.with_reference]
        overflows = any(noise.overflows(own[v], seen.expected.values[v]) for v in seen.excerpts.results(node))
        output = next(value for value in node.writes if seen.own_gaps.get(value) is gap)
        fed_nan = bool(gap.mismatch) and noise.reads_nan(node, seen.expected.values)
        fault = messages.wrong(node, output, gap, judges, overflows=overflows, fed_nan=fed_nan)
        yield fault, "wrong"


def _is_touchy(seen: Evidence, node: Node, gap: Difference) -> bool:
    """Whether the reference itself moves this much when its inputs are rounded another way."""
    known = seen.expected.values
    if seen.precision:
        moved = noise.narrowed(seen.excerpts, node, known, seen.precision)
    else:
        moved = {} if gap.mismatch else noise.shaken(seen.excerpts, node, known)
    if not moved:
        return False
    results = seen.panel.run(seen.excerpts, node, ChainMap(moved, known), seen.expected.runners[node])
    if seen.precision:
        results = results and noise.rounded(results, seen.precision)
    swing = worst(differences(results or {}, known, 0.0, seen.parts).values())
    if swing.mismatch:
        return bool(seen.precision)  # its inputs or results do not fit the format
    return swing.error * JUMP >= gap.error and swing.error > gap.tolerance / JUMP
