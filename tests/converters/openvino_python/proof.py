"""Judges a generated script by OpenVINO's own writer, which shares nothing with the generator."""

import hashlib
import runpy
from collections import Counter

from onnxtool.converters.openvino_python.converter import generate
from onnxtool.converters.openvino_python.handlers import handlers
from onnxtool.core import cleanup


def build(script):
    return runpy.run_path(str(script))["build"]()


def saved(model):
    """A model's XML, with ops, versions, attributes, edges, names and rt_info, and its weights' digest."""
    import openvino as ov

    with cleanup.scratch() as folder:
        ov.serialize(model, folder / "m.xml", folder / "m.bin")
        with open(folder / "m.bin", "rb") as weights:
            digest = hashlib.file_digest(weights, "sha256").hexdigest()
        return (folder / "m.xml").read_text("utf-8").splitlines(), digest


def rebuild(model):
    """Whether the script's model is saved just as `model` is, and how many nodes each handler wrote."""
    with cleanup.scratch() as folder:
        report = generate(model, folder / "script.py", handlers, "model")
        fine = not report.failures and not report.differences
        same = fine and saved(build(folder / "script.py")) == saved(model)
    return same, Counter(handler for handler, _ in report.statements)


def rebuild_onnx(content):
    """`rebuild` straight from ONNX, then from its IR; nothing if OpenVINO does not read the model."""
    import openvino as ov

    from onnxtool.backends.openvino.driver import core

    try:
        model = core().read_model(content)
    except RuntimeError:
        return []
    with cleanup.scratch() as folder:
        ov.save_model(model, folder / "m.xml", compress_to_fp16=False)
        return [rebuild(model), rebuild(core().read_model(folder / "m.xml"))]
