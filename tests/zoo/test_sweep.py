import itertools
import os
from collections import Counter

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxtool as ot
from onnxtool.zoo.tally import order
from tests.platforms import SEGFAULT, WINDOWS, posix_only, python
from tests.support import CASES, parse
from tests.zoo.helpers import Watched, chain, column, weighted, write, write_external


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    models = {
        "a/model.onnx": chain("Relu", "Abs"),
        "b/model.onnx": chain("Relu", "lab.Fold"),
        "b/twice.ONNX": chain("Relu", "lab.Fold", "lab.Spin"),
        "double.onnx": chain("Atan", dtype="double"),
        "fusion.onnx": (CASES / "ort_relu_clip_fusion.onnx").read_bytes(),
        "0-old.onnx": chain("Relu", opset=3),
        "broken.onnx": b"",
        "notes.txt": b"no model",
        "labels.xml": b"<annotation/>",
        ".ipynb_checkpoints/model.onnx": chain("Relu"),
        "a/._model.onnx": b"\0\5\26\7",
    }
    folder = write(tmp_path_factory.mktemp("zoo [1]"), models)
    if not WINDOWS:
        (folder / "a" / "loop").symlink_to(folder)
    return folder


@pytest.fixture(scope="module")
def result(zoo):
    return ot.sweep(zoo, ["onnxruntime"])


def test_a_row_for_each_model(result):
    assert column(result, "status") == {
        "a/model.onnx": "ok",
        "b/model.onnx": "refused",
        "b/twice.ONNX": "refused",
        "broken.onnx": "unreadable",
        "double.onnx": "refused",
        "fusion.onnx": "refused",
    }
    assert list(result.models.ok) == [True] + [False] * 5
    assert column(result, "ops")["b/model.onnx"] == ["Relu", "lab.Fold"]
    assert list(result.models.unsupported) == [[], ["lab.Fold"], ["lab.Fold", "lab.Spin"], [], ["Atan"], []]
    assert column(result, "causes")["fusion.onnx"] == ["combination"]
    assert "empty" in column(result, "error")["broken.onnx"]
    assert result.skipped == ["0-old.onnx"]
    assert not result.ok and len(result.problems) == 5


def test_ops_and_totals(result):
    ops = result.ops.set_index("op")
    assert list(ops.models) == sorted(ops.models, reverse=True)
    assert list(ops.loc["Relu"]) == [4, "supported"]
    assert list(ops.loc["lab.Fold"]) == [2, "unsupported"]
    assert list(ops.loc["Atan"]) == [1, "partial"]  # only float64 is refused
    totals = result.totals.iloc[0]
    assert (totals.models, totals.supported, totals.compiled, totals.supported_yet_failing) == (6, 2, 1, 1)
    assert (totals.unsupported, totals.undiagnosed, totals.unreadable) == (3, 0, 1)


def test_priorities(result):
    plan = result.priorities
    assert list(plan.op) == ["Atan", "lab.Fold", "lab.Spin"]
    assert list(plan.compiled_after) == [2, 3, 4]
    assert list(plan.blocks) == [1, 2, 1]


def test_ops_that_only_help_together_come_before_a_lesser_one():
    needs = [frozenset("AB")] * 5 + [frozenset("C")] * 2 + [frozenset("DEFGH")] * 6
    gains = order(needs)
    assert list(gains.items())[:3] == [("A", 0), ("B", 5), ("C", 2)]


@given(st.lists(st.frozensets(st.sampled_from("ABCDEF"), min_size=1)))
def test_each_step_counts_the_models_that_it_frees(needs):
    gains = order(needs)
    assert set(gains) == set().union(*needs)
    for steps, freed in enumerate(itertools.accumulate(gains.values()), 1):
        assert freed == sum(need <= set(list(gains)[:steps]) for need in needs)


