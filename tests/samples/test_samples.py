import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxtool as ot
from onnxtool.samples import exported, training
from tests.support import DATA


@pytest.mark.parametrize("name", ot.samples.names())
def test_each_sample_is_valid_onnx(name):
    onnx.checker.check_model(ot.samples.path(name), full_check=True)
    assert ot.samples.load(name).name == name


def accuracy(model):
    images, labels = ot.samples.test_data(100)
    return (ReferenceEvaluator(model).run(None, {"image": images})[0].argmax(1) == labels).mean()


def test_the_classifier_is_trained_and_its_training_works():
    model = ot.samples.load("classifier").to_onnx()
    assert accuracy(model) > 0.95
    fresh = training.train(steps=200)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(fresh[tensor.name], tensor.name))
    assert accuracy(model) > 0.7


def test_a_misspelt_name():
    with pytest.raises(ot.InputError, match="mean 'denoiser'"):
        ot.samples.load("denoser")


@pytest.mark.parametrize("name", exported.ABOUT)
def test_an_export_names_its_source_lines_and_no_folder(name):
    model = ot.samples.load(name)
    assert model.nodes.source.str.fullmatch(r"\w+\.py:\d+").all()
    assert not re.search(rb'File "[^"]*[/\\]', ot.samples.path(name).read_bytes())


def test_the_unet_is_the_field_model_as_it_was_exported():
    assert (exported.FOLDER / "unet.onnx").read_bytes() == (DATA / "field" / "unet.onnx").read_bytes()


def test_the_spotter_was_exported_from_the_source_beside_it():
    lines = (exported.FOLDER / "spotter.py").read_text().splitlines()
    source = ot.samples.load("spotter").nodes.query("op == 'NonZero'").source.item()
    assert "torch.nonzero" in lines[int(source.split(":")[1]) - 1]


def test_the_spotter_finds_the_bright_points_of_its_input():
    inputs = ot.samples.inputs("spotter")
    _, stars = ReferenceEvaluator(ot.samples.load("spotter").to_onnx()).run(None, inputs)
    assert len(stars) >= 3
    assert (inputs["image"][tuple(stars.T)] > 0.7).all()


@pytest.mark.parametrize("name", ["unet", "classifier"])
def test_inputs_fit_their_sample(name):
    [scores] = ReferenceEvaluator(ot.samples.load(name).to_onnx()).run(None, ot.samples.inputs(name))
    assert np.isfinite(scores).all()


def test_a_sample_without_inputs_says_what_to_do():
    with pytest.raises(ot.InputError, match="Leave `inputs` out"):
        ot.samples.inputs("fusion")
