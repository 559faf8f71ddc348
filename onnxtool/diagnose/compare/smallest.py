"""Finds the smallest model that shows a fault of a run in the same way as the whole."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

from onnxtool.experiment.excerpt import Excerpt, Excerpts
from onnxtool.experiment.failing_piece import FailingPiece, WrongNumbers, answered, failing, smallest
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.setup import Setup
from onnxtool.experiment.trace import Trace
from onnxtool.graph.cut import ancestors
from onnxtool.graph.index import Node

Test = Callable[[Excerpt], FailingPiece | None]


def smallest_run(
    fault: Fault,
    setup: Setup,
    excerpts: Excerpts,
    expected: Trace,
    others: Collection[Node],
    whole: str | None,
    tolerance: float | None,
    parts: bool,
) -> FailingPiece | None:
    """`others` are the nodes to stay clear of. `whole` is the whole model's failure, if it is this one."""
    trials, known = setup.trials, expected.values
    among = [node for node in excerpts.nodes if node not in others]
    outputs = None
    if fault.cause == "ill-conditioned" and fault.nodes:  # the noise comes from the nodes before it
        before = ancestors(fault.nodes[0].writes)
        among, outputs = [node for node in among if node in before], excerpts.results(fault.nodes[0])

    def differs(excerpt: Excerpt) -> FailingPiece | None:
        judge = expected.runners[fault.nodes[-1]] if fault.nodes else setup.references[0]
        test = WrongNumbers(trials, trials.on(judge), fault.error, tolerance, parts)
        right = {name: known[value] for name, value in excerpt.outputs.items() if value in known}
        return test.against(excerpt.graph, excerpt.feeds, right)

    def answers(excerpt: Excerpt) -> FailingPiece | None:
        reference = next(iter(expected.failures[fault.nodes[0]]))
        return answered(trials, trials.on(reference), excerpt.graph, excerpt.feeds)

    def fails(failure: str, excerpt: Excerpt) -> FailingPiece | None:
        return failing(trials, failure, excerpt.graph, excerpt.feeds)

    def show(test: Test, static: bool, nodes: list[Node]) -> FailingPiece | None:
        chosen = set(nodes)
        nodes = excerpts.ready((node for node in setup.graph.order if node in chosen), known)
        if not set(fault.nodes) <= set(nodes):
            return None
        return test(excerpts.closed(nodes, known, known, outputs=outputs, static=static))

    failures = dict.fromkeys(failure for failure in (whole, fault.fingerprint) if failure is not None)
    tests: list[Test] = [answers if fault.impossible else differs]
    if fault.outcome:
        tests = [partial(fails, failure) for failure in failures]
    for surroundings, test in [*(([], test) for test in tests), (among, tests[-1])]:
        for static in (True, False):
            if found := smallest(fault.nodes, surroundings, partial(show, test, static)):
                return found
    return None
