import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxtool as ot
from onnxtool.samples import training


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
