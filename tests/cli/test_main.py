from onnxtool.cli import check
from onnxtool.cli.main import main


def test_without_a_command_the_commands_are_listed(capsys):
    assert main([]) == 2
    assert "Find every node that stops a model" in capsys.readouterr().err


def test_a_failure_of_our_own_does_not_pass_for_problems_in_the_model(monkeypatch, capsys):
    monkeypatch.setattr(check, "run", lambda args: 1 / 0)
    assert main(["check", "model.onnx", "-b", "onnxruntime"]) == 2
    assert "ZeroDivisionError" in capsys.readouterr().err
