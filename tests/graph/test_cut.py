import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import onnxtool as ot
from onnxtool.graph.cut import cut

FLOW = ot.samples.load("control-flow").graph


@given(st.sets(st.sampled_from(FLOW.nodes)))
def test_any_set_of_nodes_makes_a_valid_model(nodes):
    piece = cut(FLOW, nodes)
    onnx.checker.check_model(ot.Model(piece.graph).to_onnx(), full_check=True)
    assert set(piece.origins.values()) == nodes


def test_two_halves_compute_what_the_whole_does():
    model = ot.samples.load("classifier")
    middle = model.nodes.outputs[2][0]
    first, second = model.cut(outputs=middle), model.cut(inputs=[middle])
    assert (len(first.nodes), second.inputs["shape"].item()) == (3, ("batch", 6, 6, 6))

    def run(part, data):
        return ReferenceEvaluator(part.to_onnx()).run(None, {part.inputs.name.item(): data})[0]

    images = ot.samples.test_data(2)[0]
    np.testing.assert_array_equal(run(second, run(first, images)), run(model, images))


@pytest.mark.parametrize(
    ("how", "words"), [({}, "either"), ({"nodes": [99]}, "no node 99"), ({"outputs": ["score"]}, "'scores'")]
)
def test_a_wrong_cut_is_refused(how, words):
    with pytest.raises(ot.InputError, match=words):
        ot.samples.load("classifier").cut(**how)
