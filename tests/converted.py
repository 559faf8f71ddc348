"""Small models, and what ONNX Runtime's tools make of them."""

import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from onnxtool.core import privacy
from tests.support import parse


def with_weights(text, opset=18, **weights):
    model = parse(text, opset=opset)
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(w), n) for n, w in weights.items())
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    return model


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def convnet():
    return with_weights(
        """convnet (float[1,3,8,8] x) => (float[1,10] logits) {
            c1 = Conv <pads = [1,1,1,1]> (x, w1, b1)  r1 = Relu(c1)
            p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r1)
            c2 = Conv <pads = [1,1,1,1]> (p, w2, b2)  r2 = Relu(c2)
            c3 = Conv <pads = [1,1,1,1]> (r2, w3, b3)  sum = Add(c3, p)
            flat = Flatten(sum)  logits = Gemm <transB = 1> (flat, w4, b4) }""",
        w1=normal(8, 3, 3, 3) / 5,
        w2=normal(8, 8, 3, 3) / 8,
        w3=normal(8, 8, 3, 3, seed=1) / 8,
        w4=normal(10, 128) / 11,
        b4=normal(10),
        **{f"b{i}": normal(8, seed=i) / 2 for i in (1, 2, 3)},
    )


def images(count, scale=1.0):
    return [{"x": normal(1, 3, 8, 8, seed=seed) * np.float32(scale)} for seed in range(count)]


def rms_norm(gain=300):
    """Its squares, and their mean, are too large for float16."""
    return with_weights(
        """norm (float[2,16] x) => (float[2,16] hidden) <int64[1] last = {-1}> {
            h = MatMul(x, w1)  squares = Pow(h, two)  mean = ReduceMean(squares, last)
            padded = Add(mean, epsilon)  size = Sqrt(padded)  unit = Div(h, size)
            hidden = MatMul(unit, w2) }""",
        w1=normal(16, 16) * gain,
        w2=normal(16, 16, seed=1),
        two=2,
        epsilon=1e-6,
    )


def two_branches():
    """Each overflows float16 if its own input is above 11."""
    nodes = "a = Exp(x)  b = Log(a)  c = Exp(z)  d = Log(c)  y = Add(b, d)"
    return with_weights(f"g (float[4] x, float[4] z) => (float[4] y) {{ {nodes} }}")


def rows(count):
    return [{"x": normal(2, 16, seed=seed)} for seed in range(count)]


def converted(model, form, calibration=(), ops=None, **options):
    """`form` is "qdq", "operators", "dynamic", "weights", "float16" or "optimised"."""
    privacy.silence_telemetry()
    import onnxruntime
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    class Reader(quantization.CalibrationDataReader):
        samples = iter(calibration)

        def get_next(self):
            return next(self.samples, None)

    unsigned = quantization.QuantType.QUInt8  # signed weights saturate on processors without VNNI
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        source, target = Path(folder, "source.onnx"), Path(folder, "target.onnx")
        onnx.save(model, source)
        if form in ("qdq", "operators"):
            layout = quantization.QuantFormat.QDQ if form == "qdq" else quantization.QuantFormat.QOperator
            quantization.quantize_static(
                source,
                target,
                Reader(),
                layout,
                ops,
                activation_type=unsigned,
                weight_type=unsigned,
                **options,
            )
        elif form == "dynamic":
            quantization.quantize_dynamic(source, target, weight_type=unsigned)
        elif form == "weights":
            (quantizer := MatMulNBitsQuantizer(onnx.load(source), block_size=16)).process()
            onnx.save(quantizer.model.model, target)
        elif form == "float16":
            half = convert_float_to_float16(onnx.load(source), keep_io_types=True)
            OnnxModel.graph_topological_sort(half.graph)
            onnx.save(half, target)
        else:
            session = onnxruntime.SessionOptions()
            session.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            session.optimized_model_filepath = str(target)
            onnxruntime.InferenceSession(source, session)
        logging.disable(logging.NOTSET)
        result = onnx.load(target)
    result.graph.name = form
    return result


def spoilt(model, scale, factor):
    """A copy in which the initializer `scale` is multiplied."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    (tensor,) = (tensor for tensor in copy.graph.initializer if tensor.name == scale)
    tensor.CopyFrom(numpy_helper.from_array(np.float32(numpy_helper.to_array(tensor) * factor), scale))
    return copy


def anonymous(model):
    """A copy with none of its names, as another tool would leave it."""
    copy, names = onnx.ModelProto.FromString(model.SerializeToString()), {"": ""}

    def new(name):
        return names.setdefault(name, f"t{len(names)}")

    for node in copy.graph.node:
        node.name, node.input[:], node.output[:] = "", map(new, node.input), map(new, node.output)
    for item in (*copy.graph.input, *copy.graph.output, *copy.graph.initializer, *copy.graph.value_info):
        item.name = new(item.name)
    return copy, names
