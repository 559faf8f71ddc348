"""The tutorials' exercises. Each works out the truth from the backends, so none can go stale.

A function takes the learner's answer, and returns the lesson or raises `Wrong`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import defs, parser

from onnxtool import samples
from onnxtool.backends.catalog import resolve
from onnxtool.backends.compile import CompileResult, compile
from onnxtool.backends.tables.table import OpTable
from onnxtool.converters.convert import convert
from onnxtool.converters.result import ConvertResult
from onnxtool.course import answers
from onnxtool.course.answers import need, need_exactly, need_ok, of_type
from onnxtool.course.vendor import vendor_table
from onnxtool.diagnose.check.verb import check
from onnxtool.diagnose.compare.verb import compare
from onnxtool.experiment.closeness import difference
from onnxtool.experiment.reference import run_reference
from onnxtool.model import Model
from onnxtool.repair.fix import fix
from onnxtool.repair.result import FixResult
from onnxtool.repair.split import split
from onnxtool.zoo.result import SweepResult

Exercise = Callable[[Any], str]
EXERCISES: dict[str, Exercise] = {}


def exercise(function: Exercise) -> Exercise:
    EXERCISES[function.__name__.replace("_", "-")] = function
    return function


def _need_inputs_of(model: Model, sample: str) -> None:
    need(
        model.inputs[["name", "dtype"]].equals(samples.load(sample).inputs[["name", "dtype"]]),
        f'It does not have the inputs of the {sample}. Start from `ot.samples.load("{sample}")`.',
    )


def _need_same_numbers(model: Model, sample: str, inputs: dict[str, Any]) -> None:
    ours, theirs = (run_reference(each.graph, inputs).outputs for each in (model, samples.load(sample)))
    need(ours is not None and difference(ours, theirs).ok, f"It does not compute what the {sample} does.")


def _need_count(answer: int, truth: int, hint: str) -> None:
    need(answer == truth, f"{answer:,} is too {'many' if answer > truth else 'few'}. {hint}")


@exercise
def ops_of_a_line(answer: Any) -> str:
    nodes = samples.load("unet").nodes
    need_exactly(
        answers.names(answer, nodes.op, "op of the U-Net"),
        set(nodes.op[nodes.source.str.endswith(":89")]),
        extra="comes from another line. Look at the column `source`.",
        lacking="Take every row whose `source` ends in 89.",
    )
    return "So when a backend names a node that you never wrote, `source` leads you back to your own code."


@exercise
def new_op(answer: Any) -> str:
    original = samples.load("unet")
    ops = set(fix(original, "openvino", inputs=samples.inputs("unet")).model.ops.op)
    need_exactly(
        answers.names(answer, ops, "op of the repaired model"),
        ops - set(original.ops.op),
        extra="is in the original too.",
        lacking="Compare the two lists of ops again.",
    )
    return "It cuts the strips from the edges. Concat, which joins them on, was in the model already."


@exercise
def largest_weight(answer: Any) -> str:
    sizes = samples.load("transformer").weights.set_index("name")["elements"]
    size = sizes[answers.name(answer, sizes.index, "weight of the transformer")]
    need(size == sizes.max(), f"That one has {size:,} elements, and another has more.")
    return "In many real language models too, the table of word vectors is the largest weight."


@exercise
def nested_nodes(answer: Any) -> str:
    _need_count(
        answers.whole_number(answer),
        (samples.load("control-flow").nodes.graph != "").sum(),
        "Count the nodes in the Loop's body and in both branches of the If, but not the Loop and the If.",
    )
    return "A tool that reads only the main graph misses them, and a backend does not."


@exercise
def newest_opset(answer: Any) -> str:
    def at(opset: int) -> Any:
        graph = "g (float[1,1,4,4] x) => (float[1,1,1,1] y) { y = GlobalLpPool(x) }"
        return check(
            parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {graph}'), "onnxruntime"
        )

    opset, last = answers.whole_number(answer), defs.onnx_opset_version()
    need(7 <= opset <= last, f"Look between 7 and {last}, the newest opset that ONNX has.")
    need_ok(at(opset))
    need(not any(map(at, range(opset + 1, last + 1))), "It compiles there, but at a newer opset too.")
    return "A new version of an op needs a new kernel, even where only its list of types grew."


@exercise
def smallest_table(answer: Any) -> str:
    table, model = of_type(answer, OpTable, "an `ot.OpTable`"), samples.load("classifier")
    need_ok(check(model, table))
    unused = sorted(set(table.ops.op) - set(model.ops.op))
    need(not unused, f"The classifier does not use {', '.join(unused)}, so your table can be shorter.")
    return "That is all a chip would need to run this classifier."


@exercise
def guilty_ops(answer: Any) -> str:
    model = samples.load("fusion")
    need_exactly(
        answers.names(answer, model.ops.op, "op of that model"),
        set(check(model, "onnxruntime").problems.op),
        extra="is not at fault: the model fails in the same way without it.",
        lacking="Look at the cause: the nodes fail only together.",
    )
    return "Each compiles alone. ONNX Runtime fails when it merges them, which no list of ops could tell you."


@exercise
def fused_ops(answer: Any) -> str:
    placement = compile(samples.load("classifier"), "onnxruntime").placement
    need_exactly(
        answers.names(answer, placement.op, "op of the classifier"),
        set(placement.op[placement.fate == "fused"]),
        extra="is not fused. Look at the column `fate`.",
        lacking="A kernel is fused from at least two nodes.",
    )
    return "An activation costs almost nothing once it runs inside the kernel before it."


@exercise
def raised_opset(answer: Any) -> str:
    resolve("iree")  # without it, the learner is told how to get it
    result = of_type(answer, CompileResult, "the result of `ot.compile`")
    need((result.model.name, result.backend) == ("transformer", "iree"), "Compile the transformer on IREE.")
    need_ok(result)
    return "The importer raised the opset, and Unsqueeze took the form that IREE knows."


@exercise
def first_wrong_tensor(answer: Any) -> str:
    errors = compare(samples.load("thumbnail"), "openvino").errors
    tensor = answers.name(answer, errors.tensor, "tensor that the thumbnail model computes")
    wrong = errors.tensor[errors.error > errors.tolerance].tolist()
    need(tensor in wrong, "That tensor is within its tolerance. Look further down.")
    need(tensor == wrong[0], "That one is wrong, but only because it is computed from one that is.")
    return "Everything after it is wrong too, and none of that is to blame."


@exercise
def small_reproducer(answer: Any) -> str:
    model = answers.model(answer)
    problems = check(model, "onnxruntime").problems
    need(len(problems), "That model compiles, so the fault is no longer in it.")
    need(set(problems.cause) == {"combination"}, f"It fails in another way. {problems.message[0]}")
    need(len(problems) == len(model.nodes), f"The fault needs only {len(problems)} of its nodes.")
    return "That is a bug report which a maintainer can read in a minute."


@exercise
def works_on_both(answer: Any) -> str:
    model = answers.model(answer)
    _need_inputs_of(model, "denoiser")
    for backend in ("onnxruntime", "openvino"):
        need_ok(check(model, backend))
    _need_same_numbers(model, "denoiser", compare(samples.load("denoiser"), "onnxruntime").inputs)
    return "One file now serves both, so there is only one to test and to ship."


@exercise
def softsign_rule(answer: Any) -> str:
    result = of_type(answer, FixResult, "the result of `ot.fix`")
    need(result.ok, " ".join([f"{result.headline}.", *result.notes]))  # the notes say why a rule failed
    before = set(result.history[0].before.ops.op) if result.history else set()
    need("Softsign" in before - set(result.model.ops.op), "No Softsign was rewritten. Fix `softsign_model`.")
    return "`fix` ran your rule against the original before it believed it."


@exercise
def square_handler(answer: Any) -> str:
    result = of_type(answer, ConvertResult, "the result of `toy.export`")
    need_ok(result)
    model, x = answers.model(result), np.array([[-2, 0.5, 3, 1]], np.float32)
    outputs = list((run_reference(model.graph, dict.fromkeys(model.inputs.name, x)).outputs or {}).values())
    need(len(outputs) == 1, "Export `squared` alone, with `x` as its input.")
    need(
        outputs[0].shape == x.shape and np.allclose(outputs[0], x * x),
        f"For {x.tolist()} your model gives {outputs[0].round(3).tolist()}, which are not the squares.",
    )
    return "The exporter did the sorting, naming and checking; you supplied only the meaning."


@exercise
def coarsest_scale(answer: Any) -> str:
    images, labels = samples.test_data(50)

    def accuracy(scale: int) -> float:
        program: Any = convert(samples.load("classifier"), to="ezpc", scale=scale, shapes={"batch": 50})
        return float((program.run(images)["scores"].argmax(1) == labels).mean())

    scale = answers.whole_number(answer)
    need(1 <= scale <= 16, "Look between 1 and 16.")
    reached = accuracy(scale)
    need(reached >= 0.95, f"At scale {scale} it is right for only {reached:.0%} of the images.")
    need(all(accuracy(less) < 0.95 for less in range(1, scale)), "That is enough, but so is a smaller scale.")
    return "To pick a class, the scores need only keep their order."


@exercise
def comparisons_saved(answer: Any) -> str:
    saved = answers.whole_number(answer)
    program: Any = convert(samples.load("classifier"), to="ezpc", shapes={"batch": 1})
    counts = program.costs["comparisons"]
    _need_count(
        saved, counts.max() - counts.min(), "Subtract the comparisons with the swap from those without."
    )
    return "After a 2×2 pool, Relu sees a quarter of the elements."


@exercise
def most_used_op(answer: Any) -> str:
    users = Counter(op for name in samples.names() for op in samples.load(name).ops.op)
    op = answers.name(answer, users, "op of the zoo's models")
    need(
        users[op] == max(users.values()), f"{op} is in {users[op]} of the models, and another op is in more."
    )
    return "Yet how often an op is used says little about how many models it blocks."


@exercise
def npu_for_four(answer: Any) -> str:
    rows = of_type(answer, SweepResult, "the result of `ot.sweep`").models.query("status != 'unreadable'")
    need(set(rows.evidence) == {"table"} and rows.backend.nunique() == 1, "Sweep with your op table alone.")
    need(
        rows.ok.sum() >= 4,
        f"Your table runs {rows.ok.sum()} of the models. Its `priorities` say what to add.",
    )
    need(not rows.ok.all(), "That runs them all. Leave out the ops of the model that needs the most.")
    return "The order in which ops are added decides how soon a backend becomes useful."


@exercise
def unet_stages(answer: Any) -> str:
    _need_count(
        answers.whole_number(answer),
        len(split(samples.load("unet"), vendor_table(), shapes={"batch": 1}).stages),
        "Count the stages on the NPU and those on the CPU, and split with `table`.",
    )
    return "A few unsupported ops cost that much when they are spread all through a model."


@exercise
def classifier_on_npu(answer: Any) -> str:
    model = answers.model(answer)
    _need_inputs_of(model, "classifier")
    need_ok(check(model, vendor_table()))
    need(model.inputs["shape"][0][0] == 1, "It should take one image at a time.")
    _need_same_numbers(model, "classifier", {"image": samples.test_data(1)[0]})
    return "Flatten and Gemm were written with ops that the NPU has, so nothing falls back."


@exercise
def well_calibrated(answer: Any) -> str:
    model = answers.model(answer)
    _need_inputs_of(model, "classifier")
    need("QuantizeLinear" in set(model.ops.op), "That model is not quantized. Make one with `quantize`.")
    inputs = {"image": samples.test_data(200)[0]}
    need_ok(compare(model, "onnxruntime", original=samples.load("classifier"), inputs=inputs))
    return "Calibrate on inputs that are as varied as those that the model will meet."


@exercise
def largest_pixel(answer: Any) -> str:
    pixel, limit = answers.whole_number(answer), int(np.finfo(np.float16).max)
    need(pixel >= 0, "A pixel is not negative.")
    need(pixel**2 <= limit, f"Its square is {pixel**2:,}, and float16 ends at {limit:,}.")
    need((pixel + 1) ** 2 > limit, f"Its square is {pixel**2:,}, so there is room for a larger one.")
    return "So the squares of an 8-bit image only just fit, and a sum of two of them need not."
