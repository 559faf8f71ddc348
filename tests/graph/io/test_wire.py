import contextlib

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import onnxtool as ot
from onnxtool.graph.io import wire
from onnxtool.graph.io.source import BytesSource

names = st.text("abé/ ", min_size=1, max_size=4)


@st.composite
def tensors(draw):
    size = draw(st.sampled_from([0, 1, 5, 600, 3000]))
    dtype = draw(
        st.sampled_from(
            [
                TensorProto.FLOAT,
                TensorProto.INT64,
                TensorProto.DOUBLE,
                TensorProto.FLOAT16,
                TensorProto.STRING,
            ]
        )
    )
    if dtype == TensorProto.STRING:
        return helper.make_tensor(draw(names), dtype, [size], [b"word"] * size)
    data = np.arange(size).astype(helper.tensor_dtype_to_np_dtype(dtype))
    if draw(st.booleans()):
        return numpy_helper.from_array(data, draw(names))
    return helper.make_tensor(draw(names), dtype, [size], data.tolist())


sparse = st.builds(helper.make_sparse_tensor, tensors(), tensors(), st.just([5000]))


def graphs(depth):
    values = st.one_of(
        tensors(),
        sparse,
        st.integers(-5, 5),
        st.lists(tensors(), min_size=1, max_size=2),
        *([graphs(depth - 1)] if depth else []),
    )
    nodes = st.builds(
        lambda name, value: helper.make_node("Op", ["x", ""], [name], name, a=value), names, values
    )
    return st.builds(
        lambda nodes, stored, thin: helper.make_graph(nodes, "g", [], [], stored, sparse_initializer=thin),
        st.lists(nodes, max_size=3),
        st.lists(tensors(), max_size=2),
        st.lists(sparse, max_size=1),
    )


models = st.builds(
    lambda graph, inner: helper.make_model(
        graph, functions=[helper.make_function("d", "f", [], [], inner.node, [])]
    ),
    graphs(1),
    graphs(0),
)


@given(models)
def test_structure_and_weights_add_up_to_what_onnx_reads(tmp_path_factory, model):
    data = model.SerializeToString()
    assert ot.load(data).to_onnx() == onnx.load_from_string(data)
    assert ot.load(model).to_onnx() == model
    assert onnx.load(ot.load(data).save(tmp_path_factory.mktemp("saved") / "m.onnx")) == model


@settings(max_examples=300)
@given(models, st.data())
def test_a_cut_or_altered_file_opens_as_onnx_reads_it_or_is_refused(model, choices):
    data = bytearray(model.SerializeToString())
    # Most bytes are weights, so aim at the structure as often as anywhere.
    places = st.integers(0, len(data) - 1) | st.integers(0, min(len(data) - 1, 80))
    if choices.draw(st.booleans()):
        del data[choices.draw(places) :]
    else:
        data[choices.draw(places)] = choices.draw(st.integers(0, 255))
    theirs = None
    with contextlib.suppress(DecodeError):
        theirs = onnx.load_from_string(bytes(data))
    try:
        ours = ot.load(bytes(data))
        _ = ours.text(), ours.nodes, ours.ops, ours.weights, ours.problems
        whole = ours.to_onnx()
    except ot.ModelError as error:
        assert theirs is None or not theirs.HasField("graph") or "weights file" in str(error)
        return
    assert theirs is not None
    if "\\x" not in ours.text() and "\\\\x" not in str(whole):  # else a name that is not UTF-8 was spelt out
        assert whole == theirs


def test_weights_are_not_read():
    class Counting(BytesSource):
        total = 0

        def read(self, offset, length):
            self.total += length
            return super().read(offset, length)

    stored = [numpy_helper.from_array(np.zeros(1 << 19, np.float32), f"w{i}") for i in range(4)]
    constant = helper.make_node("Constant", [], ["c"], value=stored[0])
    source = Counting(
        helper.make_model(helper.make_graph([constant], "g", [], [], stored)).SerializeToString()
    )
    assert len(wire.structure(source)) < 1000
    assert source.total < source.size / 50


def nested(depth):
    """Built from bytes, since protobuf itself refuses to go this deep."""
    graph = b""
    for _ in range(depth):
        for field in (6, 5, 1):  # attribute.g, node.attribute, graph.node
            graph = wire.header(field, len(graph)) + graph
    return b"\x08\x08" + wire.header(7, len(graph)) + graph


def test_the_limit_on_nesting():
    assert len(ot.load(nested(wire.MAX_NESTING)).nodes) == wire.MAX_NESTING
    for depth in (wire.MAX_NESTING + 1, 100, 5000):
        with pytest.raises(ot.ModelError, match="30 levels"):
            ot.load(nested(depth))


def test_the_limit_on_nodes():
    assert wire.MAX_NODES >= 1_000_000
    graph = wire.header(1, 0) * (wire.MAX_NODES + 1)
    with pytest.raises(ot.ModelError, match="2,000,000 nodes"):
        ot.load(b"\x08\x08" + wire.header(7, len(graph)) + graph)
