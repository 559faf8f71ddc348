"""Single nodes kept in float32. Only a processor with bfloat16 shows OpenVINO narrowing a model."""

import numpy as np
import onnx

import onnxtool as ot
from onnxtool.backends.base import Marked
from onnxtool.core.limits import Limits
from tests import direct
from tests.converted import normal, with_weights
from tests.flawed import Narrow

# The second product takes a large common part off again, which leaves only the digits that rounding lost.
MODEL = with_weights(
    "g (float[4,16] x) => (float[4,16] hidden) { a = MatMul(x, w) b = Add(a, offset) c = MatMul(b, centring)"
    "hidden = MatMul(c, w) }",
    w=normal(16, 16),
    offset=1000,
    centring=np.eye(16) - 1 / 16,
)
INPUTS = {"x": normal(4, 16)}


class Markable(Narrow):
    """It does not round the products whose doc string says so, unless it is `deaf`."""

    def __init__(self, deaf=False):
        super().__init__("bfloat16", exact=True)
        self.deaf = deaf

    def rounds(self, node):
        return super().rounds(node) and (self.deaf or node.doc_string != "wide")

    def with_wide_nodes(self, graph, nodes, limits):
        marked = graph.edit()
        for node in nodes:
            marked.proto.graph.node[node.id].doc_string = "wide"
        return Marked(marked, [node for node in nodes if self.deaf and node.op == "MatMul"])


def test_the_fewest_nodes_are_marked():
    result = ot.fix(MODEL, Markable(), inputs=INPUTS)
    assert result.ok and result.steps["rule"].tolist() == ["mark"] and not result.flags
    assert [node.name for node in result.model.graph.nodes if node.proto.doc_string] == ["c_node"]


def test_where_marks_are_ignored_the_setting_is_given():
    result = ot.fix(MODEL, Markable(deaf=True), inputs=INPUTS)
    assert not result.ok and result.flags == ("--wide",) and "3 nodes ignore it" in result.notes[-1]


def test_openvino_reads_the_marks_from_the_saved_ir(tmp_path):
    import openvino

    graph = ot.load(MODEL).graph
    marked = ot.backend("openvino").with_wide_nodes(graph, [graph.nodes[2]], Limits())
    model = openvino.Core().read_model(marked.graph.save(tmp_path / "marked.xml"))
    marks = {"precise_0", "DisablePrecisionConversion_0"}  # what older and newer versions make of it
    wide = [op for op in model.get_ordered_ops() if marks.intersection(op.get_rt_info())]
    assert [op.output(0).names for op in wide if op.get_type_name() != "Constant"] == [{"c"}]


def test_what_fix_says_of_openvino_holds_on_this_processor(tmp_path):
    import openvino

    result = ot.fix(MODEL, "openvino", inputs=INPUTS)
    saved = result.save(tmp_path / f"fixed{result.model.graph.suffix}")
    onnx.save(MODEL, tmp_path / "original.onnx")
    actual = openvino.compile_model(saved, "CPU")(INPUTS)[0]
    (expected,) = direct.onnxruntime(tmp_path / "original.onnx", INPUTS)()
    assert result.ok == (abs(actual - expected).max() <= 0.05 * abs(expected).max())
    assert result.ok or result.flags
