"""What is measured once is not measured again, unless the answer may have changed."""

import hashlib
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.backends.onnxruntime.backend import OnnxRuntime
from onnxtool.core import progress
from onnxtool.core.errors import Cancelled
from onnxtool.experiment.trials import Trials
from tests.support import parse

BROKEN = parse(
    "g (double[4] x) => (double[4] y) { a = Atan(x)\n b = Neg(a)\n c = Asin(b)\n d = Abs(c)\n y = Acos(d) }"
)


class Logged(OnnxRuntime):
    """Notes each model that it is given."""

    def __init__(self, log, delay=0):
        super().__init__()
        self.log, self.delay = log, delay
        log.touch()

    def load(self, path):
        with self.log.open("a") as log:
            print(hashlib.sha256(Path(path).read_bytes()).hexdigest(), file=log)
        time.sleep(self.delay)
        return super().load(path)

    def loads(self):
        return Counter(self.log.read_text().split())


@pytest.fixture
def backend(tmp_path):
    return Logged(tmp_path / "loads")


def test_check_then_reduce_and_fix_compile_nothing_twice(backend):
    assert len(ot.check(BROKEN, backend).findings) == 3
    checked = backend.loads()
    assert len(ot.check(BROKEN, backend).findings) == 3
    assert backend.loads() == checked
    assert len(ot.reduce(BROKEN, backend).reproducers) == 3
    assert ot.fix(BROKEN, backend, inputs=np.full(4, 0.3)).ok
    assert {backend.loads()[model] for model in checked} == {1}


def test_a_cancelled_search_shows_what_it_found_and_goes_on(backend):
    def stop_at_last_cause(step, done, total):
        if step == "Finding causes" and done == total - 1:
            watcher.cancel()

    watcher = progress.Watcher(on_progress=stop_at_last_cause)
    with progress.watching(watcher), pytest.raises(Cancelled) as stop:
        ot.check(BROKEN, backend)
    so_far = stop.value.result
    assert so_far.incomplete and not so_far.ok and "incomplete" in so_far.headline
    assert so_far.problems["output"].tolist() == ["a", "c"]
    assert len(ot.check(BROKEN, backend).findings) == 3
    assert set(backend.loads().values()) == {1}


@pytest.mark.parametrize("verb", [ot.compare, ot.reduce, ot.fix])
def test_an_interrupt_carries_the_problems_so_far(verb):
    def interrupt(step, done, total):
        if step == "Compiling the rest":
            raise KeyboardInterrupt

    with progress.watching(progress.Watcher(on_progress=interrupt)), pytest.raises(KeyboardInterrupt) as stop:
        verb(BROKEN, "onnxruntime")
    assert stop.value.result.incomplete and len(stop.value.result.problems) == 3


def test_new_weights_under_the_same_name_are_a_new_question(tmp_path):
    model = parse("g (float[4096] x) => (float[4096] y) { y = Add(x, w) }")
    model.graph.initializer.add()
    for number in (1, 2):
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.full(4096, number, "f"), "w"))
        onnx.save(model, tmp_path / "model.onnx")
        for source in (tmp_path / "model.onnx", model):
            assert ot.compare(source, "onnxruntime", inputs=np.zeros(4096)).values("y").actual[0] == number


def test_a_result_cannot_change_what_is_remembered():
    graph, trials = (
        ot.load(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")).graph,
        Trials(OnnxRuntime()),
    )
    trials.run(graph, {"x": np.ones(1, "f")}).value["y"][:] = 7
    assert trials.run(graph, {"x": np.ones(1, "f")}).value["y"] == -1


def test_several_samples_take_one_compile_and_fail_one_by_one(backend):
    graph = ot.load(parse("g (float[N] x, int64 i) => (float y) { y = Gather(x, i) }")).graph
    samples = [{"x": np.float32([5, 6]), "i": np.array(i)} for i in (0, 1, 9)]
    assert [ran.value["y"] for ran in Trials(backend).run_each(graph, samples[:2])] == [5, 6]
    assert backend.loads().total() == 1
    assert [ran.ok for ran in Trials(backend).run_each(graph, samples)] == [True, True, False]


def test_a_timeout_does_not_hold_under_a_longer_limit(tmp_path):
    slow, graph = Trials(Logged(tmp_path / "loads", delay=0.5)), ot.samples.load("classifier").graph
    assert slow.within(0.1).compile(graph).status == "timeout"
    assert slow.compile(graph).ok
    assert slow.within(0.1).compile(graph).status == "timeout"


def test_a_repeated_check_sees_a_compiler_that_was_rebuilt_behind_its_script(tmp_path):
    code = f"import sys; sys.exit(int(open({str(tmp_path / 'status')!r}).read()))"
    command = ot.Command([sys.executable, "-ISc", code, "{model}"])
    for status in (1, 0):
        (tmp_path / "status").write_text(str(status))
        assert ot.check(BROKEN, command).ok == (not status)


@pytest.mark.parametrize("verb", [ot.check, ot.compare, ot.reduce, ot.fix])
def test_every_verb_keeps_to_the_memory_limit(verb):
    class Greedy(OnnxRuntime):
        def load(self, path):
            held = np.ones(1 << 30, np.uint8)
            time.sleep(30)
            return held

    result = verb(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }"), Greedy(), memory="800MB")
    assert set(result.problems["cause"]) == {"memory"}
    with pytest.raises(ot.InputError, match="`memory` is a number of bytes above 0"):
        verb(BROKEN, "onnxruntime", memory=-1)
