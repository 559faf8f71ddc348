"""Models made to mislead the search: every guilty node must be named, and no other."""

import os
import signal
import time

import onnx
import pytest

import onnxtool as ot
from tests.faults import compiles
from tests.platforms import posix_only
from tests.support import CASES, parse

ORT, OV = "onnxruntime", "openvino"
LOOP = """
g (float[2,2,2] x, int64 n) => (float[2,2,2] y) <bool go = {{1}}> {{
  y = Loop(n, go, x) <body = b (int64 i, bool c, float[2,2,2] s) => (bool d, float[2,2,2] r) {{
    d = Identity(c) {}
  }}>
}}"""
TRICKY = {
    "a chain of guilty unnamed nodes": (
        ORT,
        "g (double[2] x) => (double[2] y) { a = Atan(x) b = Atan(a) c = Neg(b) y = Atan(c) }",
        {"a": "dtype", "b": "dtype", "y": "dtype"},
    ),
    "the same op for another type is healthy": (
        ORT,
        "g (double[2] x, float[2] f) => (double[2] y, float[2] z) { y = Atan(x) z = Atan(f) }",
        {"y": "dtype"},
    ),
    "a type that follows a custom op": (
        ORT,
        "g (float[2] x) => (y) { a = acme.Op(x) b = Cast<to = 11>(a) c = Atan(b) y = Cast<to = 1>(c) }",
        {"a": "op", "c": "dtype"},
    ),
    "a guessed type is not held against a node": (
        ORT,
        "g (double[2] x) => (y) { a = acme.ToFloat(x) b = Atan(a) y = Neg(b) }",
        {"a": "op"},
    ),
    "a guessed rank is not held against a node": (
        OV,
        "g (float[8] x, float[1,2,2,2] at) => (y) { a = acme.Image(x) b = GridSample(a, at) y = Relu(b) }",
        {"a": "op"},
    ),
    "a constant that a guilty node would compute": (
        OV,
        """g (float[2,3,4] x) => (y) <int64[1] k = {1}> {
             axes = acme.Axes(k) a = ReduceSum<keepdims = 0>(x, axes) y = Relu(a) }""",
        {"axes": "op"},
    ),
    "a dead twin of a guilty node": (
        OV,
        "g (float[2,2] x) => (float y) { dead = Det(x) y = Det(x) }",
        {"y": "op"},
    ),
    "a sequence between healthy nodes": (
        OV,
        """g (float[2,2] x) => (float y) <int64 k = {0}> {
             s = SequenceConstruct(x, x) a = SequenceAt(s, k) y = Det(a) }""",
        {"y": "op"},
    ),
    "a guilty node that feeds a sequence": (
        OV,
        """g (float[2,2] x) => (y) {
             s = SequenceConstruct(x, x) a = acme.Op(x) t = SequenceInsert(s, a)
             b = ConcatFromSequence<axis = 0, new_axis = 1>(t) y = Det(b) }""",
        {"a": "op", "y": "op"},
    ),
    "a list that a loop fills": (
        OV,
        """g (float[2,2] x, int64 n) => (y) <bool go = {1}> {
             e = SequenceEmpty()
             s = Loop(n, go, e) <body = b (int64 i, bool c, seq(float[2,2]) p) => (bool d, seq(float[2,2]) r)
               { d = Identity(c) r = SequenceInsert(p, x) }>
             a = ConcatFromSequence<axis = 0, new_axis = 1>(s) y = Det(a) }""",
        {"y": "op"},
    ),
    "a healthy Scan around a guilty node": (
        OV,
        """g (float[2,2] h, float[3,2,2] x) => (y) {
             y = Scan(h, x) <num_scan_inputs = 1, body = b (float[2,2] s, float[2,2] e) => (float[2,2] r)
               <float[1] k = {2}> { m = Mul(e, k) a = Det(m) r = Add(s, a) }> }""",
        {"a": "op"},
    ),
    "a function that imports another opset": (
        ORT,
        """g (double[2] x) => (double[2] y) { y = my.F(x) }
           <domain: "my", opset_import: ["": 17]> F (p) => (q) { inner = Atan(p) q = Neg(inner) }""",
        {"inner": "dtype"},
    ),
    "an unused input of a refused type, and a fault behind it": (
        ORT,
        "g (double[2] x, complex64[2] odd, float[2] spare) => (double[2] y) { y = Atan(x) }",
        {None: "dtype", "y": "dtype"},
    ),
    "a weight that is too short is not its readers' fault": (
        ORT,
        "g (double[2] x) => (double[2] y) <double[2] w = {1}> { a = Add(x, w) y = Atan(a) }",
        {None: "weights", "y": "dtype"},
    ),
    "an axis that only a guessed rank puts out of range": (
        ORT,
        """g (float[2] x) => (y) <int64[1] k = {3}> { a = acme.Op(x) b = Unsqueeze(a, k) y = Neg(b) }""",
        {"a": "op"},
    ),
    "guilty nodes in a row inside a body": (
        OV,
        LOOP.format("m = Det(s) w = Mul(s, m) k = Det(w) r = Mul(s, k)"),
        {"m": "op", "k": "op"},
    ),
    "a combination inside a body": (
        ORT,
        LOOP.format(
            "lo = Constant<value = double {-1}>()"
            " w = Cast<to = 11>(s) a = Relu(w) k = Clip(a, lo) r = Cast<to = 1>(k)"
        ),
        {"a": "combination", "k": "combination"},
    ),
    "a combination twice, and a healthy likeness": (
        ORT,
        """g (double[2] x) => (double[2] y) <double lo = {-1}> {
             a = Relu(x) b = Clip(a, lo) c = Neg(b)
             d = Relu(c) e = Clip(d, lo) f = Neg(e) y = Clip(f, lo) }""",
        dict.fromkeys("abde", "combination"),
    ),
    "a node inside a function, for one of its callers": (
        ORT,
        """g (float[2] f, double[2] x) => (float[2] z, double[2] y) { z = my.F(f) y = my.F(x) }
           <domain: "my", opset_import: ["": 18]> F (p) => (q) { inner = Atan(p) q = Neg(inner) }""",
        {"inner": "dtype"},
    ),
    "shapes that do not fit": (
        ORT,
        "g (float[2,3] x, float[4,5] w) => (y) { a = Relu(x) b = MatMul(a, w) y = Tanh(b) }",
        {"b": "shape"},
    ),
    "types that do not fit": (
        ORT,
        "g (float[2] x, int64[2] k) => (y) { a = Add(x, k) y = Tanh(a) }",
        {"a": "dtype"},
    ),
    "a stale declaration": (
        ORT,
        "g (float[2] x) => (float[2] y) <int64[2] a> { a = Relu(x) y = Add(a, x) }",
        {"a": "dtype"},
    ),
    "a missing input, and a fault behind it": (
        ORT,
        "g (double[2] x) => (double[2] y) { a = Add(x, ghost) y = Atan(a) }",
        {"a": "invalid", "y": "dtype"},
    ),
    "repeated names, and a fault behind them": (
        ORT,
        "g (double[2] x) => (double[2] y) { [n] a = Neg(x) [n] y = Atan(a) }",
        {None: "name", "y": "dtype"},
    ),
    "repeated names that the backend does not mind": (
        OV,
        "g (float[2,2] x) => (float y) { [n] a = Neg(x) [n] y = Det(a) }",
        {"y": "op"},
    ),
    "disorder that the backend does not mind": (
        ORT,
        "g (double[2] x) => (double[2] y) { y = Atan(a) a = Neg(x) }",
        {"y": "dtype"},
    ),
    "an input without a rank": (
        OV,
        "g (float[] x) => (float[] y) { a = Relu(x) y = Neg(a) }",
        {None: "shape"},
    ),
}


