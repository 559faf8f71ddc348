"""Plants values that are easy to recognise, and searches every byte of the report for them."""

import json
import os
import subprocess
import sys
import typing

import numpy as np
import onnx
import openvino
import pytest
from onnx import helper, numpy_helper
from openvino import opset13

import onnxtool as ot
from onnxtool.cli.main import main
from onnxtool.diagnose.reduce.draws import Draw, Kind
from tests import ir
from tests.diagnose.reduce.test_verb import script
from tests.flawed import Flawed
from tests.support import parse

F = np.array([7.654321, -3.141517, 1.234567, 5.432109], np.float32)
I = np.array([918273645, 192837465, 564738291, 675849302])  # noqa: E741
WORDS = ["SECRETalice", "SECRETbob"]
NEEDLES = [
    b"SECRET",
    *(x.tobytes() for x in (*F, *F.astype(np.float64), *I)),
    *(f"{abs(x):.7f}"[:7].encode() for x in F),
    *(str(x).encode() for x in I),
    *(onnx.AttributeProto(i=x).SerializeToString()[1:] for x in I),
]
FLOATS, INTS = (", ".join(map(str, numbers)) for numbers in (F, I))
ML = "ai.onnx.ml"


def leaks(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    needles = [*NEEDLES, os.fsencode(folder.parent), os.fsencode(sys.prefix)]
    return [(path.name, needle) for path in files for needle in needles if needle in path.read_bytes()]


class Quoting(ot.Backend):
    """Refuses the op `op`, and quotes the whole model as it does."""

    name = "quoting"

    def __init__(self, op):
        self.op = op

    def load(self, path):
        model = onnx.load(path)
        if f'op_type: "{self.op}"' in str(model):
            raise RuntimeError(f"cannot do {self.op}\n{model}")


def one_node(op, domain="", inputs=("x",), **attributes):
    model = parse("g (float[1, 4] x) => (float[1, 4] y) { y = Neg(x) }")
    model.graph.node[0].CopyFrom(helper.make_node(op, inputs, ["y"], domain=domain, **attributes))
    if domain:
        model.opset_import.add(domain=domain, version=3)
    return op, model


def stored(op, array):
    _, model = one_node(op, inputs=["x", "w"])
    model.graph.initializer.append(numpy_helper.from_array(array, "w"))
    return op, model


def sparse():
    _, model = one_node("Add", inputs=["x", "w"])
    parts = numpy_helper.from_array(F[:2], "w"), numpy_helper.from_array(np.array([1, 3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [4]))
    return "Add", model


def damaged():
    op, model = stored("Add", F)
    model.graph.initializer[0].dims[:] = [3]
    return op, model


def in_function():
    text = f"""<ir_version: 10, opset_import: ["": 19, "my": 1]>
        g (float[4] x) => (float[4] y) {{ y = my.F<w = [{FLOATS}], axis = -1>(x) }}
        <domain: "my", opset_import: ["": 19]>
        F <w, axis, v: floats = [{FLOATS}]> (x) => (y) {{
            a = Constant<value_floats: floats = @w>()
            b = Constant<value_floats: floats = @v>()
            c = Constant<value_float = {F[0]}>()
            s = Sum(x, a, b, c)
            y = Softmax<axis: int = @axis>(s)
        }}"""
    return "Sum", onnx.parser.parse_model(text)


def remarked():
    op, model = one_node("Neg", name="/home/SECRET/net.py")
    model.graph.name = "C:\\Users\\SECRET\\net.onnx"
    model.graph.node[0].input[0] = model.graph.input[0].name = "/home/SECRET/x.npy"
    model.graph.doc_string = model.graph.input[0].doc_string = model.graph.node[0].doc_string = "SECRET"
    return op, model


def text(op, nodes):
    return op, parse(f"g (float[4] x, bool c) => (float[4] y) {{ {nodes} }}")


BRANCH = f"b () => (float[4] z) <float[4] w = {{{FLOATS}}}> {{ z = Add(x, w) }}"
MODELS = {
    "initializer": stored("Add", F),
    "large": stored("Add", np.tile(F, (2000, 1))),
    "single number": stored("Mul", F[0]),
    "one number repeated": stored("Mul", np.full(4, F[0])),
    "double": stored("Add", F.astype(np.float64)),
    "small table": stored("Add", I),
    "indices": stored("Gather", I),
    "strings": stored("Equal", np.array(WORDS, object)),
    "sparse": sparse(),
    "damaged": damaged(),
    "function": in_function(),
    "remarks": remarked(),
    "constant": text("Add", f"w = Constant<value_floats = [{FLOATS}]>()\n y = Add(x, w)"),
    "learned clip": text("Clip", f"w = Constant<value_float = {F[0]}>()\n y = Clip(x, , w)"),
    "computed": text("Add", f"w = Constant<value_floats = [{FLOATS}]>()\n v = Abs(w)\n y = Add(x, v)"),
    "body": text("Add", f"y = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c)"),
    "svm": one_node("SVMRegressor", ML, support_vectors=F, rho=F[:1], kernel_params=[F[0], 0.0, 3.0]),
    "forest": one_node("TreeEnsembleClassifier", ML, nodes_values=F, classlabels_strings=WORDS),
    "labels": one_node("LabelEncoder", ML, keys_int64s=I, values_strings=WORDS, default_string=WORDS[0]),
    "vocabulary": one_node("TfIdfVectorizer", pool_strings=WORDS, weights=F, mode="TF"),
    "custom": one_node("Own", "my", vocab=WORDS[0], table=I, gain=F[0], t=numpy_helper.from_array(F)),
}


@pytest.mark.parametrize("kind", MODELS)
def test_no_stored_value_is_in_the_report(kind, tmp_path):
    op, model = MODELS[kind]
    result = ot.reduce(model, Quoting(op), out=tmp_path / "report")
    assert result.reproducers and not any(made.withheld for made in result.reproducers)
    assert not leaks(tmp_path / "report")
    if kind != "remarks":
        ot.reduce(model, Quoting(op), out=tmp_path / "report", random_weights=False)
        assert leaks(tmp_path / "report")


def test_settings_stay():
    model = parse("""g (float[1, 1, 8, 8] x) => (float[1, 1, 4, 4] y)
        <float[4] s = {1, 1, 0.625, 0.625}> {
        y = Resize<mode = "cubic", cubic_coeff_a = -0.6125>(x, , s)
    }""")
    (made,) = ot.reduce(model, Quoting("Resize")).reproducers
    assert made.weights == "none" and made.model.to_onnx().graph.node[0] == model.graph.node[0]
    assert made.model.weight("s").tolist() == [1, 1, 0.625, 0.625]


def test_inputs_and_what_is_computed_from_them_are_replaced(tmp_path):
    model = parse("g (float[4] x) => (float[4] y) { a = Abs(x)\n y = Neg(a) }")
    result = ot.reduce(model, Flawed("Neg", "Identity"), inputs={"x": F}, out=tmp_path / "report")
    (made,) = result.reproducers
    np.testing.assert_array_equal(made.expected["y"], -made.inputs["a"])
    assert not np.isin(made.inputs["a"], abs(F)).any() and not leaks(tmp_path / "report")


def test_an_error_that_quotes_an_input(tmp_path):
    model = parse("g (float[9] x, int64[4] i) => (float[4] y) { y = Gather(x, i) }")
    result = ot.reduce(model, "onnxruntime", inputs={"i": I}, out=tmp_path / "report")
    assert "out of data bounds" in script(tmp_path / "report").stderr
    assert str(I[0]) in result.findings[0].message + result.findings[0].detail
    assert not leaks(tmp_path / "report")


@pytest.mark.parametrize(
    "x",
    [
        np.array([0.3, np.nan, 0.7, 0.2]),
        np.array([0.3, 2.5, 7.7, -9.2]),
        np.array([0.0, 1.3, 0.0, -9.2]),
        np.array([1e-30, 1.3, 4e3, 9.2]),
    ],
    ids=["nan", "half", "zero", "tiny"],
)
def test_a_fault_that_needs_a_special_kind_of_number_is_kept(x):
    class Touchy(Flawed):
        def execute(self, loaded, inputs):
            if any((np.isnan(v) | (v % 1 == 0.5) | (abs(v) < 1e-20)).any() for v in inputs.values()):
                raise RuntimeError("cannot do this number")
            return super().execute(loaded, inputs)

    model = parse("g (double[4] x) => (double[4] y) { y = Neg(x) }")
    (made,) = ot.reduce(model, Touchy("", ""), inputs={"x": x}).reproducers
    assert not made.withheld and not np.isin(made.inputs["x"], x[[0, 3]][x[[0, 3]] != 0]).any()


def test_values_that_the_fault_needs_are_written_only_when_asked_for(tmp_path):
    code = f"import sys; sys.exit({F[0].tobytes()!r} in open(sys.argv[1], 'rb').read())"
    (tmp_path / "cc.py").write_text(code)
    onnx.save(MODELS["initializer"][1], tmp_path / "net.onnx")
    backend = ot.Command([sys.executable, "-S", str(tmp_path / "cc.py"), "{model}"])
    report = tmp_path / "report"
    ot.reduce(tmp_path / "net.onnx", backend, out=report, random_weights=False)
    assert {name for name, _ in leaks(report)} == {"model.onnx", "README.md"}
    result = ot.reduce(tmp_path / "net.onnx", backend, out=report)
    assert "cannot be shared" in result.headline and "random_weights=False" in result.notes[0]
    assert sorted(path.name for path in report.iterdir()) == ["README.md", "log.txt", "versions.txt"]
    assert not leaks(report)
    moved = report.rename(tmp_path / "moved")
    onnx.save(MODELS["initializer"][1], moved / "model.onnx")
    with pytest.raises(
        ot.OutputError, match="in the way"
    ):  # a description has no model, so this is the user's
        ot.reduce(tmp_path / "net.onnx", backend, out=moved)


def test_a_fault_of_little_spread_around_a_large_mean_is_kept():
    class Cancelling(Flawed):
        def execute(self, loaded, inputs):
            if any(0 < x.std() < abs(x.mean()) / 1000 for x in inputs.values()):
                raise RuntimeError("negative variance")
            return super().execute(loaded, inputs)

    model = parse("g (float[4] x) => (float[4] y) { y = Neg(x) }")
    (made,) = ot.reduce(model, Cancelling("", ""), inputs={"x": F + 12345}).reproducers
    assert not made.withheld and made.inputs["x"].max() < 12000


def test_an_input_hits_the_new_vocabulary_but_not_in_its_old_places():
    draw, words = Draw(0), [f"word{number}" for number in range(50)]
    vocabulary = draw.like(words)
    draw.look_up({})
    sentence = draw.like(words[:10])
    assert set(sentence) <= set(vocabulary) and sentence != vocabulary[:10]


@pytest.mark.parametrize(
    ("flags", "weights"),
    [([], "random"), (["--random-weights"], "random"), (["--no-random-weights"], "original")],
)
def test_the_command(flags, weights, tmp_path, capsys):
    model = parse(f"g (double[4] x) => (double[4] y) <double[4] w = {{{FLOATS}}}> {{ y = Celu(w) }}")
    onnx.save(model, tmp_path / "net.onnx")
    main(["reduce", str(tmp_path / "net.onnx"), "-b", "onnxruntime", "--json", *flags])
    assert json.loads(capsys.readouterr().out)["reproducers"][0]["weights"] == weights


def test_ir(tmp_path):
    x = ir.parameter("[?,4]")
    node = opset13.add(x, F, name="/home/SECRET/net.py")
    node.get_rt_info()["note"] = "SECRET"
    model = openvino.Model([node], [x])
    model.set_rt_info("SECRET", "owner")
    result = ot.reduce(ir.saved(model, tmp_path, ('"Add"', '"Mystery"')), "openvino", out=tmp_path / "report")
    assert result.reproducers[0].weights == "random" and not leaks(tmp_path / "report")
    assert "Mystery" in script(tmp_path / "report").stderr


def test_the_script_of_a_command_finds_its_files_without_their_paths(tmp_path):
    tools = tmp_path / "SECRET tools"
    tools.mkdir()
    (tools / "my cc.py").write_text("import sys; sys.exit('no Neg')")
    backend = ot.Command([sys.executable, "-S", str(tools / "my cc.py"), "{model}", f"--cache={tools}/cache"])
    report = tmp_path / "report"
    ot.reduce(one_node("Neg")[1], backend, out=report)
    assert not leaks(report)
    assert "set MY_CC_PY_PATH" in script(report).stderr
    env = os.environ | {"MY_CC_PY_PATH": str(tools / "my cc.py")}
    assert (
        b"no Neg"
        in subprocess.run([sys.executable, report / "reproduce.py"], env=env, capture_output=True).stderr
    )


def test_the_script_of_a_class_holds_no_remarks_paths_or_idle_attributes(tmp_path):
    class Own(ot.Backend):
        name = "own"

        def __init__(self):
            self.options, self.token = [f"--cache={tmp_path}/cache"], "SECRET"

        def load(self, path):
            """SECRET"""
            raise RuntimeError(f"cannot use /home/SECRET/lib/own.so with {self.options}")  # SECRET

    ot.reduce(one_node("Neg")[1], Own(), out=tmp_path / "report")
    assert not leaks(tmp_path / "report")
    assert "RuntimeError: cannot use" in script(tmp_path / "report").stderr


def test_a_flag_with_a_path(tmp_path):
    backend = ot.backend("openvino", flags=[f"CACHE_DIR={tmp_path / 'cache'}"])
    ot.reduce(one_node("Mystery", "my")[1], backend, out=tmp_path / "report")
    assert not leaks(tmp_path / "report") and "Mystery" in script(tmp_path / "report").stderr


@pytest.mark.parametrize("kind", typing.get_args(Kind))
def test_every_type_can_be_drawn(kind):
    draw = Draw(0)
    draw.kind = kind
    for number in set(onnx.TensorProto.DataType.values()) - {0, onnx.TensorProto.STRING}:
        real = np.array([[1, 0.25, 1], [0.5, 1, 0.25]]).astype(helper.tensor_dtype_to_np_dtype(number))
        drawn = draw.like(real)
        assert (drawn.dtype, drawn.shape) == (real.dtype, real.shape)
    for dtype in (np.int64, np.uint64, np.float64):
        limits = (np.finfo if dtype is np.float64 else np.iinfo)(dtype)
        assert np.isfinite(draw.like(np.array([limits.min, limits.max, 5], dtype))).all()
