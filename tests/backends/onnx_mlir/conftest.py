import json
from pathlib import Path

import pytest

from tests.platforms import program


class Machine:
    """A PATH that holds nothing but stand-ins, so that no real compiler or client can be reached."""

    def __init__(self, folder):
        self.state = folder
        self.bin = folder / "bin"
        self.bin.mkdir(parents=True)
        self.set("run", "ok")
        self.set("calls")

    def install(self, name, folder=None):
        stand_in = str(Path(__file__).with_name("stand_in.py"))
        source = (
            f"import runpy, sys; sys.argv.insert(1, {name!r}); runpy.run_path({stand_in!r}, {{}}, '__main__')"
        )
        return program((folder or self.bin) / name, source)

    def set(self, name, text=""):
        (self.state / name).write_text(text)

    def calls(self, verb=None):
        made = [json.loads(line) for line in (self.state / "calls").read_text().splitlines()]
        return [call for call in made if call[-1] != "--version" and verb in (None, call[1])]


@pytest.fixture
def machine(tmp_path_factory, monkeypatch):
    machine = Machine(tmp_path_factory.mktemp("machine"))
    monkeypatch.setenv("PATH", str(machine.bin))
    monkeypatch.setenv("STAND_IN", str(machine.state))
    for name in ("ONNX_MLIR_HOME", "ONNX_MLIR_FLAGS", "ONNXTOOL_CONTAINER_ENGINE"):
        monkeypatch.delenv(name, raising=False)
    return machine


@pytest.fixture
def installed(machine):
    machine.install("onnx-mlir")
    return machine


@pytest.fixture
def docker(machine):
    machine.install("docker")
    machine.set("image")
    return machine
