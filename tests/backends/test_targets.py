"""What is particular to OpenCV, tract, TVM and TensorRT for RTX."""

import platform
import shutil
import sys
import tarfile

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.backends import catalog
from tests.support import missing, parse, target

TARGETS = ["opencv", "tract", "tvm", "tensorrt-rtx"]
RELU = parse("g (float[n,4] x) => (float[n,4] y) { y = Relu(x) }")
X = np.array([[-1, 2, -3, 4]], np.float32)


def compiled(model, name):
    if name == "tvm" and not any(map(shutil.which, ["clang", "gcc"])):
        missing("a C compiler")
    return ot.compile(model, target(name))


@pytest.mark.parametrize("name", TARGETS)
def test_an_unknown_op_is_linked_and_explained(name):
    model = parse("g (float[4] x) => (float[4] y) { a = Relu(x)\n b = com.x.Foo(a)\n y = Neg(b) }", com_x=1)
    assert [row.op for row in compiled(model, name).findings] == ["Foo"]
    (row,) = ot.check(model, name).findings
    assert (row.op, row.cause) == ("Foo", "op") and "backtrace" not in row.detail


@pytest.mark.parametrize("name", TARGETS)
def test_an_unknown_flag_is_refused(name):
    with pytest.raises(ot.OnnxToolError, match="--fast"):
        ot.check(RELU, target(name).with_flags("--fast"))


@pytest.mark.parametrize("name", TARGETS)
def test_another_interpreter_runs_the_driver(name):
    backend = target(name, python=sys.executable)
    assert (ot.compare if backend.runs_models else ot.check)(RELU, backend).ok


@pytest.mark.parametrize("name", TARGETS[:3])
def test_outputs_keep_their_names_and_ranks_and_may_be_sizes(name):
    model = parse(
        "g (float[n,4] x) => (int64[2] size, float sum, float[n,2] a, float[n,2] b) { [one] size = Shape(x)\n"
        "[two] sum = ReduceSum<keepdims=0>(x)\n [three] a, b = Split<axis=1, num_outputs=2>(x) }"
    )
    assert ot.compare(model, target(name), inputs={"x": np.tile(X, (3, 1))}).ok


def test_a_platform_without_a_wheel_is_told(monkeypatch):
    def absent(self):
        raise ot.BackendError("No module named 'tract'")

    monkeypatch.setattr("onnxtool.backends.tract.backend.Tract.prepare", absent)
    monkeypatch.setattr("packaging.markers.Marker.evaluate", lambda marker, environment: False)
    assert f"no wheel for {platform.system()}" in catalog.table(["tract"]).note[0]


def test_opencv_says_that_it_writes_nothing():
    built = ot.compile(RELU, target("opencv", flags="--no-fusion --no-winograd"))
    assert built.ok and not built.files and "no compiled form" in built.notes[0]


@pytest.mark.parametrize("file", ["net.nnef.tar", "net.nnef.tgz"])
def test_tracts_archive_runs(file, tmp_path):
    assert ot.compile(RELU, target("tract"), out=tmp_path / file).files == [tmp_path / file]
    import tract

    (y,) = tract.nnef().load(tmp_path / file).into_runnable().run([X])
    assert y.to_numpy().tolist() == [[0, 2, 0, 4]]


def test_tvm_says_that_it_lacks_tar(monkeypatch):
    arm = target("tvm", flags="--mtriple=aarch64-linux-gnu")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(ot.BackendError, match="with tar"):
        ot.compile(RELU, arm)


def test_tvm_builds_for_another_processor():
    if not shutil.which("tar"):
        missing("tar")
    arm = target("tvm", flags="--mtriple=aarch64-linux-gnu --mcpu=cortex-a76 --mattr=+neon")
    (file,) = ot.compile(RELU, arm).files
    with tarfile.open(file) as archive:
        machines = {archive.extractfile(member).read(20)[18] for member in archive}
    assert machines == {183} and not arm.runs_models  # ELF's number for AArch64
    for flag in ("--mcpu=nonesuch", "--mtriple=nonesuch", "--mattr=+nonesuch"):
        with pytest.raises(ot.InputError, match="LLVM"):
            ot.backend("tvm", flags=flag)


