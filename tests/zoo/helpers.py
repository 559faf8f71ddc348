"""Small zoos, and ONNX Runtime with a diary and a few ways to misbehave."""

import os
import time
from pathlib import Path

import numpy as np
import onnx

from onnxtool.backends.onnxruntime.backend import OnnxRuntime
from tests.platforms import segfault
from tests.support import parse


def chain(*ops, dtype="float", opset=18, note=""):
    """Ops in a row. Those of the domain `lab` are in no backend."""
    lines = "\n".join(f"v{index + 1} = {op}(v{index})" for index, op in enumerate(ops))
    model = parse(f"g ({dtype}[4] v0) => ({dtype}[4] v{len(ops)}) {{ {lines} }}", opset=opset, lab=1)
    model.doc_string = note
    return model


def weighted(size=2000, seed=0):
    model = parse(f"g (float[{size}] x) => (float[{size}] y) {{ y = Add(x, w) }}")
    weight = np.random.default_rng(seed).random(size, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


def write(folder, models):
    for name, model in models.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return folder


def write_external(path, model):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")


def column(result, name):
    return dict(zip(result.models["model"], result.models[name], strict=True))


def until(condition):
    while not condition():  # pytest's own time limit ends a wait that would never end
        time.sleep(0.02)


class Watched(OnnxRuntime):
    """Notes each file that it compiles. By its name, a model crashes, hangs, eats memory or waits."""

    def __init__(self, diary, release="1"):
        super().__init__()
        self.diary, self.release = Path(diary), release
        self.diary.touch()
        self.gate = self.diary.with_name("gate")

    def version(self):
        return self.release

    def compiled(self):
        return [line.split()[0] for line in self.diary.read_text().splitlines()]

    def load(self, path):
        with self.diary.open("a") as diary:
            print(path.stem, os.getpid(), os.getppid(), file=diary)
        if path.stem == "crash":
            segfault()
        if path.stem == "hog":
            self.held = np.ones(600_000_000, np.uint8)
        if path.stem in ("hang", "hog") or "wait" in path.stem:
            until(self.gate.exists)
        return super().load(path)
