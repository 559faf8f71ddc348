import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxtool as ot
from onnxtool.experiment.setup import Setup
from onnxtool.graph.analysis.validation import onnx_objection
from onnxtool.precision.mixing import mixed
from onnxtool.precision.study import Study
from tests.converted import anonymous, converted, convnet, images

FORMS = ["qdq", "operators", "dynamic", "float16"]


@functools.cache
def study(form):
    model = anonymous(converted(convnet(), form, images(4)))[0]
    return Study(ot.load(model).graph, Setup(convnet(), "onnxruntime", inputs=images(1)[0]), [])


@pytest.mark.parametrize("form", FORMS)
def test_the_two_ends_are_the_converted_model_and_the_original(form):
    narrow, wide = study(form).builder({}).measure([(), study(form).sites.changed], [0])
    assert narrow.snr == study(form).accuracy.snr and wide.snr > 120


@settings(max_examples=20)
@given(st.sampled_from(FORMS), st.randoms(use_true_random=False))
def test_a_mixture_is_valid_and_gives_what_its_switches_do(form, random):
    own = study(form)
    kept = [site for site in own.sites.changed if random.random() < 0.5]
    assert not onnx_objection(mixed(own.sites, kept, {}), strict=True)
    built, switched = (bench.measure([kept], [0])[0] for bench in (own.builder({}), own.switchboard({})))
    np.testing.assert_allclose(min(built.snr, 120), min(switched.snr, 120), atol=0.01)
