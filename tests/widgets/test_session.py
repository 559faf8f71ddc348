"""The explorer's state, with no widget."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import onnxtool as ot
from onnxtool.core import progress
from onnxtool.core.errors import Cancelled
from onnxtool.widgets.rewrites import Rewrites
from onnxtool.widgets.session import Session
from tests.support import CASES
from tests.widgets import converted

TEXT = """<ir_version: 10, opset_import: ["": 18]>
g (float[n, 2] x) => (float[n, 2] y) { a = HardSwish(x) b = Softsign(a) c = Sub(b, x) y = Relu(c) }"""
BASICS = "Add Mul Max Min Div Abs Neg"


@pytest.fixture(scope="module")
def backends(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    for name, ops in {"one": "Relu Sub", "other": "Softsign Sub HardSwish"}.items():
        (folder / f"{name}.txt").write_text("\n".join(f"{BASICS} {ops}".split()))
    return [str(folder / "one.txt"), ot.OpTable(folder / "other.txt"), "onnxruntime"]


def opened(source, backend):
    session = Session(source, ot.load(source), backend)
    return session, Rewrites(session)


def cancelled(work, when):
    """Cancel as the user would, once `when(number of reports so far)`. Returns the exception, if in time."""
    reports = []

    def on_progress(*report):
        reports.append(report)
        if when(len(reports)):
            watcher.cancel()

    try:
        with progress.watching(watcher := progress.Watcher(on_progress=on_progress)):
            work()
    except Cancelled as stop:
        return stop
    return None


def rebuilt(rewrites, path):
    """What Save writes, and what the printed Python does."""
    rewrites.save(path)
    saved = path.read_bytes()
    path.unlink()
    exec(rewrites.python(), dict(vars(sys.modules["__main__"])))
    return saved, path.read_bytes()


ACTIONS = ["backend", "flags", "inputs", "shapes", "check", "fix", "apply", "apply", "undo", "flip", "cancel"]


@settings(max_examples=15, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 2)), min_size=4, max_size=10))
@example([("apply", 1), ("backend", 1), ("fix", 0), ("backend", 0), ("inputs", 1), ("fix", 0), ("undo", 0)])
@example([("shapes", 2), ("backend", 2), ("fix", 0), ("backend", 0), ("apply", 0), ("flip", 1), ("check", 0)])
def test_results_belong_to_the_state_and_the_python_rebuilds_what_is_saved(backends, actions):
    session, rewrites = opened(onnx.parser.parse_model(TEXT), backends[0])
    stack, checked = [session.opened], {}

    def facts():
        now = session.settings
        return session.model, now.backend, now.flags, now.shapes

    def apply(number):
        if findings := rewrites.test().findings:
            offer = rewrites.offer(findings[number % len(findings)])
            if offer.proposal:
                rewrites.apply(offer)

    for action, number in actions:
        if action == "backend":
            session.change(backend=backends[number])
        elif action == "flags" and session.settings.backend == "onnxruntime":
            session.change(flags=["", "--level=none", "--level=basic"][number])
        elif action == "inputs":
            session.give(inputs={"x": np.full((2, 2), number, np.float32)} if number else None)
        elif action == "shapes":
            session.change(shapes=[{}, {"n": 2}, {"x": (2, 2)}][number])
        elif action == "check":
            result = session.run("check", session.state(runs=False), ot.check)
            checked[result] = facts()
            assert session.latest is result
        elif action == "fix":
            rewrites.fix_all()
        elif action == "apply":
            apply(number)
        elif action == "cancel":
            cancelled(rewrites.fix_all, lambda reports, most=3 * number: reports > most)
        elif action == "flip":
            session.show_opened(bool(number))
        elif action == "undo" and stack[1:]:
            rewrites.undo()
            stack.pop()

        newest = session.rewritten or session.opened
        if newest is not stack[-1]:
            assert action in ("fix", "apply", "cancel")
            stack.append(newest)
        assert bool(rewrites.history) == bool(stack[1:])
        assert session.model.name.endswith("-rewritten") == (session.model is not session.opened)
        if (result := session.results().get("check")) is not None:
            assert checked[result] == facts()
        for result in session.results().values():
            nodes = session.model.graph.nodes
            assert all(nodes[row.node].output == row.output for row in result.findings if row.op)
        if (tested := rewrites.tested) is not None:
            assert tested.model.graph.proto.graph.node == session.model.graph.proto.graph.node
            assert tested.backend == ot.backend(session.settings.backend).name

    if stack[1:]:
        with tempfile.TemporaryDirectory() as folder:
            saved, again = rebuilt(rewrites, Path(folder) / "fixed.onnx")
        assert saved == again
        assert onnx.load_from_string(saved).graph.node == stack[-1].graph.proto.graph.node


def test_the_python_carries_the_original_among_other_steps(tmp_path):
    (table := tmp_path / "ops.txt").write_text("Cast\nMul\nSqrt\nSub")
    session, rewrites = opened(converted.HALF, "onnxruntime")
    session.give(original=converted.ORIGINAL, inputs=converted.INPUTS)
    assert not rewrites.offer(rewrites.test().findings[0]).proposal
    assert "result = ot.compare(" in rewrites.python()
    assert rewrites.fix_all().ok and rewrites.fix_all() is rewrites.tested
    recovered = rebuilt(rewrites, tmp_path / "fixed.onnx")
    session.give(original=None)
    session.change(backend=str(table))
    assert rewrites.fix_all().ok and "ot.Repair(result.model" in rewrites.python()
    both = rebuilt(rewrites, tmp_path / "fixed.onnx")
    assert recovered[0] == recovered[1] != both[0] == both[1]
    rewrites.undo()
    assert rebuilt(rewrites, tmp_path / "fixed.onnx") == recovered
    rewrites.undo()
    assert session.rewritten is None


def test_the_python_names_only_what_exists(backends, monkeypatch, tmp_path):
    proto, main = onnx.parser.parse_model(TEXT), sys.modules["__main__"]
    monkeypatch.setattr(main, "net", proto, raising=False)
    monkeypatch.setattr(main, "batch", np.ones((3, 2), np.float32), raising=False)
    session, rewrites = opened(proto, backends[0])
    session.type_in("inputs", "batch")
    assert rewrites.fix_all().inputs["x"].shape == (3, 2)
    assert f"ot.Repair(net, {backends[0]!r}, inputs=batch)" in rewrites.python()
    main.net = main.batch = "something else"
    assert len(set(rebuilt(rewrites, tmp_path / "fixed.onnx"))) == 1

    _, rewrites = opened(ot.samples.load("denoiser"), "onnxruntime")
    rewrites.test()
    assert "ot.Repair(ot.samples.load('denoiser'), 'onnxruntime')" in rewrites.python()


def test_a_result_goes_when_its_inputs_change_on_disk_or_in_the_notebook(monkeypatch, tmp_path):
    session, _ = opened(onnx.parser.parse_model(TEXT), "onnxruntime")
    file, main = tmp_path / "x.npy", sys.modules["__main__"]
    np.save(file, np.ones((1, 2), np.float32))
    monkeypatch.setattr(main, "batch", np.ones((1, 2), np.float32), raising=False)
    more = np.ones((4, 2), np.float32)
    (folder := tmp_path / "samples").mkdir()
    np.savez(folder / "first.npz", x=main.batch)
    for name, change in {
        str(file): lambda: np.save(file, more),
        str(folder): lambda: np.savez(folder / "first.npz", x=more),
        "batch": lambda: setattr(main, "batch", more),
    }.items():
        session.type_in("inputs", name)
        result = session.run("compare", session.state(), ot.compare)
        session.read_again()
        assert session.latest is result
        change()
        session.read_again()
        assert session.latest is None
        assert session.run("compare", session.state(), ot.compare).inputs["x"].shape == (4, 2)


def test_an_offer_does_not_outlive_its_settings(backends):
    session, rewrites = opened(onnx.parser.parse_model(TEXT), backends[0])
    offer = rewrites.offer(rewrites.test().findings[0])
    session.change(backend=backends[1])
    with pytest.raises(ot.InputError, match="Pick the problem again"):
        rewrites.apply(offer)


def test_a_cancelled_fix_keeps_the_problems_that_it_saw_and_none_of_its_steps():
    session, rewrites = opened(CASES / "ort_three_culprits.onnx", "onnxruntime")
    rewrites.test()
    stop = cancelled(rewrites.fix_all, lambda _: rewrites._spare.repair.history)
    assert stop.result is session.latest
    assert (session.rewritten, stop.result.incomplete) == (None, True)
    assert "as it was (incomplete)" in stop.result.headline
    assert stop.result.findings
    assert all(session.model.graph.nodes[row.node].op == row.op for row in stop.result.findings)
