"""Every backend goes through every verb. A new one needs only a row in `FAULTS`."""

import shutil
import subprocess
import sys

import onnx
import pytest

import onnxtool as ot
from onnxtool.backends import catalog
from tests.support import missing, parse, target

HEALTHY = parse("g (float[1,4] x) => (float[1,4] y) { a = Relu(x)\n y = Add(a, x) }", opset=17)
DET = "(float[2,2] x) => (float y) { a = Relu(x)\n guilty = Det(a)\n y = Add(guilty, guilty) }"
HARD_SWISH = "(float[1,4] x) => (float[1,4] y) { a = Relu(x)\n guilty = HardSwish(a)\n y = Add(guilty, x) }"
# For each backend, a model in which it refuses the node `guilty`, and which `fix` can mend.
FAULTS = {
    "onnxruntime": "(double[1,4] x) => (double[1,4] y) { guilty = Atan(x)\n y = Add(guilty, x) }",
    "openvino": DET,
    "iree": "(float[2,4] x) => (float[1,2,4] y) { guilty = Unsqueeze<axes=[0]>(x)\n y = Neg(guilty) }",
    "onnx-mlir": DET,
    "qnn": DET,
    "webgpu": DET,
    "tensorrt-rtx": DET,
    "opencv": "(float[1,2,3,3] x) => (float[1,2,1,1] y) { guilty = GlobalLpPool(x)\n y = Neg(guilty) }",
    "tract": DET,
    "tvm": DET,
    "ezpc": "(float[1,4] x) => (float[1,4] y) { a = Relu(x)\n guilty = Mean(a, x)\n y = Add(guilty, x) }",
    "subclass": HARD_SWISH,
    "command": HARD_SWISH,
}
OPSETS = {"iree": 11}
COMPILER = """import sys
if b'"\\tHardSwish' in open(sys.argv[1], 'rb').read():  # the field op_type
    sys.exit('error: unsupported op HardSwish')"""
LACKING = {"HardSwish"}


class Picky(ot.Backend):
    """As short as the manual's."""

    name = "picky"

    def load(self, path):
        from onnx.reference import ReferenceEvaluator

        if lacking := LACKING & {node.op_type for node in onnx.load(path).graph.node}:
            raise RuntimeError(f"no kernel for {min(lacking)}")
        return ReferenceEvaluator(str(path))

    def execute(self, loaded, inputs):
        return dict(zip(loaded.output_names, loaded.run(None, dict(inputs)), strict=True))


@pytest.fixture(params=FAULTS)
def case(request):
    name = request.param
    if name == "subclass":
        backend = Picky()
    elif name == "command":
        backend = ot.Command([sys.executable, "-ISc", COMPILER, "{model}"], name="mycc")
    else:
        backend = target(name)
    if name == "onnx-mlir" and backend.predicts:
        pytest.skip("onnx-mlir is not installed, and no package of it exists")
    return backend, parse(f"g {FAULTS[name]}", opset=OPSETS.get(name, 17), ir_version=8)


def test_every_backend_has_a_case():
    assert set(catalog.names()) <= set(FAULTS)


def test_check_compile_compare_and_sweep(case, tmp_path):
    backend, broken = case
    assert ot.check(HEALTHY, backend).ok
    (row,) = ot.check(broken, backend).findings
    assert row.output == "guilty" and "onnxtool-" not in row.detail
    if backend.runs_models:
        assert ot.compare(HEALTHY, backend).ok
        assert [row.output for row in ot.compare(broken, backend).findings] == ["guilty"]
    (tmp_path / "zoo").mkdir()
    for name, model in {"broken": broken, "healthy": HEALTHY}.items():
        onnx.save(model, tmp_path / "zoo" / f"{name}.onnx")
    assert ot.sweep(tmp_path / "zoo", [backend], jobs=1).models["status"].tolist() == ["refused", "ok"]
    if backend.name == "tvm" and not any(map(shutil.which, ["clang", "gcc"])):
        with pytest.raises(ot.BackendError, match="C compiler"):
            ot.compile(HEALTHY, backend)
        missing("a C compiler")
    assert ot.compile(HEALTHY, backend, out=tmp_path / "built").ok
    assert not ot.compile(broken, backend).ok


def test_reduce_and_fix(case, tmp_path):
    backend, broken = case
    (made,) = ot.reduce(broken, backend, out=tmp_path).reproducers
    assert [node.output for node in made.model.graph.nodes] == ["guilty"]
    fixed = ot.fix(broken, backend)
    assert fixed.ok and fixed.history and ot.check(fixed.model, backend).ok
    if backend.predicts:
        return

    def reproduce():
        alone = "import runpy, sys; sys.modules['onnxtool'] = None; runpy.run_path('reproduce.py')"
        return subprocess.run([sys.executable, "-c", alone], cwd=tmp_path, capture_output=True, text=True)

    if backend.name == "iree" and not shutil.which("iree-compile"):
        missing("iree-compile on the PATH")
    shown = reproduce()
    assert shown.returncode != 0 and "ModuleNotFoundError" not in shown.stderr
    ot.fix(made.model, backend).model.save(tmp_path / "mended.onnx")
    (tmp_path / "mended.onnx").replace(tmp_path / "model.onnx")
    assert (mended := reproduce()).returncode == 0, mended.stderr
