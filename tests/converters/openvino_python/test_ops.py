"""Ops that ONNX import never makes, but other IR files hold."""

import numpy as np
import openvino as ov
import pytest
from openvino import Type, op, opset1, opset3, opset8, opset14, opset16
from openvino.utils.node_factory import NodeFactory

from tests.converters.openvino_python import proof


def f(*shape, dtype=np.float32):
    return opset1.parameter(list(shape), dtype)


def i(value):
    return opset1.constant(value, np.int64)


PRIORS = {"offset": 0.5, "min_size": [16.0], "aspect_ratio": [2.0], "variance": [0.1, 0.1, 0.2, 0.2]}
DETECTIONS = {"keep_top_k": [64], "nms_threshold": 0.45, "normalized": True}
PROPOSALS = {"base_size": 1, "pre_nms_topn": 20, "post_nms_topn": 64, "nms_thresh": 0.3, "feat_stride": 16}
PROPOSALS |= {"min_size": 32, "ratio": [0.5], "scale": [2.0]}
MAKERS = {
    "prior_box": lambda: opset8.prior_box(i([4, 4]), i([64, 64]), PRIORS),
    "detection_output": lambda: opset8.detection_output(f(1, 16), f(1, 8), f(1, 2, 16), DETECTIONS),
    "proposal": lambda: NodeFactory("opset4").create(
        "Proposal", [f(1, 2, 4, 4), f(1, 4, 4, 4), f(3)], PROPOSALS
    ),
    "region_yolo": lambda: opset1.region_yolo(f(1, 18, 4, 4), 4, 1, 3, False, [0, 1, 2], 1, 3, [1.5, 2.0]),
    "interpolate": lambda: opset1.interpolate(f(1, 1, 4, 4), i([8, 8]), {"axes": [2, 3], "mode": "linear"}),
    "strided_slice": lambda: opset1.strided_slice(f(4, 4), i([0]), i([2]), i([1]), [1], [0], [], [0]),
    "fake_quantize": lambda: opset1.fake_quantize(f(4), f(), f(), f(), f(), 256),
    "broadcast": lambda: opset1.broadcast(f(1), i([4])),
    "clamp": lambda: opset1.clamp(f(4), -np.inf, 0.1),
    "roi_pooling": lambda: opset3.roi_pooling(f(1, 1, 8, 8), f(1, 5), output_roi=[2, 2], spatial_scale=0.1),
    "lstm_sequence": lambda: opset8.lstm_sequence(
        f(1, 5, 3), f(1, 2, 4), f(1, 2, 4), i([5]), f(2, 16, 3), f(2, 16, 4), f(2, 16), 4, "bidirectional"
    ),
    "attention": lambda: opset16.scaled_dot_product_attention(
        f(1, 2, 4), f(1, 2, 4), f(1, 2, 4), causal=True
    ),
    "random": lambda: opset16.random_uniform(i([2]), f(), f(), "f32", 2**40 + 1, 7),
    "promote": lambda: opset14.convert_promote_types(f(2), f(2, dtype=np.int8), promote_unsafe=True),
    "decompress": lambda: opset1.convert(f(8, dtype=Type.u4), Type.bf16),
    "strings": lambda: opset16.string_tensor_unpack(f(-1, dtype=Type.string)),
    "same_padding": lambda: opset1.convolution(f(1, 1, -1), f(1, 1, 3), [2], [0], [0], [1], "same_upper"),
    "reverse": lambda: NodeFactory("opset1").create("Reverse", [f(4), i([0])], {"mode": "index"}),
    "old_state": lambda: opset3.read_value(f(2), "v"),
}


@pytest.mark.parametrize("name", MAKERS)
def test_is_rebuilt_the_same(name):
    node = MAKERS[name]()
    fed = [port.get_node() for port in node.input_values() if isinstance(port.get_node(), op.Parameter)]
    sinks = [opset3.assign(node, "v")] if name == "old_state" else []
    assert proof.rebuild(ov.Model([opset16.result(port) for port in node.outputs()], sinks, fed, name))[0]