def verdicts(result):
    found = {problem.output: problem.cause for problem in result.findings}
    assert len(found) == len(result.findings)
    return found


@pytest.mark.parametrize("name", TRICKY)
def test_exactly_the_guilty_are_named(name):
    backend, text, expected = TRICKY[name]
    model = parse(text, acme=1, my=1)
    assert not compiles(model, backend), "the backend has changed"
    assert verdicts(ot.check(model, backend)) == expected


def test_nodes_are_judged_behind_an_ir_version_and_an_opset_that_are_too_new():
    model = parse("g (double[2] x) => (double[2] y) { a = Neg(x) y = Atan(a) }", opset=99, ir_version=99)
    assert ot.check(model, ORT).problems.cause.tolist() == ["ir-version", "opset", "dtype"]


def test_nodes_are_judged_although_the_weights_are_missing(tmp_path):
    model = onnx.load(CASES / "ov_pad_wrap.onnx")
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="gone", size_threshold=200)
    (tmp_path / "gone").unlink()
    assert verdicts(ot.check(tmp_path / "m.onnx", OV)) == {None: "weights", "pad_columns": "attribute"}


def test_a_type_that_the_backend_does_not_take_is_named():
    text = """g (float[1,2] x) => (seq(map(int64,float[])) y) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(x) }"""
    assert "sequence<map<int64,float32>>" in ot.check(parse(text, ai_onnx_ml=1), OV).problems.message.item()


def test_what_cannot_be_judged_is_said():
    result = ot.check(parse(TRICKY["a guessed type is not held against a node"][1], acme=1), ORT)
    assert "1 node, such as b, could not be judged" in result.notes[0]


class Moody(ot.Backend):
    """A user's backend that calls `trouble` with the ops of each model."""

    def __init__(self, trouble):
        self.trouble = trouble

    def load(self, path):
        self.trouble([node.op_type for node in onnx.load(path).graph.node])


CHAIN = "g (float[2] x) => (float[2] y) { a = Relu(x) b = Sin(a) c = Cos(b) y = Neg(c) }"


def test_a_node_that_hangs_the_backend():
    backend = Moody(lambda ops: time.sleep(600 if "Cos" in ops else 0))
    assert verdicts(ot.check(parse(CHAIN), backend, timeout=2)) == {"c": "timeout"}


def test_a_node_that_crashes_the_backend():
    backend = Moody(lambda ops: "Sin" in ops and os.abort())
    assert verdicts(ot.check(parse(CHAIN), backend)) == {"b": "crash"}


@posix_only("a signal that tells a kill from a crash")
def test_a_worker_killed_once_from_outside_blames_no_node(tmp_path):
    def kill_once(ops):
        if not (tmp_path / "done").exists():
            (tmp_path / "done").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    result = ot.check(parse(CHAIN), Moody(kill_once))
    assert verdicts(result) == {None: "crash"}
    assert "from outside" in result.problems.message.item()


def test_disorder_that_the_backend_minds():
    class Strict(ot.Backend):
        def load(self, path):
            onnx.checker.check_model(path)

    assert verdicts(ot.check(CASES / "reader" / "unsorted_nodes.onnx", Strict())) == {None: "order"}


def test_a_backend_that_refuses_everything_blames_no_node():
    result = ot.check(parse(CHAIN), Moody(lambda ops: open("/no/licence")))  # noqa: SIM115
    assert verdicts(result) == {None: "unknown"}
    assert "no node is to blame" in result.problems.message.item()
