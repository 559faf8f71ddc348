"""Large kernels, done with small ones or with none."""

import pytest

from onnxtool.rewrite.tensor import Declined
from tests.rewrite.nodes import normal, one_node
from tests.rewrite.suite import mistake, rewritten
from tests.rewrite.test_rules import RULES


def largest_kernel(rule, op, inputs, **settings):
    model, feeds, expected = one_node(op, inputs, opset=19, **settings)
    graph = rewritten(model, RULES[rule]).graph
    assert not mistake(graph, feeds, expected)
    sides = (a.ints for node in graph.nodes for a in node.proto.attribute if a.name == "kernel_shape")
    return max(map(max, sides), default=0)


@pytest.mark.parametrize(
    ("size", "kernel"), [((8, 12), (4, 4)), ((9, 11), (2, 5)), ((12,), (4,)), ((4, 6, 4), (2, 3, 4))]
)
def test_patches_need_no_conv(size, kernel):
    inputs = [normal(2, 3, *size), normal(5, 3, *kernel), normal(5)]
    assert largest_kernel("patches_by_matmul", "Conv", inputs, strides=kernel) == 0


def test_windows_that_overlap_are_no_patches():
    with pytest.raises(Declined, match="side by side"):
        largest_kernel("patches_by_matmul", "Conv", [normal(1, 1, 8, 8), normal(1, 1, 4, 4)], strides=[2, 2])


@pytest.mark.parametrize("limit", [3, 7])
@pytest.mark.parametrize(
    ("size", "settings"),
    [
        ((20, 17), {}),
        ((20, 17), {"pads": [4, 1, 5, 2], "strides": [2, 3]}),
        ((25, 17), {"dilations": [2, 1], "pads": [3, 0, 0, 1]}),
        ((13, 9), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ((2, 2), {"pads": [5, 2, 5, 2]}),
    ],
)
def test_a_conv_is_the_sum_of_its_parts(limit, size, settings):
    inputs = [normal(2, 4, *size), normal(6, 2, 11, 4), normal(6)]
    assert largest_kernel(f"kernels_up_to_{limit}", "Conv", inputs, group=2, **settings) <= limit


POOLS = [
    {"kernel_shape": [5, 5], "pads": [2, 2, 2, 2]},
    {"kernel_shape": [13, 2], "pads": [6, 0, 6, 1], "strides": [3, 2]},
    {"kernel_shape": [4, 8], "strides": [4, 1], "pads": [3, 0, 0, 7]},
]


@pytest.mark.parametrize("settings", POOLS)
def test_small_max_pools_make_a_large_one(settings):
    assert largest_kernel("pools_in_a_row", "MaxPool", [normal(2, 3, 11, 9) - 3], **settings) == 3


@pytest.mark.parametrize("more", [{}, {"count_include_pad": 1}, {"ceil_mode": 1}])
@pytest.mark.parametrize("settings", POOLS)
def test_an_average_is_a_conv(settings, more):
    assert largest_kernel("average_as_conv", "AveragePool", [normal(2, 3, 11, 9)], **settings, **more)


@pytest.mark.parametrize("op", ["AveragePool", "MaxPool"])
@pytest.mark.parametrize(("kernel", "strides"), [([4, 3], [4, 3]), ([11, 9], [1, 1])])
def test_windows_side_by_side_are_reduced(op, kernel, strides):
    x = normal(2, 3, 11, 9)
    assert largest_kernel("pool_as_reduction", op, [x], kernel_shape=kernel, strides=strides) == 0
