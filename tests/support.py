"""What tests and benchmarks share: their data, and models written as text."""

import functools
import json
import os
import warnings
from pathlib import Path

import onnx
import pytest

import onnxtool as ot

DATA = Path(__file__).parent / "data"
CASES = DATA / "cases"
MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
KOKORO = ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")


def missing(what):
    """Skip a test for want of something, except in CI, where everything must be there."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing")


def target(name, **options):
    """A backend that comes with an extra."""
    try:
        return ot.backend(name, **options)
    except ot.BackendError as error:
        return missing(f"{name} ({error})")


def hub_file(repo, name):
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        return Path(try_to_load_from_cache(repo, name) or hf_hub_download(repo, name))
    except Exception as error:
        return missing(f"{repo}/{name} ({error})")


def cases(*backends):
    listed = json.loads((CASES / "cases.json").read_text())
    return [case for case in listed if not backends or case["backend"] in backends]


def parse(text, *, opset=18, ir_version=10, **domains):
    """A model from ONNX text without its header. `com_microsoft=1` imports com.microsoft."""
    imports = "".join(f', "{name.replace("_", ".")}": {version}' for name, version in domains.items())
    return onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}{imports}]>\n{text}'
    )


@functools.cache
def node_suite():
    """The cases of the ONNX node suite, by name. Making them takes several seconds."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in collect_testcases(None)}


def trials(backend):
    """Experiments on a backend with no time limit, which no earlier test has a say in."""
    from onnxtool.backends.catalog import resolve
    from onnxtool.core.limits import Limits
    from onnxtool.experiment.memory import Memory
    from onnxtool.experiment.trials import Trials

    return Trials(resolve(backend), Limits(None), Memory())
