import gc
import pickle
import tempfile
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
from openvino import opset13 as ops

import onnxtool as ot
from onnxtool.graph.io import wire
from onnxtool.graph.openvino.ir_file import lay_out
from tests import ir
from tests.support import parse

CONTROL_FLOW = """
g (float[2] x, bool c, int64 n) => (float[2] z) {
    y = If (c) <then_branch = a () => (float[2] t) { t = Relu(x) },
                else_branch = b () => (float[2] e) { e = Neg(x) }>
    z = Loop (n, c, y) <body = l (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
        on = Identity(go)
        w = Tanh(v)
    }>
}"""


def test_tables_text_and_weights(tmp_path):
    model = ot.load(ir.saved(ir.convnet(), tmp_path))
    assert model.header["format"] == "openvino"
    assert model.nodes[["name", "op", "domain"]].values.tolist() == [
        ["conv", "Convolution", "opset1"],
        ["relu", "ReLU", "opset1"],
        ["mean", "ReduceMean", "opset1"],
        ["softmax", "SoftMax", "opset8"],
    ]
    assert model.nodes.attributes[0]["strides"] == [1, 1]
    assert model.inputs.values.tolist() == [["x", "float32", (None, 3, 8, 8)]]
    assert model.outputs.values.tolist() == [["y", "float32", (None, 4)]]
    assert model.problems.empty
    assert "int64[2] [2, 3]" in model.text()
    assert "Convolution" in str(model.svg())
    np.testing.assert_array_equal(model.weight("w"), ir.WEIGHT)


def test_a_model_in_memory_is_a_snapshot_that_cleans_up():
    given = ir.convnet()
    model = ot.load(given)
    given.reshape([5, 3, 8, 8])
    assert (model.name, model.inputs["shape"][0]) == ("convnet", (None, 3, 8, 8))
    assert ot.check(model, "openvino").ok
    path = model.graph.weights.source.local()
    del model
    gc.collect()
    assert not path.exists()


@pytest.mark.parametrize("as_bytes", [False, True])
def test_without_its_bin_it_still_shows(tmp_path, as_bytes):
    path = ir.saved(ir.convnet(), tmp_path)
    path.with_suffix(".bin").unlink()
    model = ot.load(path.read_bytes() if as_bytes else path)
    assert len(model.nodes) == 4
    assert "Convolution" in str(model.svg())
    assert model.problems.cause.tolist() == ["weights"]
    assert "model.bin" in model.problems.message[0]
    assert ot.check(model, "openvino").problems.cause.tolist() == ["weights"]
    with pytest.raises(ot.ModelError, match=r"model\.bin"):
        model.weight("w")


def test_a_short_bin_is_a_problem(tmp_path):
    path = ir.saved(ir.convnet(), tmp_path)
    path.with_suffix(".bin").write_bytes(b"\0" * 40)
    assert "ends early" in ot.load(path).problems.message[0]


def test_an_edge_that_is_missing_is_a_problem(tmp_path):
    path = ir.saved(ir.convnet(), tmp_path, ('<edge from-layer="0"', '<edge from-layer="77"'))
    assert ot.load(path).problems.name.tolist() == ["conv"]


@pytest.mark.parametrize("name", ["model.xml", "net.v2.xml", "MODEL.XML", "model.txt"])
def test_a_backend_gets_an_xml_with_its_bin(tmp_path, name):
    path = ir.saved(ir.convnet(), tmp_path).rename(tmp_path / name)
    (tmp_path / "model.bin").rename(path.with_suffix(".bin"))
    model = ot.load(path)
    graph = pickle.loads(pickle.dumps(model.graph))
    np.testing.assert_array_equal(graph.array(graph.main.values["w"]), ir.WEIGHT)
    with graph.on_disk() as given:
        assert ov.Core().read_model(given).get_friendly_name() == "convnet"


def test_save_copies_both_files_and_spares_the_originals(tmp_path):
    path = ir.saved(ir.convnet(), tmp_path)
    model = ot.load(path)
    np.testing.assert_array_equal(ot.load(model.save(tmp_path / "copy.xml")).weight("w"), ir.WEIGHT)
    with pytest.raises(ot.OutputError):
        model.save(path)


def test_bodies_are_graphs():
    nodes = ot.load(ir.from_onnx(parse(CONTROL_FLOW))).nodes
    places = dict(zip(nodes.op, nodes.graph.str.rpartition("/")[2], strict=True))
    wanted = {"If": "", "Loop": "", "ReLU": "then_body", "Negative": "else_body", "Tanh": "body"}
    assert wanted.items() <= places.items()
    assert "input 1 -> body input 0" in nodes.attributes[0]["then_port_map"]


