"""A converted model against its original, in each widget that shows that."""

import numpy as np
import onnx
import pytest

import onnxtool as ot
from tests.support import parse
from tests.widgets.converted import CLIPPING, HALF, INPUTS, ORIGINAL, QUANTIZED


@pytest.fixture(scope="module")
def result():
    return ot.compare(QUANTIZED, "onnxruntime", original=ORIGINAL, inputs=INPUTS)


def colored(picture):
    return {node.id: number for node, number in picture.view.overlay.values.items()}


def test_the_ranking_colours_the_picture_and_its_rows_select_nodes(result):
    view = result.explore()
    ranking = view.numbers.ranking
    assert ranking.table.frame[["op", "cause"]].values.tolist() == [
        ["Mul output", "clipping"],
        ["Neg output", "rounding"],
    ]
    assert view.graph.selected == CLIPPING and colored(view.graph) == result.node_effects.to_dict()
    ranking.table.selected = 1
    assert view.graph.selected == 1 and "&lt;img" in ranking.detail.value
    view.numbers.choice.value = "Tensors"
    assert colored(view.graph) == result.node_errors.to_dict()
    assert "original" in view.errors.values.frame
    view.rerun()
    assert view.job.wait().original is result.original and "made-up" in view.job.message


def test_a_diff_is_coloured_by_the_errors_of_both_sides(result):
    view = ot.diff(ORIGINAL, QUANTIZED).explore(result)
    assert colored(view.before)[1] == colored(view.after)[CLIPPING] > 0.5
    view.coloring.value = "share of the harm"
    assert colored(view.before) == pytest.approx({0: 0, 1: 1}, abs=0.01)
    view.coloring.value = "changes"
    assert set(colored(view.after).values()) == {"added"}
    with pytest.raises(ot.InputError, match="original=before"):
        ot.diff(ORIGINAL, HALF).explore(result)


def test_the_harm_of_an_integer_product_falls_on_the_originals_product():
    head = "g (float[1, 2] x) => (float[1, 1] y)"
    wide = parse(head + "<float[2, 1] w = {0.3, 1}> { a = Abs(x)\n y = MatMul(a, w) }")
    narrow = parse(
        head + "<uint8[2, 1] w = {0, 1}, float t = {1}> { a = Abs(x)\n q, s, z = DynamicQuantizeLinear(a)\n"
        "p = MatMulInteger(q, w, z)\n c = Cast<to=1>(p)\n k = Mul(s, t)\n y = Mul(c, k) }"
    )
    result = ot.compare(narrow, "onnxruntime", original=wide, inputs={"x": np.float32([[4, 1]])})
    view = ot.diff(wide, narrow).explore(result)
    view.coloring.value, view.after.selected = "share of the harm", 2
    assert colored(view.before) == {1: 1} and view.before._beside == 1


def test_the_original_is_part_of_the_explorers_state(tmp_path):
    onnx.save(ORIGINAL, file := tmp_path / "wide.onnx", save_as_external_data=True)
    explorer = ot.explore(HALF)
    settings, bench = explorer._settings, explorer._bench
    for text, label in {"nothing": "not found", __file__: "not usable", str(file): "3 nodes"}.items():
        settings._on_set("original", text)
        assert settings._shown["original"]["label"] == label
    explorer.compare(inputs=INPUTS)
    assert explorer.wait().original.name == "wide"
    assert (bench.page, bench.coloring.choice.value) == ("Numbers", "share of the harm")
    explorer.fix()
    assert explorer.wait().ok and "<b>Mul</b> &lt;img" in explorer._steps._kept.value
    with pytest.raises(ot.OnnxToolError):
        explorer._steps.rewrites.save(file)

    settings._on_clear("inputs")
    assert list(explorer._session.settings.options) == ["original"]
    settings._on_clear("original")
    explorer.wait()
    assert "Numbers" not in bench.pages and not explorer._steps._kept.value
    explorer.close()


def test_samples_and_an_original_with_late_weights_are_uploaded(tmp_path):
    wide = onnx.ModelProto.FromString(ORIGINAL.SerializeToString())
    wide.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, np.float32), "w"))
    onnx.save(wide, tmp_path / "wide.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    for name in "ab":
        np.savez(tmp_path / name, **INPUTS)
    explorer = ot.explore(QUANTIZED)
    settings, labels = explorer._settings, []
    for names in (["wide.onnx"], ["w.bin"], ["a.npz", "b.npz"]):
        settings._on_begin()
        for name in names:
            settings._on_chunk(memoryview((tmp_path / name).read_bytes()), name)
        settings._on_end()
        labels.append([settings._shown[box]["label"] for box in ("original", "inputs")])
    assert labels == [["not usable", "made up"], ["3 nodes", "made up"], ["3 nodes", "yours, 2 samples"]]
    explorer.close()
