"""A model, and two converted forms of it that lose its accuracy."""

import numpy as np

from tests.support import parse

INPUTS = {"x": np.linspace(300, 900, 64, dtype=np.float32).reshape(1, 64)}
_HEAD = "g (float[n, 64] x) => (float[n, 64] y)"


def _named(text):
    model = parse(text, opset=17, ir_version=8)
    for node in model.graph.node:
        node.name = f"<img class=injected>{node.output[0]}"
    return model


ORIGINAL = _named(_HEAD + "{ a = Neg(x)\n b = Mul(a, a)\n y = Sqrt(b) }")
# The square overflows.
HALF = _named(_HEAD + "{ h = Cast<to=10>(x)\n a = Neg(h)\n b = Mul(a, a)\n r = Sqrt(b)\n y = Cast<to=1>(r) }")
# The second pair's scale is far too small.
CLIPPING = 4
QUANTIZED = _named(
    _HEAD
    + """<float s = {8}, float t = {1000}, int8 z = {0}> {
    a = Neg(x)\n aq = QuantizeLinear(a, s, z)\n ad = DequantizeLinear(aq, s, z)
    b = Mul(ad, ad)\n bq = QuantizeLinear(b, t, z)\n bd = DequantizeLinear(bq, t, z)\n y = Sqrt(bd) }"""
)
