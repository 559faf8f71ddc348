"""The tutorials' exercises. Each works out the truth from the backends, so none can go stale.

A function takes the learner's answer, and returns the lesson or raises `Wrong`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from onnx import defs, parser

from onnxtool import samples
from onnxtool.backends.compile import CompileResult, compile
from onnxtool.backends.tables.table import OpTable
from onnxtool.converters.convert import convert
from onnxtool.converters.result import ConvertResult
from onnxtool.diagnose.check.verb import check
from onnxtool.diagnose.compare.verb import compare
from onnxtool.experiment.closeness import difference
from onnxtool.experiment.reference import run_reference
from onnxtool.model import Model
from onnxtool.repair.result import FixResult
from onnxtool.zoo.result import SweepResult

Exercise = Callable[[Any], str]
EXERCISES: dict[str, Exercise] = {}


class Wrong(Exception):
    """Its message tells the learner how the answer misses."""


def exercise(function: Exercise) -> Exercise:
    EXERCISES[function.__name__.replace("_", "-")] = function
    return function


def _need(holds: object, otherwise: str) -> None:
    if not holds:
        raise Wrong(otherwise)


def _need_type(answer: Any, kind: Any, what: str) -> None:
    _need(isinstance(answer, kind), f"The answer is {what}; yours is of type {type(answer).__name__}.")


def _need_same_numbers(model: Model, sample: str) -> None:
    original = samples.load(sample)
    _need(model.inputs.name.equals(original.inputs.name), f"It does not have the inputs of the {sample}.")
    inputs = compare(original, "onnxruntime").inputs
    ours, theirs = (run_reference(each.graph, inputs).outputs for each in (model, original))
    _need(ours is not None and difference(ours, theirs).ok, f"It does not compute what the {sample} does.")


@exercise
def guilty_ops(answer: Any) -> str:
    _need_type(answer, list | set | tuple, "a list of op names")
    guilty = set(check(samples.load("fusion"), "onnxruntime").problems.op)
    _need(all(str(op) in guilty for op in answer), "One of those ops is innocent.")
    _need(guilty <= set(answer), "There is another. Look at the cause: the nodes fail only together.")
    return "Each compiles alone, so no list of supported ops could have told you."


@exercise
def works_on_both(answer: Any) -> str:
    _need_type(answer, Model, "a model, such as the `.model` of a fix")
    for result in check(answer, ["onnxruntime", "openvino"]).results.values():
        _need(result.ok, f"{result.headline}.")
    _need_same_numbers(answer, "denoiser")
    return "The result of one fix is a model like any other, so it can be fixed again."


@exercise
def largest_weight(answer: Any) -> str:
    _need_type(answer, str, "a weight's name")
    sizes = samples.load("transformer").weights.set_index("name")["elements"]
    _need(answer in sizes, "The transformer has no weight of that name.")
    _need(sizes[answer] == sizes.max(), f"That one has {sizes[answer]:,} elements, and another has more.")
    return "In many real language models too, the table of word vectors is the largest weight."


@exercise
def nested_nodes(answer: Any) -> str:
    _need_type(answer, Integral, "a whole number")
    nested = (samples.load("control-flow").nodes.graph != "").sum()
    _need(answer == nested, "Count the Loop's body and both branches of the If, but not those two nodes.")
    return "A tool that reads only the main graph misses them, and a backend does not."


@exercise
def newest_opset(answer: Any) -> str:
    def compiles(opset: int) -> bool:
        graph = "g (float[1,1,4,4] x) => (float[1,1,1,1] y) { y = GlobalLpPool(x) }"
        model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {graph}')
        return check(model, "onnxruntime").ok

    _need_type(answer, Integral, "an opset number")
    _need(7 <= answer <= defs.onnx_opset_version() and compiles(answer), "It does not compile at that opset.")
    _need(
        not any(map(compiles, range(answer + 1, defs.onnx_opset_version() + 1))), "A newer opset works too."
    )
    return "A new version of an op needs a new kernel, even where only its list of types grew."


@exercise
def smallest_table(answer: Any) -> str:
    _need_type(answer, OpTable, "an `ot.OpTable`")
    model = samples.load("classifier")
    refused = set(check(model, answer).problems.op)
    _need(not refused, f"Your table still refuses {', '.join(sorted(refused))}.")
    _need(answer.ops.op.nunique() == len(model.ops), "Your table lists ops that the classifier does not use.")
    return "That is all a chip would need to run this classifier."


@exercise
def fused_ops(answer: Any) -> str:
    _need_type(answer, list | set | tuple, "a list of op names")
    placement = compile(samples.load("classifier"), "onnxruntime").placement
    fused = set(placement.op[placement.fate == "fused"])
    _need(set(map(str, answer)) <= fused, "One of those ops is not fused.")
    _need(fused <= set(answer), "There is another: a kernel is fused from at least two nodes.")
    return "An activation costs almost nothing once it runs inside the kernel before it."


@exercise
def raised_opset(answer: Any) -> str:
    _need_type(answer, CompileResult, "the result of `ot.compile`")
    _need((answer.model.name, answer.backend) == ("transformer", "iree"), "Compile the transformer on IREE.")
    _need(answer.ok, "It is still refused. Read the end of its log.")
    return "The importer raised the opset, and Unsqueeze took the form that IREE knows."


@exercise
def first_wrong_tensor(answer: Any) -> str:
    _need_type(answer, str, "a tensor's name")
    errors = compare(samples.load("thumbnail"), "openvino").errors
    wrong = errors.tensor[errors.error > errors.tolerance].tolist()
    _need(answer in wrong, "That tensor is within its tolerance, or not in the model.")
    _need(answer == wrong[0], "That one is wrong, but only because it reads one that is.")
    return "Everything behind it is wrong too, and none of it is to blame."


@exercise
def small_reproducer(answer: Any) -> str:
    _need_type(answer, Model, "a model")
    result = check(answer, "onnxruntime")
    _need(set(result.problems.cause) == {"combination"}, "It does not fail in the way that `fusion` does.")
    _need(len(result.problems) == len(answer.nodes), "It has nodes that play no part in the fault.")
    return "That is a bug report which a maintainer can read in a minute."


@exercise
def softsign_rule(answer: Any) -> str:
    _need_type(answer, FixResult, "the result of `ot.fix`")
    _need(answer.ok, f"{answer.headline}.")
    before = answer.history[0].before.ops.op.tolist() if answer.history else []
    _need(
        "Softsign" in before and "Softsign" not in answer.model.ops.op.tolist(), "No Softsign was rewritten."
    )
    return "`fix` ran your rule against the original before it believed it."


@exercise
def square_handler(answer: Any) -> str:
    _need_type(answer, ConvertResult, "the result of `toy.export`")
    _need(answer.ok, f"{answer.headline}.")
    x = np.array([[-2, 0.5, 3, 1]], np.float32)
    outputs = run_reference(answer.model.graph, dict.fromkeys(answer.model.inputs.name, x)).outputs or {}
    _need(
        [np.array_equal(y, x * x) for y in outputs.values()] == [True], "The model does not square its input."
    )
    return "The exporter did the walking, naming and checking; you supplied only the meaning."


@exercise
def coarsest_scale(answer: Any) -> str:
    images, labels = samples.test_data(50)

    def accuracy(scale: int) -> float:
        program: Any = convert(samples.load("classifier"), to="ezpc", scale=scale, shapes={"batch": 50})
        return float((program.run(images)["scores"].argmax(1) == labels).mean())

    _need_type(answer, Integral, "a whole number")
    _need(1 <= answer <= 16, "Look between 1 and 16.")
    _need(accuracy(answer) >= 0.95, "At that scale it is right less often than that.")
    _need(all(accuracy(scale) < 0.95 for scale in range(1, answer)), "Fewer bits will do.")
    return "To pick a class, the scores need only keep their order."


@exercise
def comparisons_saved(answer: Any) -> str:
    _need_type(answer, Integral, "a whole number")
    program: Any = convert(samples.load("classifier"), to="ezpc", shapes={"batch": 1})
    counts = program.costs["comparisons"]
    _need(answer == counts.max() - counts.min(), "Take the comparisons with the swap from those without.")
    return "After a 2×2 pool, Relu sees a quarter of the elements."


@exercise
def npu_for_four(answer: Any) -> str:
    _need_type(answer, SweepResult, "the result of `ot.sweep`")
    rows = answer.models.query("status != 'unreadable'")
    _need(set(rows.evidence) == {"table"} and rows.backend.nunique() == 1, "Sweep with your op table alone.")
    _need(rows.ok.sum() >= 4, f"Your table runs {rows.ok.sum()} of the models.")
    _need(not rows.ok.all(), "That runs them all. The budget is for four: leave out the ops of the dearest.")
    return "The order of the missing ops decides how soon a compiler becomes useful."


@exercise
def most_used_op(answer: Any) -> str:
    _need_type(answer, str, "an op's name")
    users = Counter(op for name in samples.names() for op in samples.load(name).ops.op)
    _need(users[answer] == max(users.values()), f"{users[answer]} of the models use that; more use another.")
    return "Yet how often an op is used says little about how many models it blocks."
