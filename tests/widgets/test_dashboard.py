import pytest

import onnxtool as ot
from onnxtool.core.errors import Cancelled
from tests.zoo.helpers import Watched, chain, until, write


def test_cancelling_keeps_what_has_arrived(tmp_path):
    write(tmp_path / "zoo", {"a.onnx": chain("Relu"), "b-wait.onnx": chain("Abs")})
    board = ot.dashboard(tmp_path / "zoo", Watched(tmp_path / "diary"), jobs=1)
    until(lambda: board.result.rows)
    board.cancel()
    with pytest.raises(Cancelled):
        board.wait()
    assert list(board.result.models.model) == ["a.onnx"]


def test_mistakes_show(tmp_path):
    with pytest.raises(TypeError, match="frist"):
        ot.dashboard(tmp_path, frist=1)
    board = ot.dashboard(tmp_path)
    with pytest.raises(ot.InputError, match="no model"):
        board.wait()

    board = ot.sweep(write(tmp_path, {"empty.onnx": b""})).explore()
    board.selected = "empty.onnx"
    with pytest.raises(ot.ModelError, match="empty"):
        board.wait()
    assert board.explorer is None
