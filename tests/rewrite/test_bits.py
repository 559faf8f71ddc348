"""Bits and tokens, on more values than the node suite has."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests.rewrite.nodes import agrees, one_node
from tests.rewrite.suite import rewritten
from tests.rewrite.test_rules import RULES
from tests.support import parse


def computed(model, x):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, {"x": x})[0]


@pytest.mark.parametrize(("real", "whole"), [("float16", "uint16"), ("float", "int32"), ("double", "int64")])
def test_floats_and_their_bits_match_exactly(real, whole):
    info = np.finfo({"float": "float32"}.get(real, real))
    drawn = np.random.default_rng(0).integers(0, 256, 800, np.uint8).view(info.dtype)
    edges = [0, -0.0, np.inf, -np.inf, info.max, info.tiny, info.smallest_subnormal, 1, 1 - info.epsneg]
    x = np.concatenate([drawn[~np.isnan(drawn)], np.array(edges, info.dtype)])
    for rule, start, end, given, wanted in [
        ("bits_of_float", real, whole, x, x.view(whole)),
        ("float_from_bits", whole, real, x.view(whole), x),
    ]:
        to = helper.np_dtype_to_tensor_dtype(wanted.dtype)
        model = parse(f"g ({start}[n] x) => ({end}[n] y) {{ y = BitCast <to = {to}> (x) }}", opset=26)
        assert computed(rewritten(model, RULES[rule]).graph.proto, given).tobytes() == wanted.tobytes()


SIZES = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}


@pytest.mark.parametrize("name", SIZES)
def test_gguf_blocks_are_decoded(name):
    blocks = np.random.default_rng(0).integers(0, 256, (6, SIZES[name]), np.uint8)
    blocks[:, :4] &= 0xBF  # finite scales
    node = f'y = DequantizePacked <format = "gguf:{name}", shape = [3, 64]> (x)'
    model = parse(f"g (uint8[{blocks.size}] x) => (float[3,64] y) {{ {node} }}", opset=29)
    plain = rewritten(model, RULES["look_up_bytes"]).graph.proto
    assert np.array_equal(computed(plain, blocks.ravel()), computed(model, blocks.ravel()))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams_are_counted(mode):
    tokens = np.random.default_rng(0).integers(1, 4, (3, 7))
    pool = {
        "pool_int64s": [1, 3, 1, 2, 3, 3, 2, 1, 3],
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [4, 0, 3, 1, 2],
    }
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 4}
    case = one_node(
        "TfIdfVectorizer",
        [tokens],
        mode=mode,
        weights=[1.0, 2.0, 3.0, 4.0, 5.0],
        open_axes=(0, 1),
        **pool,
        **lengths,
    )
    agrees("count_ngrams", *case)
