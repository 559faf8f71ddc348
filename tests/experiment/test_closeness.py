import math

import ml_dtypes
import numpy as np
import pytest

import onnxtool as ot
from onnxtool.experiment.closeness import difference, percent
from onnxtool.experiment.setup import Setup

X = np.array([1, -2, 4], np.float32)

MODEL = ot.samples.load("classifier")


def test_error_is_a_share_of_the_largest_value():
    gap = difference(X + np.float32([0.5, 0, 0]), X)
    assert (gap.error, gap.absolute, gap.ok, str(gap)) == (0.125, 0.5, False, "off by 12%")


@pytest.mark.parametrize(
    ("dtype", "fine", "wrong"),
    [
        (np.float64, 1e-7, 1e-5),
        (np.float32, 1e-5, 1e-3),
        (np.float16, 2e-3, 0.03),
        (ml_dtypes.bfloat16, 0.02, 0.1),
    ],
)
def test_tolerance_follows_the_type(dtype, fine, wrong):
    exact = X.astype(float)
    assert difference((exact * (1 + fine)).astype(dtype), X.astype(dtype)).ok
    assert not difference((exact * (1 + wrong)).astype(dtype), X.astype(dtype)).ok


def test_integers_are_exact_whatever_the_tolerance():
    assert not difference(np.array([2**62 + 1]), np.array([2**62]), tolerance=0.5).ok
    assert not difference(np.array([True]), np.array([False])).ok


def test_nan_and_infinity_must_be_in_the_same_places():
    odd = np.float32([np.nan, np.inf, 1])
    assert difference(odd.copy(), odd).error == 0
    assert difference(np.float32([np.nan, np.inf, 2]), odd).error == 1
    assert difference(np.float32([np.nan, -np.inf, 1]), odd).error == math.inf
    assert not difference(odd, X).ok


def test_a_mask_does_not_hide_the_error_beside_it():
    scores = np.float32([0.5, 1, -3.4e38])
    assert difference(scores * np.float32([2, 1, 1]), scores).error == 0.5


@pytest.mark.parametrize(
    ("actual", "expected", "ok"),
    [
        (X[None], X, False),
        ([X, X], [X, X], True),
        ([X], [X, X], False),
        (None, None, True),
        (None, X, False),
        ([{"a": 0.30000001}], [{"a": 0.3}], True),
        ({}, {"y": X}, False),
        (np.array(["é"]), np.array(["é".encode()], object), True),
        (np.array(["a"]), np.array(["b"]), False),
        (X[:0], X[:0], True),
    ],
)
def test_other_kinds_of_value(actual, expected, ok):
    assert difference(actual, expected).ok is ok


def test_the_users_tolerance_comes_before_the_backends():
    backend = ot.Backend()
    assert Setup(MODEL, backend, tolerance=None).tolerance is None
    backend.tolerance = 0.1
    assert (
        Setup(MODEL, backend, tolerance=None).tolerance,
        Setup(MODEL, backend, tolerance=0).tolerance,
    ) == (0.1, 0)
    for bad in (-1, math.nan, "1%"):
        with pytest.raises(ot.InputError, match="share"):
            Setup(MODEL, backend, tolerance=bad)


def test_percent():
    assert [percent(x) for x in (0, 4.2e-7, 0.002, 0.999, 25)] == ["0%", "4.2e-7", "0.2%", "100%", "2,500%"]
