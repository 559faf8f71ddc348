"""The faults that `compare` finds, put into sentences."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from onnxtool.backends.base import Backend
from onnxtool.core.display import count
from onnxtool.core.problems import Cause
from onnxtool.core.process import Outcome
from onnxtool.diagnose.compare.noise import Amplifier
from onnxtool.diagnose.compare.reference_panel import Opinions
from onnxtool.experiment.closeness import Difference, percent
from onnxtool.experiment.failure import abnormal, own_words, short_reason
from onnxtool.experiment.fault import Fault
from onnxtool.graph.index import Node, Value

_LISTED = 6


def listed(words: Iterable[str]) -> str:
    *first, last = list(words)
    if len(first) >= _LISTED:
        first, last = first[: _LISTED - 1], f"{len(first) - _LISTED + 2:,} more"
    return f"{', '.join(first)} and {last}" if first else last


def _measured(gap: Difference) -> str:
    if gap.mismatch:
        return gap.mismatch
    return f"The largest difference is {gap.absolute:.3g}: {gap}, where {percent(gap.tolerance)} is allowed."


def _result(gap: Difference) -> str:
    return f"the result differs ({gap})" if gap.mismatch else f"the result is {gap}"


def _off(cause: Cause, message: str, nodes: Sequence[Node], gap: Difference) -> Fault:
    return Fault("numbers", cause, message, nodes, _measured(gap), error=gap.error)


def wrong(
    node: Node, output: Value, gap: Difference, judges: list[Backend], *, overflows: bool, fed_nan: bool
) -> Fault:
    result = _result(gap) + (f" in {output.name}" if node.writes[1:] else "")
    message = f"{node.op} {'overflows' if overflows else 'is wrong'}: on the reference's inputs, {result}."
    if fed_nan:
        message += " It is given NaN on both sides, so check that the model's inputs are valid."
    detail = f"{_measured(gap)}\nAccording to {listed(judge.name for judge in judges)}."
    return Fault(
        "numbers", "overflow" if overflows else "wrong-result", message, [node], detail, error=gap.error
    )


def wrong_together(group: list[Node], gap: Difference) -> Fault:
    if len(group) == 1:
        message = f"{group[0].op} is wrong as the model has it, though not with fixed sizes: {_result(gap)}."
        return _off("wrong-result", message, group, gap)
    ops = listed(node.op for node in group)
    message = f"{ops} are right one by one, but not when the backend may fuse them: {_result(gap)}."
    return _off("combination", message, group, gap)


def touchy(node: Node, gap: Difference) -> Fault:
    message = (
        f"{node.op} is ill-conditioned, not wrong: {_result(gap)}, but the reference moves about as much "
        "when the inputs are rounded another way."
    )
    return _off("ill-conditioned", message, [node], gap)


def amplifier(found: Amplifier) -> Fault:
    message = (
        f"{found.node.op} is not wrong, but amplifies rounding noise: its inputs are off by "
        f"{percent(found.before)}, and {_result(found.after)}."
    )
    detail = f"{_measured(found.after)}\nOn the reference's inputs, its result is within tolerance."
    if found.beside:
        detail += f"\nThe same noise also tips {listed(node.label for node in found.beside)}."
    return Fault("numbers", "ill-conditioned", message, [found.node], detail, error=found.after.error)


def drift(outputs: list[Value], gap: Difference) -> Fault:
    names = listed(value.name for value in outputs)
    message = f"No node was found wrong, but small errors add up along the way: at {names}, {_result(gap)}."
    return _off("ill-conditioned", message, [], gap)


def narrow(
    node: Node, precision: str, own: Difference, alone: Difference, gap: Difference, *, overflows: bool
) -> Fault:
    how = f"overflows {precision}" if overflows else f"loses too much in {precision}: {_result(own)}"
    message = f"{node.op} is right, but {how}. From that alone, at the outputs {_result(alone)}."
    return _off("precision", message, [node], gap)


def too_narrow(node: Node, precision: str, gap: Difference) -> Fault:
    message = f"{node.op} is right, but its numbers do not fit {precision}: {_result(gap)}."
    return _off("precision", message, [node], gap)


def narrow_throughout(outputs: list[Value], precision: str, rounding: int, gap: Difference) -> Fault:
    names = listed(value.name for value in outputs)
    where = f"of {count(rounding, 'node')} " if rounding else ""
    message = f"No node is wrong, but the rounding {where}to {precision} adds up: at {names}, {_result(gap)}."
    return _off("precision", message, [], gap)


def not_finite(node: Node, output: Value, dtype: str | None, *, shared: bool, made_up: bool) -> Fault:
    """`dtype` is the type that the node overflows; None if it gives NaN, or has a pole."""
    side = "the backend and the reference alike" if shared else "the reference, though not on the backend"
    does = f"overflows {dtype}" if dtype else "gives NaN or infinity"
    message = f"{node.op} is the first that {does}, so {output.name} holds NaN or infinity on {side}."
    if made_up:
        message += " The inputs were made up: pass real ones as `inputs`."
    return Fault("numbers", "overflow", message, [node], error=math.inf)


def fails_metric(gap: Difference) -> Fault:
    return _off(
        "wrong-result", f"The outputs fail your `metric`, but no node is wrong: {_result(gap)}.", [], gap
    )


def untraced(gap: Difference) -> Fault:
    message = f"For the untouched model {_result(gap)}, but no piece of it shows that."
    return _off("wrong-result", message, [], gap)


def failure(group: Sequence[Node], backend: Backend, outcome: Outcome) -> Fault:
    ops, reason = listed(node.op for node in group), short_reason(backend, outcome)
    cause: Cause
    if outcome.status != "error":
        cause, message = abnormal(outcome, f"{ops} together" if group[1:] else ops)
    elif group[1:]:
        cause, message = "combination", f"{ops} run one by one, but not together: {reason}."
    else:
        words = reason.lower().replace("_", "")
        named = (a.name.replace("_", "").removesuffix("s") for a in group[0].proto.attribute)
        cause = backend.stated_cause(outcome)
        if cause == "unknown" and any(len(name) > 3 and name in words for name in named):
            cause = "attribute"
        message = f"{ops} compiles, but fails when it runs: {reason}."
    return Fault("run", cause, message, group, own_words(outcome), outcome=outcome)


def failure_of_the_whole(backend: Backend, outcome: Outcome) -> Fault:
    if outcome.status == "error":
        message = f"The model fails when it runs, but no piece of it does: {short_reason(backend, outcome)}."
        cause = backend.stated_cause(outcome)
    else:
        cause, message = abnormal(outcome, "the model as a whole")
    return Fault("run", cause, message, [], own_words(outcome), outcome=outcome)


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