def test_a_scalar_is_told_from_an_unknown_rank():
    x, free, axes = (
        ir.parameter("[2,?]"),
        ir.parameter("[...]", name="free"),
        ir.parameter([1], np.int64, "a"),
    )
    results = [ops.reduce_sum(x, np.array([0, 1])), ops.relu(free), ops.unsqueeze(x, axes)]
    assert ot.load(ov.Model(results, [x, free, axes])).outputs["shape"].tolist() == [(), None, None]


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("f16", "float16"), ("bf16", "bfloat16"), ("i4", "int4"), ("u2", "uint2"), ("u1", "uint1")],
)
def test_packed_weights(kind, dtype):
    numbers = [1, 0, 1, 1, 0] * 300
    stored = ov.op.Constant(getattr(ov.Type, kind), ov.Shape([1500]), numbers)
    model = ot.load(ov.Model([ops.convert(stored, "f32")], []))
    assert model.weights.dtype.tolist() == [dtype]
    assert model.problems.empty
    assert model.weight(model.weights.name[0]).astype(int).tolist() == numbers


def test_text_weights():
    model = ot.load(ov.Model([ops.result(ov.op.Constant(np.array(["ab", "", "çde"])))], []))
    assert model.weight(model.weights.name[0]).tolist() == ["ab", "", "çde"]


def test_names_may_repeat_or_hold_anything():
    x = ir.parameter([2], name="same")
    first = ops.relu(ops.relu(x, name="same"), name="same")
    last = ops.tanh(first, name='<b>"&\x01')
    last.output(0).set_names({"a,b"})
    model = ot.load(ov.Model([last], [x]))
    assert model.nodes.name.tolist() == ["same", "same", '<b>"&\\x01']
    assert model.tensors.name.is_unique
    assert model.outputs.name.tolist() == ["a,b"]
    assert model.problems.empty


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_an_editor(tmp_path, encoding):
    path = ir.saved(ir.convnet(), tmp_path)
    clean = ot.load(path).text()
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert ot.load(path).text() == clean


def nested(depth):
    body = (
        '<layers><layer id="0" type="Loop"><body>' * depth + "<layers/>" + "</body></layer></layers>" * depth
    )
    return f'<net version="11">{body}</net>'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('<?xml version="1.0"?><net version="11"><layers><layer id="0"', "truncated"),
        ('<?xml version="1.0"?><annotation/>', "no OpenVINO IR"),
        ('<net version="11"><layers></net>', "cannot be read as XML"),
        ('<net version="7"><layers/></net>', "version 7"),
        ('<?xml version="1.0"?><!DOCTYPE net [<!ENTITY a "b">]><net name="&a;"><layers/></net>', "DOCTYPE"),
        ("<!doctype html><html>", "HTML page"),
        (nested(5000), "levels deep"),
    ],
    ids=range(7),
)
def test_refusals(tmp_path, text, said):
    (tmp_path / "model.xml").write_text(text)
    with pytest.raises(ot.ModelError, match=said):
        ot.load(tmp_path / "model.xml")


def test_the_limit_on_nodes(tmp_path, monkeypatch):
    path = ir.saved(ir.convnet(), tmp_path)
    monkeypatch.setattr(wire, "MAX_NODES", 4)
    ot.load(path)
    monkeypatch.setattr(wire, "MAX_NODES", 3)
    with pytest.raises(ot.ModelError, match="more than 3 nodes"):
        ot.load(path)


def test_the_bin_points_to_its_xml(tmp_path):
    with pytest.raises(ot.ModelError, match=r"Open .*model\.xml"):
        ot.load(ir.saved(ir.convnet(), tmp_path).with_suffix(".bin"))


def test_no_damaged_line_gives_a_traceback(tmp_path):
    path = ir.saved(ir.from_onnx(parse(CONTROL_FLOW)), tmp_path)
    lines = path.read_text().splitlines()
    for number, line in enumerate(lines):
        for damaged in ("", line.replace('="', '="-9x'), line.replace("id=", "di=")):
            if damaged != line and line.endswith("/>"):
                path.write_text("\n".join([*lines[:number], damaged, *lines[number + 1 :]]))
                model = ot.load(path)
                assert model.text() and len(model.problems) < 5


@pytest.mark.parametrize("other_drive", [False, True])
def test_without_symbolic_links_trials_share_their_weights(other_drive, monkeypatch, tmp_path):
    weights = tmp_path / "net.bin"
    hard_link = Path.hardlink_to

    def refuse(*_):
        raise OSError("not here")

    def link_on_one_drive(link, target):
        (refuse if other_drive and target.name == weights.name else hard_link)(link, target)

    def trial():
        return lay_out(Path(tempfile.mkdtemp(dir=tmp_path)), b"<net/>", weights).with_suffix(".bin")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    monkeypatch.setattr(Path, "hardlink_to", link_on_one_drive)
    for content in (b"weights", b"newer weights"):
        weights.write_bytes(content)
        first, second = trial(), trial()
        assert first.samefile(second)
        assert first.samefile(weights) != other_drive
        assert first.read_bytes() == content
