import os

import numpy as np
import openvino as ov
import pytest
from openvino import opset13 as ops

import onnxtool as ot
from onnxtool.backends.openvino.backend import OpenVino
from onnxtool.backends.openvino.driver import core
from tests import ir
from tests.support import parse


def verdict(model, backend="openvino", **options):
    result = ot.check(model, backend, **options)
    assert result.ok == (not result.findings)
    assert all(problem.detail and problem.message.endswith(".") for problem in result.findings)
    return {problem.name: problem.cause for problem in result.findings}


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([], {}),
        ([('"ReLU"', '"Mystery"')], {"relu": "op"}),
        ([('"ReLU" version="opset1"', '"ReLU" version="opset99"')], {"relu": "opset"}),
        ([('auto_pad="explicit"', 'auto_pad="sideways"')], {"conv": "attribute"}),
        ([('shape="?,3,8,8"', 'shape="?,5,8,8"')], {"conv": "shape"}),
        ([('<edge from-layer="0"', '<edge from-layer="77"')], {"conv": "invalid"}),
        ([('shape="?,3,8,8"', 'shape="..."')], {None: "shape"}),
        (
            [('"Convolution"', '"Mystery"'), ('"ReduceMean"', '"Mystery"'), ('axis="1"', 'axis="7"')],
            {"conv": "op", "mean": "op", "softmax": "shape"},
        ),
    ],
)
def test_edited_files(tmp_path, edits, expected):
    assert verdict(ir.saved(ir.convnet(), tmp_path, *edits)) == expected


def test_faults_of_reading_and_of_compiling_are_all_named(tmp_path):
    x, text, axes = (
        ir.parameter([2, 3]),
        ir.parameter([2], ov.Type.string, "t"),
        ir.parameter([1], np.int64, "a"),
    )
    unranked = ops.unsqueeze(ops.tanh(ops.relu(x, name="odd")), axes)
    unranked.set_friendly_name("unranked")
    equal = [ops.logical_not(ops.equal(text, text, name=f"equal{i}")) for i in range(3)]
    model = ov.Model([ops.exp(ops.sigmoid(unranked)), *equal], [x, text, axes])
    expected = {"odd": "op", "unranked": "shape"} | {f"equal{i}": "dtype" for i in range(3)}
    assert verdict(ir.saved(model, tmp_path, ('"ReLU"', '"Mystery"'))) == expected


def test_a_reader_is_not_blamed_for_losing_its_constant(tmp_path):
    x = ir.parameter([2, 3])
    axes = ops.abs(ops.negative(np.array([1]), name="odd"))
    model = ov.Model([ops.relu(ops.unsqueeze(x, axes))], [x])
    assert verdict(ir.saved(model, tmp_path, ('"Negative"', '"Mystery"'))) == {"odd": "op"}


def test_a_layer_that_nothing_needs_is_not_blamed(tmp_path):
    dead = '<layer id="90" name="dead" type="Mystery" version="opset1"/></layers>'
    path = ir.saved(ir.convnet(), tmp_path, ("</layers>", dead), ('"ReLU"', '"Mystery"'))
    assert verdict(path) == {"relu": "op"}


def test_the_layer_in_a_body_is_blamed_not_its_owner(tmp_path):
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        y = If (c) <then_branch = a () => (float[2] t) { r = Relu(x) t = Exp(r) },
                    else_branch = b () => (float[2] e) { e = Neg(x) }>
    }""")
    assert verdict(ir.saved(ir.from_onnx(model), tmp_path, ('"ReLU"', '"Mystery"'))) == {"r": "op"}
    both = ir.saved(ir.from_onnx(model), tmp_path, ('"ReLU"', '"Mystery"'), ('"If"', '"Mystery"'))
    assert verdict(both) == {"y": "op", "r": "op"}


def test_a_model_with_state(tmp_path):
    x, info = ir.parameter([2]), ov.op.util.VariableInfo()
    info.data_shape, info.data_type, info.variable_id = ov.PartialShape([2]), ov.Type.f32, "sum"
    variable = ov.op.util.Variable(info)
    total = ops.add(ops.read_value(ops.constant(np.zeros(2, np.float32)), variable), x)
    model = ov.Model([ops.result(total)], [ops.assign(ops.relu(total, name="odd"), variable)], [x])
    assert verdict(ir.saved(model, tmp_path, ('"ReLU"', '"Mystery"'))) == {"odd": "op"}


def test_shapes_reach_the_backend(tmp_path):
    path = ir.saved(ir.convnet("[?,?,8,8]"), tmp_path)
    assert verdict(path, shapes={"x": (1, 3, 8, 8)}) == {}
    assert verdict(path, shapes={"x": (1, 5, 8, 8)}) == {"conv": "shape"}


class Device(OpenVino):
    """OpenVINO, as if on a device that has a fault which the CPU lacks."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def load(self, path):
        for op in core().read_model(path).get_ops():
            sources = [port.get_node().get_type_name() for port in op.input_values()]
            if self.fault == "crash" and op.get_type_name() == "ReduceMean":
                os.abort()
            if self.fault == "fusion" and (op.get_type_name(), sources) == ("Relu", ["Convolution"]):
                raise RuntimeError("Cannot fuse")
            if (
                self.fault == "sizes"
                and op.get_type_name() == "Softmax"
                and op.get_output_partial_shape(0).is_dynamic
            ):
                raise RuntimeError("No kernel")
        return super().load(path)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("crash", {"mean": "crash"}),
        ("fusion", {"conv": "combination", "relu": "combination"}),
        ("sizes", {"softmax": "shape"}),
    ],
)
def test_faults_of_a_device(fault, expected):
    assert verdict(ir.convnet(), Device(fault)) == expected