def test_backends_side_by_side_and_ops_in_bodies_and_functions():
    files = [CASES / "ov_if_branch_det.onnx", CASES / "ov_local_function.onnx"]
    result = ot.sweep(files, ["onnxruntime", "openvino"])
    assert list(result.models.ok) == [True, False, True, False]
    assert result.models.unsupported[1] == ["Det"]
    assert list(result.ops.set_index("op").loc["Det"]) == [1, "supported", "unsupported"]
    assert "local.Gate" not in result.models.ops[2]


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("*/model.onnx", ["a/model.onnx", "b/model.onnx"]),
        ("b/*", ["model.onnx", "twice.ONNX"]),
        ("double.onnx", ["double.onnx"]),
        (
            ["a/model.onnx", "b", "b/model.onnx", "gone.onnx"],
            ["a/model.onnx", "b/model.onnx", "b/twice.ONNX", "gone.onnx"],
        ),
    ],
)
def test_patterns_and_lists(zoo, monkeypatch, source, names):
    monkeypatch.chdir(zoo)
    assert list(ot.sweep(source).models.model) == names


def test_models_in_memory():
    assert list(ot.sweep([chain("Relu"), chain("Abs")]).models.model) == ["g", "g (2)"]


@posix_only("pipes in folders, and names that are not Unicode")
def test_odd_files(tmp_path):
    write(tmp_path, {os.fsdecode(b"caf\xe9.onnx"): b"junk"})
    os.mkfifo(tmp_path / "pipe.onnx")
    (tmp_path / "dangling.onnx").symlink_to("nowhere")
    result = ot.sweep(tmp_path, out=tmp_path / "out")
    assert column(result, "status") == dict.fromkeys(
        ["caf\\xe9.onnx", "dangling.onnx", "pipe.onnx"], "unreadable"
    )


def test_one_model_or_the_first_few(zoo):
    assert list(ot.sweep(zoo, model="twice").models.model) == ["b/twice.ONNX"]
    assert list(ot.sweep(zoo, model="model.onnx").models.model) == ["a/model.onnx", "b/model.onnx"]
    first = ot.sweep(zoo, first=2)
    assert (list(first.models.model), first.skipped) == (["a/model.onnx", "b/model.onnx"], ["0-old.onnx"])
    assert list(ot.sweep(zoo, first=1, skip_deprecated=False).models.model) == ["0-old.onnx"]


def test_an_old_opset_that_no_node_uses_is_not_deprecated():
    text = "g (float[1] x) => (float[1] y) { y = ai.onnx.ml.Binarizer(x) }"
    assert not ot.sweep([parse(text, opset=1, ai_onnx_ml=1)]).skipped


def test_ops_only_compiles_nothing_but_asks_a_table(zoo, tmp_path):
    backend = Watched(tmp_path / "diary")
    (tmp_path / "npu.txt").write_text("Relu\nAbs\n")
    result = ot.sweep(zoo, [backend, ot.OpTable(tmp_path / "npu.txt")], ops_only=True, first=2)
    assert not backend.compiled()
    assert list(result.models.status) == ["untried", "ok", "untried", "refused"]
    assert list(result.models.evidence[1::2]) == ["table", "table"]
    assert "1 predicted to compile" in result.headline


def test_flags_reach_their_model_only(tmp_path):
    folder = write(tmp_path / "zoo", {"gpt2-10.onnx": chain("Relu"), "bert.onnx": chain("Relu")})
    picky = ot.Command(python("sys.exit(sys.argv[2:] != ['-O1', 'a b'])", "{model}"), name="picky")
    for flags in ({"gpt2-*": "-O1 'a b'"}, {"gpt2-10.onnx": {"picky": ["-O1", "a b"]}}):
        result = ot.sweep(folder, picky, flags=flags, out=tmp_path / "out")
        assert column(result, "ok") == {"bert.onnx": False, "gpt2-10.onnx": True}
        assert column(result, "flags")["gpt2-10.onnx"] == ["-O1", "a b"]
    assert not ot.sweep(folder, picky, out=tmp_path / "out").models.ok.any()


