"""Devices and flags: what a backend takes is taken, and the rest is refused before a model is blamed."""

import importlib.util

import pytest

import onnxtool as ot
from tests.support import missing, parse

PRODUCT = parse("g (float[8, 8] x) => (float[8, 8] y) { m = MatMul(x, x)\n y = Tanh(m) }")


@pytest.mark.parametrize("device", ["AUTO", "AUTO:CPU,-GPU", "BATCH:CPU(4)", "HETERO:CPU"])
def test_every_device_name_of_openvino(device):
    assert ot.compare(PRODUCT, f"openvino:{device}").ok


@pytest.mark.parametrize("backend", ["openvino", "openvino:AUTO"])
@pytest.mark.parametrize("flag", ["INFERENCE_PRECISON_HINT=f32", "INFERENCE_PRECISION_HINT=wide"])
def test_openvino_refuses_an_unknown_setting(backend, flag):
    with pytest.raises(ot.InputError, match="refuses a setting"):
        ot.backend(backend, flags=flag)


def test_openvino_passes_on_no_setting_of_ours():
    assert ot.backend("openvino").settings()["config"] == {}


def test_verdicts_stored_for_openvino_at_float32_are_not_those_of_its_defaults():
    backend = ot.backend("openvino")
    assert backend.identity() != f"openvino {backend.version()}"


def test_the_matrix_stays_at_float32():
    result = ot.matrix("openvino", ops="MatMul")
    assert result.ok and "on openvino at float32" in result.headline


def test_iree_refuses_an_unknown_flag_and_states_ours():
    if not importlib.util.find_spec("iree"):
        missing("IREE is not installed")
    with pytest.raises(ot.InputError, match="--iree-no-such"):
        ot.backend("iree", flags="--iree-no-such")
    assert ot.backend("iree").title().endswith("(host CPU, float64 kept)")
    assert "host CPU" not in ot.backend("iree", flags="--iree-llvmcpu-target-cpu=generic").title()
