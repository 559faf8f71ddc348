"""The interpreter against what the real `ezpc` and g++ gave."""

import hashlib
import json

import numpy as np
import pytest

from tests.converters.ezpc.families import FAMILIES
from tests.converters.ezpc.helpers import EZPC, assert_right, assert_same, converted, feeds_for


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", ["mlp", "cnn"])
def test_equals_athos_bit_for_bit(name, optimize):
    folder = EZPC / "golden" / name
    for run in json.loads((folder / "expected.json").read_text())["runs"]:
        ring = {"scale": run["scale"], "bitlength": run["bitlength"]}
        result = converted(folder / "model.onnx", optimize=optimize, **ring)
        assert result.run(np.load(folder / "input.npy"), raw=True)["y"].ravel().tolist() == run["raw_output"]


@pytest.mark.parametrize(("family", "bits"), [*((name, 64) for name in FAMILIES), ("pools", 41)])
def test_equals_the_emitted_program_as_it_really_ran(family, bits):
    recorded = json.loads((EZPC / "recorded" / f"{family}-{bits}.json").read_text())
    model = FAMILIES[family]()
    feeds, result = feeds_for(model), converted(model, bitlength=bits)
    program, *_, weights = result.files
    stdin = result.encode(feeds).encode() + weights.read_bytes()
    assert hashlib.sha256(program.read_bytes()).hexdigest() == recorded["program_sha256"]
    assert hashlib.sha256(stdin).hexdigest() == recorded["stdin_sha256"]
    assert_same(result.decode(recorded["stdout"], raw=True), result.run(feeds, raw=True))
    assert_same(result.decode(recorded["stdout"]), result.run(feeds))


@pytest.mark.parametrize("family", FAMILIES)
def test_is_close_to_onnxruntime(family):
    assert_right(FAMILIES[family]())
