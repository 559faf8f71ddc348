import pytest

import onnxtool as ot
from onnxtool.graph.sizes import with_shapes
from tests.support import CASES, parse


def shapes(model):
    return dict(zip(model.tensors.name, model.tensors["shape"], strict=True))


@pytest.mark.hub
def test_every_size_in_minilm_is_a_number_or_made_of_its_symbols(minilm):
    found = shapes(ot.load(minilm))
    assert [name for name, shape in found.items() if shape is None or None in shape] == []
    assert found["/encoder/layer.5/attention/self/Softmax_output_0"] == (
        "batch_size",
        12,
        "sequence_length",
        "sequence_length",
    )


def test_shapes_are_found_in_bodies_and_in_unsorted_graphs():
    assert shapes(ot.samples.load("control-flow"))["/refine/step/MatMul_output"] == (1, 8)
    assert None not in shapes(ot.load(CASES / "reader" / "unsorted_nodes.onnx")).values()


def test_a_conflict_leaves_the_other_shapes_known():
    model = ot.load(parse("g (float[n,3] x, float[4] z) => (y, w) { y = Add(x, z) t = Relu(x) w = Neg(t) }"))
    assert shapes(model)["t"] == ("n", 3)


def test_sizes_are_given_by_symbol_or_by_input():
    graph = ot.samples.load("transformer").graph
    for given in ({"batch": 2, "sequence": 5}, {"input_ids": (2, 5)}):
        assert ot.Model(with_shapes(graph, given)).outputs["shape"].item() == (2, 5, 32)
    for given, words in (
        ({"bach": 1}, "mean 'batch'"),
        ({"input_ids": (2,)}, "does not fit"),
        ({"batch": -1}, "whole numbers"),
    ):
        with pytest.raises(ot.InputError, match=words):
            with_shapes(graph, given)