def test_open_sizes_are_one_problem_on_tvm():
    model = parse(
        "g (float[n,1,2,2] x) => (float[n,1,4,4] y) <int64[3] rest = {1, 4, 4}> { batch = Shape<end=1>(x)\n"
        "sizes = Concat<axis=0>(batch, rest)\n y = Resize(x, , , sizes) }"
    )
    (row,) = ot.check(model, target("tvm")).findings
    assert row.node is None and "while open: n." in row.message
    assert ot.check(model, "tvm", shapes={"n": 2}).ok


def test_the_node_at_which_tvm_loses_the_sizes_is_blamed_and_not_all_that_miss_them():
    model = parse(
        """g (float[2,4] x) => (float[8] y, float[2,4] z)
        <int64 zero = {0}, int64 one = {1}, int64[1] all = {-1}> {
            size = Shape<start=1>(x)\n n = Squeeze(size)\n steps = Range(zero, n, one)\n f = Cast<to=1>(steps)
            a = Add(x, f)\n b = Relu(a)\n y = Reshape(b, all)\n z = Softmax(a) }"""
    )
    (row,) = ot.check(model, target("tvm")).findings
    assert (row.op, row.cause) == ("Range", "constant") and "limit" in row.message


@pytest.mark.parametrize("name", ["opencv", "tract"])
def test_a_model_that_only_loads_is_not_called_fine(name, tmp_path):
    results = ot.check(RELU, [target(name), "onnxruntime"])
    assert results.backends.verdict.tolist() == ["loads (not run)", "compiles"]
    assert results.headline.endswith(f"on {name} it may still fail when run")
    onnx.save(RELU, tmp_path / "relu.onnx")
    assert ot.sweep(tmp_path, name).headline.endswith(f"1 load (not run) on {name}")


def test_tvms_error_is_linked_to_the_node_that_it_was_importing():
    model = parse(
        "g (float[4] x, int64[2] s) => (float[a,b] y) <int64[1] all = {4}> "
        "{ r = Reshape(x, all)\n y = Reshape(r, s) }"
    )
    assert [row.output for row in compiled(model, "tvm").findings] == ["y"]


def test_the_gpu_decides_on_tensorrt():
    model = parse("g (bfloat16[4,4] x) => (bfloat16[4,4] y) { y = MatMul(x, x) }")
    assert ot.check(model, target("tensorrt-rtx:sm89")).ok
    assert [(row.op, row.cause) for row in ot.check(model, "tensorrt-rtx:SM75").findings] == [
        ("MatMul", "dtype")
    ]
    with pytest.raises(ot.BackendError, match="Choose from: SM75"):
        ot.backend("tensorrt-rtx:SM12")


def test_tensorrt_builds_for_the_range_of_an_open_size():
    model = parse("g (float[1,1,h,h] x) => (float[1,1,k,k] y) { y = MaxPool<kernel_shape=[99,99]>(x) }")
    (row,) = ot.check(model, target("tensorrt-rtx")).findings
    assert row.cause == "shape"
    (engine,) = ot.compile(model, "tensorrt-rtx", flags="--range=h=128:224:512").files
    assert engine.suffix == ".engine" and engine.stat().st_size
    with pytest.raises(ot.InputError, match="no open size height"):
        ot.compile(model, "tensorrt-rtx", flags="--range=height=128:224:512")


def test_tensorrt_takes_a_range_for_a_size_without_a_name():
    model = parse("g (float[1,1,?] x) => (float[1,1,?] y) { y = MaxPool<kernel_shape=[99]>(x) }")
    assert not ot.compile(model, target("tensorrt-rtx")).ok
    assert ot.compile(model, "tensorrt-rtx", flags="--range=x[2]=128:224:512").ok
