import pytest

import onnxtool as ot
from tests.support import parse

QUANTIZED = "q = Cast<to = 2>(x) y = com.microsoft.{}(q, scale, zero, scale, zero)"


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ("y, z = Split<axis = 2>(x, two)", ("n", 1, None, 4)),
        (
            "s = Shape<start = 1, end = 2>(x) t = Sub(six, s) u = Concat<axis = 0>(s, t) "
            "z, y = Split<axis = -2>(x, u)",
            ("n", 1, 5, 4),
        ),
        ("y, z = Split<axis = 2, num_outputs = 2>(x)", ("n", 1, 3, 4)),
        ("y = Squeeze(x, one)", None),
        ("y = Squeeze(x)", None),
        ("s = Shape<start = 1, end = 2>(x) y = Squeeze(x, s)", ("n", 6, 4)),
        ("y = Unique<axis = 2>(x)", ("n", 1, None, 4)),
        (QUANTIZED.format("QLinearGlobalAveragePool"), ("n", 1, 1, 1)),
        (QUANTIZED.format("QLinearAveragePool<kernel_shape = [2, 2]>"), ("n", 1, None, None)),
    ],
)
def test_no_size_is_stated_that_a_run_could_contradict(nodes, shape):
    header = "g (float[n, 1, 6, 4] x, int64[1] one, int64[2] two, float scale, uint8 zero) => (y)"
    model = ot.load(parse(f"{header} <int64[1] six = {{6}}> {{ {nodes} }}", com_microsoft=1))
    assert model.tensors.set_index("name")["shape"]["y"] == shape


def test_a_quantized_product_stays_quantized():
    model = parse(
        """g (uint8[n, 4] a, int8[3, 4] b, float s, uint8 z, int8 w) => (y) {
            y = com.microsoft.QGemm<transB = 1>(a, s, z, b, s, w, "", s, z) }""",
        com_microsoft=1,
    )
    found = ot.load(model).tensors.set_index("name").loc["y"]
    assert (found["dtype"], found["shape"]) == ("uint8", ("n", 3))


def test_the_start_of_an_open_length_has_no_fixed_size():
    model = parse("""g (float[n,6] x) => (float y) <int64[2] zeros = {0, 0}, int64[2] many = {512, 4},
        int64[2] one = {1, 4}> { a = Slice(x, zeros, many)
        b = Slice(x, zeros, one) y = ReduceSum<keepdims=0>(a) }""")
    shapes = ot.load(model).tensors.set_index("name")["shape"]
    assert not isinstance(shapes["a"][0], int) and shapes["a"][1] == 4
    assert shapes["b"] == (1, 4)
