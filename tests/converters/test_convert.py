import importlib
import json
from pathlib import Path

import pytest

import onnxtool as ot
from onnxtool.converters import Converter, Unsupported, catalog
from tests.support import parse

MODEL = parse("g (float[2] x) => (float[2] y) { a = Relu(x) b = Tanh(a) c = Erf(b) y = Tanh(c) }")


class Words(Converter):
    """A word for each node."""

    name = target = "words"
    suffix = ".txt"

    def __init__(self):
        self.handlers = ot.Registry("words")
        self.handlers.register("Relu")(lambda node: "relu")

    def write(self, job, *, gap=" "):
        job.path.write_text("half")
        job.text = gap.join(job.handle(node) for node in job.model.graph.order)
        job.path.write_text(job.text)


@pytest.fixture
def fresh_catalog():
    catalog._listings.cache_clear()
    yield
    catalog._listings.cache_clear()


@pytest.fixture
def words(fresh_catalog):
    return ot.converters.register(Words())


def teach(converter):
    @converter.handlers.register("Tanh", "Erf")
    def lower(node):
        return node.op.lower()


def test_all_nodes_without_a_handler_are_reported_before_anything_is_written(words, tmp_path):
    result = ot.convert(MODEL, to="words", out=tmp_path / "new" / "m.txt")
    assert not result.ok
    assert result.problems[["output", "stage", "cause", "evidence"]].values.tolist() == [
        [name, "convert", "op", "table"] for name in "bcy"
    ]
    assert not list(tmp_path.iterdir())


def test_a_new_handler_turns_check_green(words):
    before = words.identity()
    assert ot.check(MODEL, "words").problems.output.tolist() == list("bcy")
    teach(words)
    assert ot.check(MODEL, "words").ok
    assert words.identity() != before


def test_the_result_counts_ops_and_keeps_what_each_node_became(words, tmp_path):
    teach(words)
    result = ot.convert(MODEL, to="Words", out=tmp_path / "m.txt", gap=",")
    assert result.files[0].read_text() == result.text == "relu,tanh,erf,tanh"
    assert result.ops.values.tolist() == [["Tanh", "lower", 2], ["Erf", "lower", 1], ["Relu", "<lambda>", 1]]
    assert result.nodes.produced.tolist() == ["relu", "tanh", "erf", "tanh"]
    assert json.loads(json.dumps(result.to_dict()))["files"] == [str(tmp_path / "m.txt")]


def test_registering_again_replaces(words):
    teach(words)
    words.handlers.register("Erf")(lambda node: "ERF")
    assert ot.convert(MODEL, to="words").text == "relu tanh ERF tanh"
    ot.converters.register(Words)
    assert not ot.convert(MODEL, to="words").ok
    assert ot.converters.table().name.tolist().count("words") == 1


@pytest.mark.parametrize(
    ("error", "cause"), [(KeyError("alpha"), "handler"), (Unsupported("alpha", "dtype"), "dtype")]
)
def test_a_failing_handler_names_the_node_and_spares_the_old_file(words, tmp_path, error, cause):
    teach(words)

    @words.handlers.register("Erf")
    def broken(node):
        raise error

    (tmp_path / "m.txt").write_text("old")
    result = ot.convert(MODEL, to="words", out=tmp_path / "m.txt")
    assert result.problems[["node", "op", "cause"]].values.tolist() == [[2, "Erf", cause]]
    assert "alpha" in result.problems.message[0]
    assert result.error is error
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_converters_are_chained_and_each_gets_its_own_options(words):
    @ot.converters.register
    class Shout(Converter):
        name = target = "shout"
        formats, suffix = ("words",), ".txt"

        def write(self, job, *, end=""):
            job.text = job.input.read_text().upper() + end
            job.path.write_text(job.text)

    assert ot.convert(MODEL, to="shout").target == "words"  # where the chain stopped
    teach(words)
    result = ot.convert(MODEL, to="shout", gap="-", end="!")
    assert (result.text, result.earlier[0].text) == ("RELU-TANH-ERF-TANH!", "relu-tanh-erf-tanh")


def test_packages_add_converters_and_a_broken_one_harms_no_other(fresh_catalog, tmp_path, monkeypatch):
    (tmp_path / "plug-1.dist-info").mkdir()
    (tmp_path / "plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    (tmp_path / "plug-1.dist-info/entry_points.txt").write_text(
        "[onnxtool.converters]\nbad = no_such_module:X\nwords = tests.converters.test_convert:Words\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    with pytest.warns(UserWarning, match="bad .* was left out"):
        assert ot.converters.get("words").target == "words"


def test_the_listings_agree_with_the_converters(fresh_catalog):
    for name, listing in catalog._listings().items():
        made = listing.converter
        assert (made.name, made.formats, made.target) == (name, listing.formats, listing.target)


def test_out_may_be_a_folder_but_never_the_model(tmp_path):
    path = ot.load(MODEL).save(tmp_path / "my model.onnx")
    assert ot.convert(path, to="onnx", out=tmp_path / "new").files == [tmp_path / "new/my_model.onnx"]
    with pytest.raises(ot.OutputError, match="belongs to the model"):
        ot.convert(path, to="onnx", opset=20, out=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "openvino-pyton"}, "Did you mean 'openvino-python'"),
        ({"to": None}, "Choose from"),
        ({"to": "onnx", "opsett": 3}, "Did you mean 'opset'"),
        ({"to": "onnx", "opset": 999}, "from 1 to"),
        ({"to": "onnx", "out": 3}, "`out` is a path"),
        ({"to": "openvino", "out": "m.bin"}, "an .xml file"),
    ],
)
def test_mistakes_name_their_remedy(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ot.InputError, match=message):
        ot.convert(MODEL, **options)
    assert not list(tmp_path.iterdir())


def test_ir_has_no_way_back_to_onnx():
    with pytest.raises(ot.InputError, match="From openvino you can reach: openvino, openvino-python"):
        ot.convert(ot.convert(MODEL, to="openvino").model, to="onnx")


def test_out_without_a_suffix_is_a_folder_for_an_exporter_too(tmp_path):
    recording = Path(__file__).parents[1] / "data" / "hetu" / "mlp.json"
    assert ot.convert(recording, to="onnx", out=tmp_path / "new").files == [tmp_path / "new" / "mlp.onnx"]


def test_a_misleading_out_or_switch_is_refused(tmp_path):
    for name in ("notes", "other.onnx"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(ot.OnnxToolError, match=r"it is a file.*ends in \.onnxtxt"):
        ot.convert(MODEL, to="onnx-text", out=tmp_path / "notes")
    with pytest.raises(ot.InputError, match=r"Call it other\.onnxtxt"):
        ot.convert(MODEL, to="onnx-text", out=tmp_path / "other.onnx")
    with pytest.raises(ot.InputError, match="True or False"):
        ot.convert(MODEL, to="openvino", out=tmp_path, compress_to_fp16="no")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine", "mine"]
