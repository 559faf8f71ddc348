from dataclasses import dataclass

import numpy as np
import pytest

from onnxtool.converters import Exporter, Step
from onnxtool.experiment.reference import run_reference
from tests.converters.hetu.standins import run


@dataclass
class Toy:
    kind: str
    args: tuple = ()
    shape: tuple | None = None
    data: object = None


@pytest.fixture
def toy():
    class ToyExporter(Exporter):
        name = "toy"

        def describe(self, node):
            return Step(node.kind, node.args, shape=node.shape, weight=node.data)

    exporter = ToyExporter()
    exporter.handlers.register("dot")(lambda b, node, x, w: b.op("MatMul", x, w))
    return exporter


X = Toy("x", shape=(2, 3))
W = Toy("w", data=np.eye(3, 4, dtype=np.float32))


def test_shapes_are_inferred_where_the_framework_has_none(toy):
    result = toy.export([X], [Toy("dot", (X, W))], batch="n")
    assert result.model.outputs["shape"][0] == ("n", 4)
    np.testing.assert_array_equal(run(result.files[0], {"x": np.ones((1, 3), "f")})[0], [[1, 1, 1, 0]])


def test_the_highest_handler_not_above_the_opset_is_chosen(toy):
    toy.handlers.register("act", since=9)(lambda b, node, x: b.op("Relu", x))
    toy.handlers.register("act", since=14)(lambda b, node, x: b.op("HardSwish", x))
    y = Toy("act", (X,))
    ops = {opset: toy.export([X], [y], opset=opset).model.nodes.op[0] for opset in (9, 13, 14, 20)}
    assert ops == {9: "Relu", 13: "Relu", 14: "HardSwish", 20: "HardSwish"}
    assert toy.export([X], [y], opset=8).problems.cause.tolist() == ["opset"]


def test_a_handler_may_use_the_spelling_of_rules(toy):
    toy.handlers.register("smooth")(lambda b, node, x: b.Gelu(x * 2) + b.op("Neg", x))
    result = toy.export([X], [Toy("smooth", (X,), (2, 3))], opset=13, batch="N")
    assert "Erf" in set(result.model.nodes.op) and result.model.outputs["shape"][0] == ("N", 3)
    x = np.float32([[0, 1, -1]] * 5)
    outputs = run_reference(result.model.graph, {result.model.inputs.name[0]: x}).outputs
    np.testing.assert_allclose(*outputs.values(), [[0, 0.9545, 0.9545]] * 5, atol=1e-4)


@pytest.mark.parametrize(
    ("handler", "cause", "words"),
    [
        (lambda b, node, x: None, "handler", "must return a tensor"),
        (lambda b, node, x: b.op("Rellu", x), "handler", "Did you mean 'Relu'"),
        (lambda b, node, x: b.op("Relu", x, slope=1), "handler", "slope"),
        (lambda b, node, x: b.op("Add", x, b.constant(1)), "handler", "type"),
        (lambda b, node, x: b.op("Transpose", x), "handler", "3×2 where the framework has 2×3"),
        (lambda b, node, x: b.op("Gelu", x), "opset", "opset 20"),
    ],
)
def test_a_handlers_mistake_is_laid_at_each_of_its_nodes(toy, handler, cause, words):
    toy.handlers.register("odd")(handler)
    result = toy.export([X], [Toy("odd", (Toy("odd", (X,), (2, 3)),), (2, 3))])
    assert result.problems[["name", "cause"]].values.tolist() == [["odd_1", cause], ["odd", cause]]
    assert words in result.problems.message[0]
    assert not result.files
