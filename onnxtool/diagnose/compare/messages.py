"""The sentences in which `compare` reports what it found."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from onnxtool.backends.base import Backend
from onnxtool.core.problems import Cause, Problem
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check.cause import abnormal, stated_cause
from onnxtool.diagnose.compare.noise import Amplifier
from onnxtool.diagnose.compare.reference_panel import Opinions
from onnxtool.experiment.closeness import Difference, percent
from onnxtool.experiment.failure import own_words, short_reason
from onnxtool.graph.index import Node, Value

_LISTED = 6
_PREAMBLE = re.compile(r"Non-zero status code returned while running \S+ node\. Name:'.*?' Status Message: ")


def listed(words: Iterable[str]) -> str:
    *first, last = list(words)
    if len(first) >= _LISTED:
        first, last = first[: _LISTED - 1], f"{len(first) - _LISTED + 2:,} more"
    return f"{', '.join(first)} and {last}" if first else last


def _reason(backend: Backend, outcome: Outcome) -> str:
    """The row already names the node, and ONNX Runtime's way of doing so leaves no room for the reason."""
    return short_reason(backend, replace(outcome, message=_PREAMBLE.sub("", outcome.message)))


def _measured(gap: Difference) -> str:
    if gap.mismatch:
        return gap.mismatch
    return f"The largest difference is {gap.absolute:.3g}: {gap}, where {percent(gap.tolerance)} is allowed."


def _result(gap: Difference) -> str:
    return f"the result differs ({gap})" if gap.mismatch else f"the result is {gap}"


def wrong(
    node: Node, output: Value, gap: Difference, judges: list[Backend], *, overflows: bool, fed_nan: bool
) -> Problem:
    result = _result(gap) + f" in {output.name}" * (len(node.writes) > 1)
    message = f"{node.op} {'overflows' if overflows else 'is wrong'}: on the reference's inputs, {result}."
    if fed_nan:
        message += " It is given NaN on both sides, so check that the model's inputs are valid."
    detail = f"{_measured(gap)}\nAccording to {listed(judge.name for judge in judges)}."
    return node.problem("numbers", "overflow" if overflows else "wrong-result", message, detail)


def wrong_together(group: list[Node], gap: Difference) -> list[Problem]:
    if len(group) == 1:
        message = f"{group[0].op} is wrong as the model has it, though not with fixed sizes: {_result(gap)}."
        return [group[0].problem("numbers", "wrong-result", message, _measured(gap))]
    ops = listed(node.op for node in group)
    message = f"{ops} are right one by one, but not when the backend may fuse them: {_result(gap)}."
    return [node.problem("numbers", "combination", message, _measured(gap)) for node in group]


def touchy(node: Node, gap: Difference) -> Problem:
    message = (
        f"{node.op} is ill-conditioned, not wrong: {_result(gap)}, but the reference moves about as much "
        "when the inputs are rounded another way."
    )
    return node.problem("numbers", "ill-conditioned", message, _measured(gap))


def amplifier(found: Amplifier) -> Problem:
    message = (
        f"{found.node.op} is not wrong, but amplifies rounding noise: its inputs are off by "
        f"{percent(found.before)}, and {_result(found.after)}."
    )
    detail = f"{_measured(found.after)}\nOn the reference's inputs, its result is within tolerance."
    if found.beside:
        detail += f"\nThe same noise also tips {listed(node.label for node in found.beside)}."
    return found.node.problem("numbers", "ill-conditioned", message, detail)


def drift(outputs: list[Value], gap: Difference) -> Problem:
    names = listed(value.name for value in outputs)
    message = f"No node was found wrong, but small errors add up along the way: at {names}, {_result(gap)}."
    return Problem(stage="numbers", cause="ill-conditioned", message=message, detail=_measured(gap))


def untraced(gap: Difference) -> Problem:
    message = f"For the untouched model {_result(gap)}, but no piece of it shows that."
    return Problem(stage="numbers", cause="wrong-result", message=message, detail=_measured(gap))


def failure(group: Sequence[Node], backend: Backend, outcome: Outcome) -> list[Problem]:
    ops, reason = listed(node.op for node in group), _reason(backend, outcome)
    cause: Cause
    if outcome.status != "error":
        cause, message = abnormal(outcome, f"{ops} together" if group[1:] else ops)
    elif group[1:]:
        cause, message = "combination", f"{ops} run one by one, but not together: {reason}."
    else:
        words = reason.lower().replace("_", "")
        named = (a.name.replace("_", "").removesuffix("s") for a in group[0].proto.attribute)
        cause = stated_cause(backend, outcome)
        if cause == "unknown" and any(len(name) > 3 and name in words for name in named):
            cause = "attribute"
        message = f"{ops} compiles, but fails when it runs: {reason}."
    return [node.problem("run", cause, message, own_words(outcome)) for node in group]


def failure_of_the_whole(backend: Backend, outcome: Outcome) -> Problem:
    if outcome.status == "error":
        message = f"The model fails when it runs, but no piece of it does: {_reason(backend, outcome)}."
        cause = stated_cause(backend, outcome)
    else:
        cause, message = abnormal(outcome, "the model as a whole")
    return Problem(stage="run", cause=cause, message=message, detail=own_words(outcome))


def impossible(node: Node, reference: Backend, objection: Outcome, failure: Outcome | None) -> Problem:
    fate = "fails on the references too" if failure else "fails on the references, though the backend answers"
    message = f"{node.op} {fate}, so the model or its inputs are at fault: {_reason(reference, objection)}."
    return node.problem("run", "shape", message, own_words(failure or objection))


def free_order(node: Node) -> str:
    return f"{node.op} {node.label} may give its elements in any order, so both sides use the backend's."


def disagreement(
    node: Node, backend: Backend, reference: Backend, opinions: Opinions, *, outvoted: bool
) -> str:
    """A note on references that differ from each other; empty if they do not."""
    sides = [
        f"{listed(runner.name for runner in runners)} side{'s' * (len(runners) == 1)} with {side}"
        for runners, side in ((opinions.with_backend, backend.name), (opinions.with_neither, "neither"))
        if runners
    ]
    if not sides:
        return ""
    ending = f" So {reference.name} is outvoted, and the node is not blamed." if outvoted else ""
    return (
        f"The references disagree on {node.op} {node.label}. Where {reference.name} and {backend.name} "
        f"differ, {', and '.join(sides)}.{ending}"
    )
