"""`fix`: an equivalent model that works on a backend, with the tests that show it."""

from __future__ import annotations

from typing import Any

from onnxtool.core import progress
from onnxtool.core.registry import Registry
from onnxtool.core.worker import TIMEOUT
from onnxtool.experiment.scores import Metric
from onnxtool.experiment.setup import Setup
from onnxtool.graph.sizes import Shapes
from onnxtool.precision.halves import half_types
from onnxtool.precision.samples import Ends, first_samples
from onnxtool.repair.accuracy import regain_accuracy
from onnxtool.repair.draft import Exam
from onnxtool.repair.marks import with_marks
from onnxtool.repair.result import FixResult
from onnxtool.repair.session import Repair

_TRIED = 4  # samples on which a converted model is first tested by itself


def fix(
    model: Any,
    backend: Any,
    *,
    original: Any = None,
    inputs: Any = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    reference: Any = None,
    tolerance: float | None = None,
    metric: Metric | None = None,
    rules: Registry | None = None,
    timeout: float | None = TIMEOUT,
    memory: int | str | None = None,
) -> FixResult:
    """Rewrite only what must change, until `backend` compiles `model` and gives the original's numbers.

    A list of backends gives one model for them all. `inputs`, `seed`, `reference` and `tolerance` are those
    of `compare`. `shapes` fixes sizes in the model, by symbol or by input; without it, a backend that needs
    fixed sizes gets those of the inputs. `rules` stands in for `onnxtool.rules`.

    With an `original`, `model` is a converted form of it, and the fewest nodes go back to the original's.
    """
    options: dict[str, Any] = {"shapes": shapes, "seed": seed, "reference": reference}
    options |= {"timeout": timeout, "memory": memory}
    test: dict[str, Any] = {"inputs": inputs, "tolerance": tolerance, "metric": metric}
    with progress.shown():
        if original is None:
            repair = Repair(model, backend, rules=rules, **options, **test)
            result = repair.finish()
            return with_marks(repair.exams, result) or result
        backends = backend if isinstance(backend, list | tuple) and backend else [backend]
        setup = Setup(model, backends[0], **options, **test)
        before = setup.of_original(original, shapes)
        ends = Ends(setup.graph, before.graph)
        samples = None if inputs is None else list(map(ends.feeds, first_samples(before, _TRIED)))
        repair = Repair(setup.model, backend, inputs=samples, rules=rules, **options)
        judges = [exam.judge for exam in repair.exams]
        if any(map(_needs_rewrites, repair.exams)) and (result := repair.finish()).proof["compiled"] is False:
            return result
        if (graph := repair.model.graph) is not setup.graph:
            before = setup.about(graph).of_original(before.model, shapes)
            before.metric = metric
        return regain_accuracy(setup, before, [judge.backend for judge in judges], repair.history)


def _needs_rewrites(exam: Exam) -> bool:
    """Whether the backend fails on the converted model itself, and not just for its narrow floats."""
    judge, graph = exam.judge, exam.state.graph
    if judge.fails(graph, None):
        return True
    seen = judge.glance(graph, exam.draft.expected, 0.0)
    return seen.ran is False or (seen.matched is False and not (seen.precision or half_types(graph)))
