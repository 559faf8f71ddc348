import signal
import threading

import pandas as pd
import pytest

import onnxtool as ot
from onnxtool.core import progress
from onnxtool.core.errors import Cancelled
from onnxtool.widgets.graph_view import GraphView
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.log import PAGE_LINES, Log
from onnxtool.widgets.table import Table


def until_cancelled():
    progress.current().cancelled.wait()
    progress.checkpoint()


def test_a_job_gives_its_result_its_log_and_its_progress():
    bar, logged, seen = JobBar(), [], []

    def work():
        progress.report("probing", 1, 4)
        progress.log("hello")
        return bar.message

    bar.run(work, title="Checking", done=seen.append, log=logged.append)
    assert bar.wait() == "Checking: probing 1/4"
    assert (bar.state, seen, logged) == ("done", [bar.result], ["hello"])


def test_a_job_can_be_cancelled_or_replaced():
    bar, seen = JobBar(), []
    bar.run(until_cancelled, done=seen.append)
    with pytest.raises(TimeoutError):
        bar.wait(0.01)
    bar.cancel()
    with pytest.raises(Cancelled):
        bar.wait()
    assert bar.state == "cancelled"
    bar.run(until_cancelled, done=seen.append)
    bar.run(lambda: 2, done=seen.append)
    assert (bar.wait(), seen) == (2, [2])


def test_the_error_of_a_job_or_a_callback_shows_in_the_widget():
    bar = JobBar()
    bar.run(lambda: 1, done=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        bar.wait()
    assert bar.state == "failed"
    assert bar._error.startswith("ZeroDivisionError")
    table = Table(pd.DataFrame({"a": [1]}))
    table.observe(lambda _: {}["oops"], "selected")
    table.set_state({"selected": 0})
    assert table._error.startswith("KeyError")


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="selcted"):
        Table(selcted=1)


def test_a_log_follows_its_end_and_turns_to_the_selected_node():
    log = Log(link=lambda line: 7 if line.endswith(" 600") else None)
    refreshed = threading.Event()
    log.observe(lambda _: log._page["total"] == 5000 and refreshed.set(), "_page")
    for number in range(5000):
        log.append("\x1b[31mline")
        log.append(f"\x1b[0m {number}\n")
    refreshed.wait()
    assert (len(log._page["lines"]), log._page["lines"][-1]) == (PAGE_LINES, "line 4999")
    log.selected = 7
    assert log._page["lines"][log._page["nodes"].index(7)] == "line 600"


def test_selecting_a_hidden_node_opens_the_way_to_it(minilm):
    view = GraphView(minilm)
    number = next(node.id for node in view.model.graph.nodes if node.op == "Softmax")
    assert f'data-node="{number}"' not in view._picture["svg"]
    view.selected = number
    assert f'data-node="{number}"' in view._picture["svg"]
    view.neighborhood = 1
    assert view._picture["svg"].count("data-node=") == 3
    assert sorted(view.cut().nodes["op"]) == ["Add", "MatMul", "Softmax"]
    with pytest.raises(ot.InputError, match="636"):
        view.selected = 637
    view.wait()
    assert "batch×12×sequence×sequence" in view._picture["svg"]


def test_interrupting_a_wait_cancels_the_job(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    job = JobBar()
    job.run(until_cancelled)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        job.wait()
    with pytest.raises(Cancelled):
        job.wait(60)
