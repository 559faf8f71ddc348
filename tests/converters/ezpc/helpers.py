"""Models with seeded weights, and the verdict on a node-suite case."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.graph.types import is_tensor
from tests.support import DATA, parse

EZPC = DATA / "ezpc"


def model_of(text, *, opset=19, **weights):
    """A model from ONNX text. A weight is an array, or a tuple: the shape of a seeded one."""
    model = parse(text, opset=opset)
    rng = np.random.default_rng(1)
    for name, given in weights.items():
        array = (
            rng.uniform(-1, 1, given).astype(np.float32) if isinstance(given, tuple) else np.asarray(given)
        )
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def feeds_for(model):
    rng = np.random.default_rng(2)
    return {
        info.name: rng.uniform(-3, 3, [dim.dim_value for dim in info.type.tensor_type.shape.dim]).astype(
            onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        )
        for info in model.graph.input
    }


def converted(model, **options):
    result = ot.convert(model, to="ezpc", **options)
    assert result.ok, result
    return result


def _plain(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def suite_verdict(case, *, scale=16):
    """Right, wrong or refused, with the first input as the client's and the others as weights."""
    given, expected = (list(map(_plain, values)) for values in case.data_sets[0])
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for info, value in list(zip(case.model.graph.input, given, strict=False))[1:]:
        if is_tensor(info.type):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), info.name))
    result = ot.convert(model, to="ezpc", scale=scale)
    if not result.ok:
        return "refused"
    try:
        outputs = result.run({model.graph.input[0].name: given[0]} if given else {})
    except ot.OnnxToolError:  # an overflow, or NaN among the inputs
        return "refused"
    for actual, wanted in zip(outputs.values(), map(np.asarray, expected), strict=True):
        if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
            return "wrong"
        room = 2.0 ** (6 - scale) * max(1, np.abs(wanted).max(initial=0)) if wanted.dtype.kind == "f" else 0
        if not (np.abs(actual - wanted) <= room if room else actual == wanted).all():
            return "wrong"
    return "right"


def on_onnxruntime(model, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((output.name for output in model.graph.output), session.run(None, feeds), strict=True))


def assert_right(model, **options):
    feeds = feeds_for(model)
    result = converted(model, scale=16, **options)
    actual = result.run(feeds)
    for name, wanted in on_onnxruntime(model, feeds).items():
        room = 2e-3 * max(1, np.abs(wanted).max(initial=0))
        np.testing.assert_allclose(actual[name], wanted, rtol=0, atol=room, err_msg=name, strict=True)
    return result


def assert_same(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name, strict=True)


def chain(length):
    model = model_of("g (float[1,4] v0) => (float[1,4] y) { y = Identity(v0) }", w=(4,))
    del model.graph.node[:]
    for i in range(length):
        op, *more = [("Add", "w"), ("Relu",), ("Mul", "w")][i % 3]
        model.graph.node.add(op_type=op, input=[f"v{i}", *more], output=[f"v{i + 1}"])
    model.graph.output[0].name = f"v{length}"
    return model


def light_models():
    folder = Path(onnx.__file__).parent / "backend/test/data/light"
    return {path.stem.removeprefix("light_"): path for path in sorted(folder.glob("*.onnx"))}
