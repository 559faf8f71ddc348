import io

import pytest

from onnxtool.core import progress


@pytest.mark.parametrize("terminal", [True, False])
def test_a_bar_is_drawn_on_a_terminal_and_never_into_a_log(terminal, monkeypatch, capsys):
    import ipykernel.iostream  # noqa: F401  (a script can import it without being a notebook)

    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(progress, "BAR_DELAY", 0)
    with progress.shown():
        progress.report("Compiling", 1, 2)
    assert ("Compiling 1/2" in stderr.getvalue()) if terminal else stderr.getvalue() == ""
    assert capsys.readouterr().out == ""


def test_a_notebook_gets_its_bar_on_stdout(monkeypatch):
    monkeypatch.setattr("ipykernel.iostream.OutStream", io.StringIO)
    monkeypatch.setattr("sys.stdout", cell := io.StringIO())
    monkeypatch.setattr(progress, "BAR_DELAY", 0)
    with progress.shown():
        progress.report("Compiling")
    assert "Compiling" in cell.getvalue()
