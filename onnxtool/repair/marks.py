"""Keeps the fewest nodes in float32 on a backend that narrows a model by itself, where it can be told to."""

from __future__ import annotations

from functools import cache

from onnxtool.backends.base import Marked
from onnxtool.core import progress
from onnxtool.core.display import count
from onnxtool.diagnose.compare.messages import listed
from onnxtool.diagnose.compare.narrowed import Narrowed
from onnxtool.graph.index import Node
from onnxtool.model import Model
from onnxtool.precision.ranking import fewest
from onnxtool.repair.draft import Exam
from onnxtool.repair.judge import Assessment
from onnxtool.repair.result import FixResult
from onnxtool.repair.step import Step
from onnxtool.rewrite.moves import Move

_MOST = 128  # nodes. Each costs some compiles, and a model that needs more is better served by the setting.


def with_marks(exams: list[Exam], result: FixResult) -> FixResult | None:
    """A better result than `result`, if that fails only for its precision. Notes there what was tried."""
    exam = exams[0]
    if exams[1:] or not exam.faults or any(fault.cause != "precision" for fault in exam.faults):
        return None
    judge, graph, expected = exam.judge, exam.state.graph, exam.draft.expected

    def marked(nodes: frozenset[Node]) -> Marked | None:
        return judge.backend.with_wide_nodes(graph, nodes, judge.trials.limits)

    @cache
    def tested(nodes: frozenset[Node]) -> tuple[Assessment, list[Node]] | None:
        progress.report("Marking nodes to stay in float32")
        if not (made := marked(nodes)):
            return None
        return judge.assess(made.graph, expected, exam.state.floor, blame=False), made.ignored

    def passes(nodes: list[Node]) -> bool:
        seen = (tested(frozenset(nodes)) or [Assessment()])[0]
        return bool(seen.matched and not seen.too_narrow and not seen.faults)

    with progress.unlogged():
        if not (everything := tested(frozenset(graph.main.nodes))):
            return None
        kept = None
        if passes(graph.main.nodes):
            guilty = list(dict.fromkeys(node.outermost for fault in exam.faults for node in fault.nodes))
            suspects = guilty if passes(guilty) else list(dict.fromkeys([*guilty, *_ranked(exam)]))[:_MOST]
            kept = fewest(suspects, lambda choices: list(map(passes, choices)), 1, len(guilty))
        if not kept or not (made := marked(frozenset(kept))) or not (found := tested(frozenset(kept))):
            ignored = (
                f" The kernels of {count(len(everything[1]), 'node')} ignore it." if everything[1] else ""
            )
            result.notes.append(
                f"Marking single nodes to stay in float32 was tried, and is not enough.{ignored}"
            )
            return None
    labels = listed(node.label for node in kept)
    change = f"Write IR in which {count(len(kept), 'node')} must stay in float32: {labels}."
    ops, why = ", ".join(dict.fromkeys(node.op for node in kept)), exam.faults[0].message
    before, after = exam.draft.model, Model(made.graph.protect(graph.files))
    step = Step("mark", ops, (), change, why, "Only IR holds the marks.", before, after, Move("mark", change))
    kernels = f"all but those of {listed(node.label for node in made.ignored)}" if made.ignored else "they"
    remarks = [f"Their kernels were asked, and {kernels} run in float32. Save the model as .xml."]
    return FixResult(exam.setup, after, [*exam.draft.history, step], found[0], expected, [], remarks=remarks)


def _ranked(exam: Exam) -> list[Node]:
    graph, samples = exam.state.graph, (each.feeds for each in exam.draft.expected.each)
    narrowed = Narrowed(exam.setup.about(graph, *samples), exam.assessment.precision)
    return [graph.nodes[number] for number in narrowed.sensitivity()["node"]]
