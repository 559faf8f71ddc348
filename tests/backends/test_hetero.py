"""OpenVINO's split of a model over devices."""

from dataclasses import replace

import pytest

import onnxtool as ot
from onnxtool.backends.openvino.backend import OpenVino
from tests.support import parse

MODEL = parse("g (float[4] x) => (float[4] y) { a = Relu(x)\n b = Erf(a)\n y = Tanh(b) }")


class WithoutErf(OpenVino):
    """This machine may have but one device, so OpenVINO's answer is changed to give Erf to another."""

    def drive(self, build, function, *args):
        outcome = super().drive(build, function, *args)
        if function != "query":
            return outcome
        operations, devices = outcome.value
        moved = {item["name"]: "OTHER" for item in operations if item["op"] == "Erf"}
        return replace(outcome, value=(operations, devices | moved))


def test_the_first_device_should_take_everything():
    result = ot.check(MODEL, "openvino:HETERO:CPU")
    assert result.ok and result.headline.endswith("every node on the device, in 1 piece")
    assert result.placement.device.tolist() == ["CPU"] * 3


@pytest.mark.parametrize("as_ir", [False, True])
def test_what_goes_to_a_later_device_falls_back(as_ir, tmp_path):
    model = tmp_path / "g.xml" if as_ir else MODEL
    assert not as_ir or ot.compile(MODEL, "openvino", out=model).ok
    for verb in (ot.check, ot.compile):
        result = verb(model, WithoutErf("HETERO:CPU"))
        assert [(row.op, row.stage) for row in result.findings] == [("Erf", "placement")]
        assert result.headline.endswith("2 of 3 nodes (66%) on the device, in 2 pieces")


def test_an_extension_that_does_not_load_is_refused(tmp_path):
    with pytest.raises(ot.InputError, match="no file"):
        ot.backend("openvino", flags="--extension=absent.so")
    (tmp_path / "empty.so").touch()
    with pytest.raises(ot.InputError, match=r"empty\.so"):
        ot.backend("openvino", flags=[f"--extension={tmp_path / 'empty.so'}"])
