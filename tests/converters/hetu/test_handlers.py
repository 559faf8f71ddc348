"""What the recordings do not hold, against numpy."""

import math

import numpy as np
import pytest

import onnxtool as ot
from onnxtool.converters import ConversionError, hetu
from tests.converters.hetu.standins import NDArray, Op, executor, fed, run, subexecutor, weight


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def flags(a=False, b=False):
    return {"matmul_attr_trans_A": a, "matmul_attr_trans_B": b}


def graph(batch):
    """An input and many outputs. Sizes are spelt out, as Hetu's models do."""
    v = random(batch, 3, 4, 6)
    x = fed("x", v)
    kernel, bias, gain = random(2, 3, 1, 1), random(2), random(1, 3, 1, 1)
    e = np.exp(v)
    flat = Op("Array_ReshapeOp", [x], v.reshape(batch, 72), output_shape=(batch, -1))
    rows = Op("Array_ReshapeOp", [x], v.reshape(-1, 6), output_shape=(batch * 12, 6))
    turned = Op("TransposeOp", [x], v.T, perm=None)
    padded = np.pad(v, [(0, 0), (0, 0), (1, 1), (1, 1)])
    sides = [(0, 0), (0, 0), (1, 2), (2, 0)]
    mean, variance = random(1, 3, 1, 1), np.full((1, 3, 1, 1), 2, np.float32)
    return x, [
        flat,
        rows,
        turned,
        Op("Array_ReshapeOp", [rows], v.reshape(batch, 12, 6), output_shape=(batch, 12, 6)),
        Op("Array_ReshapeOp", [turned], v.T.reshape(24, 3 * batch), output_shape=(24, 3 * batch)),
        Op("AbsOp", [x], abs(v)),
        Op("ExpOp", [x], e),
        Op("LogOp", [x], np.log(np.maximum(v, 1e-3)), eps=1e-3),
        Op("GeluOp", [x], v / 2 * (1 + np.vectorize(math.erf)(v / 2**0.5))),
        Op("LeakyReluOp", [x], np.where(v > 0, v, v / 4), const_attr=0.25),
        Op("SoftmaxOp", [x], e / e.sum(-1, keepdims=True)),
        Op("LogSoftmaxOp", [x], v - np.log(e.sum(-1, keepdims=True))),
        Op("SumOp", [x, x, weight("gain", gain)], 2 * v + gain),
        Op("DropoutOp", [Op("DataH2DOp", [x], v)], v, keep_prob=0.5),
        Op("DataD2HOp", [Op("StopGradientOp", [x], v)], v),
        Op("ConcatOp", [x, x], np.concatenate([v, v], 2), axis=2),
        Op("MatMulOp", [flat, flat], flat.value @ flat.value.T, **flags(b=True)),
        Op("BatchMatMulOp", [x, x], v.swapaxes(2, 3) @ v, **flags(a=True)),
        Op("SliceOp", [x], v[:, 1:, :2, 2:5], begin_pos=(0, 1, 0, 2), output_shape=[batch, 2, 2, 3],
           ori_output_shape=[batch, -1, 2, 3]),
        Op("SplitOp", [x], v[batch // 2 :, :, :, 3:], axes=[0, 3], indices=[1, 3], splits=[2, 4]),
        Op("ReduceMeanOp", [x], v.mean((1, 3), keepdims=True)[..., 0], axes=[-1, 1], keepdims=[False, True]),
        Op("PadOp", [x], np.pad(v, sides, constant_values=7), paddings=sides[2:], mode="CONSTANT",
           constant_values=7),
        *(Op("PadOp", [x], np.pad(v, sides, mode), paddings=sides, mode=mode.upper())
          for mode in ("reflect", "symmetric")),
        Op("Avg_Pool2dOp", [x], padded, kernel_H=1, kernel_W=1, padding=1, stride=1),
        Op("Conv2dAddBiasOp", [x, weight("k", kernel), weight("b", bias)],
           np.einsum("nchw,oc->nohw", padded, kernel[..., 0, 0]) + bias[:, None, None],
           padding=(1, 1), stride=(1, 1)),
        Op("Instance_Normalization2dOp", [x],
           (v - v.mean((2, 3), keepdims=True)) / np.sqrt(v.var((2, 3), keepdims=True) + 0.1), eps=0.1),
        Op("Batch_NormalizationOp", [x, weight("s", gain), weight("s", gain)],
           (v - mean) / np.sqrt(variance + 0.1) * gain + gain,
           eps=0.1, momentum=0.1, running_mean=NDArray(mean), running_var=NDArray(variance)),
        Op("BroadcastShapeOp", [flat], np.repeat(flat.value[:, None], 5, 1), target_shape=(batch, 5, 72),
           add_axes=(1,)),
        Op("BroadcastToOp", [weight("g", gain), x], np.broadcast_to(gain, v.shape)),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("opset", "traced", "batch"), [(11, 4, None), (13, 4, "N"), (18, 2, "N"), (20, 1, "N"), (23, 4, None)]
)
def test_each_op_matches_numpy(opset, traced, batch, tmp_path):
    x, outputs = graph(traced)
    hetu.export(executor(outputs), [x], outputs, tmp_path / "m.onnx", opset=opset, batch=batch)
    x, outputs = graph(7 if batch else traced)
    for node, found in zip(outputs, run(tmp_path / "m.onnx", {"x": x.value}), strict=True):
        np.testing.assert_allclose(found, node.value, rtol=1e-4, atol=1e-5, err_msg=node.name)
        assert found.shape == node.value.shape


@pytest.fixture
def x():
    return fed("x", random(2, 3))


def test_any_node_may_be_an_end(x, tmp_path):
    middle = Op("ReluOp", [x], x.value)
    last = Op("OppositeOp", [middle], -x.value)
    result = hetu.export(subexecutor([last]), [middle], [last, middle, last], tmp_path / "no_suffix")
    assert result.model.inputs.name.tolist() == [middle.name]
    found = run(tmp_path / "no_suffix", {middle.name: x.value})
    np.testing.assert_array_equal(found, [-x.value, x.value, -x.value])


def test_shapes_come_from_the_subexecutor_that_infers(x, tmp_path):
    y = Op("ReluOp", [x], x.value)
    both = executor([y], inference=False)
    both.subexecutor["validate"] = subexecutor([y])
    both.subexecutor["validate"].node_to_shape_map = {x: (9, 3), y: (9, 3)}
    assert hetu.export(both, [x], [y], tmp_path / "m.onnx").model.inputs["shape"][0] == (9, 3)


def test_a_deep_graph_needs_no_recursion(x, tmp_path):
    y = x
    for _ in range(1500):
        y = Op("AddByConstOp", [y], x.value, const_attr=1)
    hetu.export(executor([y]), [x], [y], tmp_path / "m.onnx")
    np.testing.assert_allclose(run(tmp_path / "m.onnx", {"x": x.value})[0], x.value + 1500, rtol=1e-5)


def test_every_unknown_op_is_named_and_nothing_is_written(x, tmp_path):
    y = Op("TopKValOp", [Op("ArgsortOp", [x], x.value, name="first")], x.value, name="second")
    with pytest.raises(ConversionError, match=r"(?s)first \(ArgsortOp\).*second \(TopKValOp\)"):
        hetu.export(executor([y]), [x], [y], tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_batch_norm_without_statistics_says_so(x, tmp_path):
    ones = weight("ones", np.ones(3, np.float32))
    y = Op("Batch_NormalizationOp", [x, ones, ones], x.value, running_mean=None, running_var=None)
    with pytest.raises(ConversionError, match="no running statistics"):
        hetu.export(executor([y]), [x], [y], tmp_path / "m.onnx")


def test_mistakes_name_their_remedy(x, tmp_path):
    y, out = Op("ReluOp", [x], x.value), tmp_path / "m.onnx"
    for words, args, options in [
        ("executor.run", (executor([y], ran=False), [x], [y]), {}),
        ("Add it to `inputs`", (executor([y]), [], [y]), {}),
        ("list of Hetu nodes", (executor([y]), ["x"], [y]), {}),
        ("at least one output", (executor([y]), [x], []), {}),
        ("Executor or SubExecutor", (None, [x], [y]), {}),
        ("from 11 to 23", (executor([y]), [x], [y]), {"opset": 10}),
        ("name of the batch", (executor([y]), [x], [y]), {"batch": True}),
    ]:
        with pytest.raises(ot.InputError, match=words):
            hetu.export(*args, out, **options)


def test_a_reshape_follows_the_batch_along_two_axes(tmp_path):
    x = fed("x", random(3, 4))
    pairs = Op("MatMulOp", [x, x], x.value @ x.value.T, **flags(b=True))
    y = Op("Array_ReshapeOp", [pairs], pairs.value.reshape(3, 1, 3), output_shape=(3, 1, 3))
    hetu.export(executor([y]), [x], [y], tmp_path / "m.onnx", batch="N")
    other = random(5, 4)
    np.testing.assert_allclose(
        run(tmp_path / "m.onnx", {"x": other})[0], (other @ other.T)[:, None], atol=1e-5
    )


def test_a_reflection_may_be_wider_than_the_image(tmp_path):
    x = fed("x", random(1, 1, 2, 3))
    wide = np.pad(x.value, [(0, 0), (0, 0), (0, 0), (4, 1)], "reflect")
    y = Op("PadOp", [x], wide, paddings=[[4, 1]], mode="REFLECT")
    hetu.export(executor([y]), [x], [y], tmp_path / "m.onnx")
    np.testing.assert_array_equal(run(tmp_path / "m.onnx", {"x": x.value})[0], wide)


def test_a_repeated_name_takes_no_other_inputs_name(tmp_path):
    inputs = [fed(name, random(2)) for name in ("x", "x", "x_1")]
    y = Op("SumOp", inputs, random(2))
    result = hetu.export(executor([y]), inputs, [y], tmp_path / "m.onnx", 7)
    assert result.model.inputs.name.tolist() == ["x", "x_2", "x_1"]