def test_a_crash_a_hang_and_too_much_memory_cost_a_row_each(tmp_path):
    folder = write(
        tmp_path / "zoo",
        {f"{name}.onnx": chain("Relu", note=name) for name in ("crash", "hang", "hog", "last")},
    )
    backend = Watched(tmp_path / "diary")
    result = ot.sweep(
        [folder / name for name in ("crash.onnx", "hog.onnx", "last.onnx")], backend, memory="500MB", jobs=1
    )
    assert column(result, "status") == {"crash.onnx": "crash", "hog.onnx": "memory", "last.onnx": "ok"}
    assert SEGFAULT in column(result, "error")["crash.onnx"]
    hung = ot.sweep(folder, backend, model="hang", timeout=0.2)
    assert (hung.models.status[0], hung.totals.undiagnosed[0], hung.ops.onnxruntime[0]) == (
        "timeout",
        1,
        "unknown",
    )


def test_results_are_kept_by_content_version_and_options(tmp_path):
    folder = write(tmp_path / "zoo", {"a.onnx": chain("Relu"), "b.onnx": chain("Abs")})
    write_external(folder / "c.onnx", weighted())

    def compiled(release="1", **options):
        (tmp_path / "diary").unlink(missing_ok=True)
        backend = Watched(tmp_path / "diary", release)
        assert ot.sweep(folder, backend, out=tmp_path / "out", **options).ok
        return sorted(backend.compiled())

    assert compiled() == ["a", "b", "c"]
    assert compiled() == []
    (folder / "a.onnx").rename(folder / "moved.onnx")
    assert compiled() == []
    before = (folder / "b.onnx").stat()
    write(folder, {"b.onnx": chain("Neg")})
    os.utime(folder / "b.onnx", ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / "c.onnx.data").write_bytes(bytes(8000))
    assert compiled() == ["b", "c"]
    for change in ({"release": "2"}, {"timeout": 100}, {"fresh": True}):
        assert compiled(**change) == ["b", "c", "moved"]


def test_missing_weights_are_looked_for_again(tmp_path):
    write_external(tmp_path / "m.onnx", weighted())
    (tmp_path / "m.onnx.data").rename(tmp_path / "away")
    row = ot.sweep(tmp_path, "onnxruntime", out=tmp_path / "out").models.iloc[0]
    assert (row.status, row.ops) == ("unreadable", ["Add"]) and "m.onnx.data" in row.error
    (tmp_path / "away").rename(tmp_path / "m.onnx.data")
    assert ot.sweep(tmp_path, "onnxruntime", out=tmp_path / "out").ok


def test_openvino_ir(tmp_path):
    onnx.save(weighted(), tmp_path / "m.onnx")
    assert ot.compile(tmp_path / "m.onnx", "openvino", out=tmp_path / "ir" / "m.xml").ok
    for reused in (0, 1):
        result = ot.sweep(tmp_path / "ir", ["openvino", "onnxruntime"], out=tmp_path / "out")
        assert (list(result.models.status), result.reused) == (["ok", "unreadable"], reused)
    assert Counter(result.ops.op) == {"Add": 1}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "duble.onnx"}, "Did you mean 'double.onnx'"),
        ({"flags": {"nothing": "-O1"}}, "no model 'nothing'"),
        ({"flags": {"double": {"iree": "-O1"}}}, "not swept"),
        ({"first": 0}, "1 or more"),
        ({"jobs": 0}, "1 or more"),
        ({"timeout": -1}, "above 0"),
        ({"memory": 4}, "4GB"),
        ({"memory": "lots"}, "4GB"),
        ({"executor": "dask"}, "concurrent.futures"),
    ],
)
def test_bad_options(zoo, options, words):
    with pytest.raises(ot.InputError, match=words):
        ot.sweep(zoo, **options)


def test_nothing_to_sweep(tmp_path):
    with pytest.raises(ot.InputError, match="no model in"):
        ot.sweep(tmp_path)
    with pytest.raises(ot.InputError, match="no folder or file"):
        ot.sweep(tmp_path / "gone")
    only_old = ot.sweep([chain("Relu", opset=1)], "onnxruntime", out=tmp_path)
    assert only_old.models.empty and "Skipped 1 deprecated" in repr(only_old)
