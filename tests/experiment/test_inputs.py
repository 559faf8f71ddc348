import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.experiment.reference import run_reference
from tests.support import parse

TEXT = ot.load(
    parse("""g (int64[batch, length] ids, int64[batch, length] attention_mask, float[batch, length] x)
        => (float[batch, length] y) <float[3] table = {1, 2, 3}> {
        narrow = Cast<to = 6>(ids)
        found = Gather(table, narrow)
        logs = Log(x)
        y = Add(found, logs)
    }""")
).graph


def test_made_up_inputs_suit_what_reads_them():
    feeds = make_inputs(TEXT, shapes={"length": 200})
    assert set(feeds["ids"].flat) == {0, 1, 2}
    assert feeds["attention_mask"].all() and feeds["x"].shape == (1, 200)
    assert np.isfinite(run_reference(TEXT, feeds).outputs["y"]).all()


def test_the_seed_decides():
    first, again, other = (make_inputs(TEXT, seed=seed)["x"] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


def test_what_is_left_out_gets_the_sizes_of_what_is_given():
    feeds = make_inputs(TEXT, {"x": [[1, 2, 3], [4, 5, 6]]})
    assert list(feeds) == ["ids", "attention_mask", "x"]
    assert (feeds["ids"].shape, feeds["x"].dtype) == ((2, 3), np.float32)


def test_sizes_for_images_and_sums():
    graph = ot.load(
        parse('g (float[n,3,h,w] x, float[n,past] a, float[n,"past + 1"] b) => (float y) { y = Sin(x) }')
    ).graph
    assert [x.shape for x in make_inputs(graph).values()] == [(1, 3, 64, 64), (1, 8), (1, 9)]


def test_files_give_the_same_as_a_dict(tmp_path):
    feeds = make_inputs(TEXT, seed=5)
    np.savez(tmp_path / "named.npz", **feeds)
    np.savez_compressed(tmp_path / "unnamed.npz", *feeds.values())
    (tmp_path / "test_data_set_0").mkdir()
    for position, array in enumerate(feeds.values()):
        data = numpy_helper.from_array(array).SerializeToString()
        (tmp_path / "test_data_set_0" / f"input_{position}.pb").write_bytes(data)
    for source in ("named.npz", "unnamed.npz", "test_data_set_0", "."):
        np.testing.assert_equal(make_inputs(TEXT, tmp_path / source), feeds)


def test_bfloat16_survives_an_npz_file(tmp_path):
    graph = ot.load(parse("g (bfloat16[2] x) => (bfloat16[2] y) { y = Identity(x) }")).graph
    np.savez(tmp_path / "x.npz", x=np.array([1.5, -2], ml_dtypes.bfloat16))
    assert make_inputs(graph, tmp_path / "x.npz")["x"].tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"idz": [[0]]}, "Did you mean 'ids'"),
        ({"ids": [0]}, "has shape 1.*Add the batch axis"),
        ({"ids": [[[0]], [[0]]]}, "several samples as a list"),
        ({"ids": [[0.5]]}, "do not fit int64"),
        ({"x": [["a"]]}, "not an array of real numbers"),
        ({"x": [[1], [1, 2]]}, "cannot become"),
        (np.zeros(3), "by name"),
        ("nowhere.npz", "Cannot read inputs"),
        (__file__, "not an .npz"),
    ],
)
def test_bad_inputs_are_named(given, message):
    with pytest.raises(ot.InputError, match=message):
        make_inputs(TEXT, given)


def test_pickles_are_not_loaded(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.array([{}], object))
    with pytest.raises(ot.InputError, match="plain arrays"):
        make_inputs(TEXT, tmp_path / "x.npz")


def test_a_huge_input_is_not_made_up():
    with pytest.raises(ot.InputError, match="Cannot make up"):
        make_inputs(TEXT, shapes={"length": 10**12})


def test_integers_for_an_unknown_op_fit_any_table():
    model = parse("g (int64[1, 64] kinds) => (y) { y = vendor.Embed(kinds) }", vendor=1)
    assert set(make_inputs(ot.load(model).graph)["kinds"].flat) == {0, 1}


@pytest.mark.parametrize("length", ["total_sequence_length", "past_sequence_length + 1"])
def test_a_decoders_mask_covers_its_cache(length):
    model = parse("""g (int64[b, n] input_ids, int64[b, t] attention_mask, float[b, 2, p, 4] past_key)
        => (y) { y = Neg(past_key) }""")
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = length
    graph = ot.load(model).graph
    assert make_inputs(graph, {"input_ids": np.ones((1, 3), int)})["attention_mask"].shape == (
        1,
        3 + make_inputs(graph)["past_key"].shape[2],
    )


@pytest.mark.parametrize(("dims", "sizes"), [("h, w", (224, 224)), ("frames", (3000,))])
def test_sizes_that_only_seem_open_are_found(dims, sizes):
    model = parse(f"g (float[b, c, {dims}] x) => (y) {{ t = Conv(x, k) y = Add(t, places) }}")
    stored = {"k": (1, 5, *[1] * len(sizes)), "places": sizes}
    model.graph.initializer.extend(numpy_helper.from_array(np.ones(s, "f"), n) for n, s in stored.items())
    result = ot.compare(model, "openvino")
    assert result.ok and result.inputs["x"].shape == (1, 5, *sizes)
    assert any("even on the reference" in note for note in result.notes)
