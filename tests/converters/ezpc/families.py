"""A model for each family of ops. What the real toolchain printed for them is in data/ezpc/recorded/."""

import numpy as np

from tests.converters.ezpc.helpers import model_of


def arithmetic():
    return model_of(
        """g (float[2,3,4] x, float[3,1] z) => (float[2,3,4] sum, float[2,3,4] product, float[2,3,4] small,
                                               float[2,3,4] clipped, float[3,1] hard, float[2,1,4] total) {
            shifted = Sub(w, x)
            product = Mul(shifted, z)
            scaled = Mul(gain, x)
            sum = Sum(scaled, x, z)
            half = Div(product, two)
            small = Div(half, many)
            clipped = Clip(sum, low, two)
            hard = HardSigmoid<alpha = 0.4>(z)
            negative = Neg(x)
            larger = Max(negative, z)
            smaller = Min(larger, w)
            total = ReduceSum(smaller, one)
        }""",
        w=(4,), gain=(), two=np.float32(2), many=np.float32(255), low=np.float32(-0.5), one=[1],
    )  # fmt: skip


def divisions():
    return model_of(
        """g (float[2,4] x) => (float[2,4] large, float[2,4] mixed, float[2,4] late) {
            raw = Mul(x, thousand)
            large = Div(raw, huge)
            mixed = Div(raw, unlike)
            half = Div(raw, column)
            late = Relu(half)
        }""",
        thousand=np.float32(1000), huge=np.float32(10_000), unlike=np.float32([0.5, -255, 30_000, 3]),
        column=np.float32([[9], [-5000]]),
    )  # fmt: skip


def activations():
    return model_of(
        """g (float[2,3,4] x) => (float[2,3,4] swish, float[2,3,4] size, float[2,3,4] fifth) {
            scaled = Mul(x, gain)
            size = Abs(scaled)
            fifth = Pow(scaled, five)
            doubled = Add(x, x)
            swish = HardSwish(doubled)
        }""",
        gain=(4,), five=np.float32(5),
    )  # fmt: skip


def blocks():
    return model_of(
        """g (float[2,8,2,4] x) => (float[2,2,4,8] dcr, float[2,2,4,8] crd, float[2,32,1,2] deep,
                                   float[2,8,1,1] most, float[2,2,4] least, float[4,2,12] tiled) {
            dcr = DepthToSpace<blocksize = 2>(x)
            crd = DepthToSpace<blocksize = 2, mode = "CRD">(x)
            deep = SpaceToDepth<blocksize = 2>(x)
            scaled = Mul(x, gain)
            most = ReduceMax(scaled, plane)
            least = ReduceMin<keepdims = 0>(scaled, one)
            tiled = Tile(least, repeats)
        }""",
        gain=(8, 1, 1), plane=[2, 3], one=[1], repeats=[2, 1, 3],
    )  # fmt: skip


def matrices():
    return model_of(
        """g (float[2,3,4] x, float[4,3] m) => (float[3,5] gemm, float[2,3,2] right, float[2,3] left,
                                               float[2,3,3] both, int64[2,1,4] first, int64[3] last) {
            gemm = Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 2.0>(m, w, c)
            right = MatMul(x, r)
            left = MatMul(l, m)
            both = MatMul(x, m)
            ties = Relu(x)
            first = ArgMax<axis = 1>(ties)
            last = ArgMax<axis = -1, keepdims = 0, select_last_index = 1>(gemm)
        }""",
        w=(5, 4), c=(5,), r=(4, 2), l=(2, 4),
    )  # fmt: skip


def convolutions():
    return model_of(
        """g (float[2,4,5,6] x, float[1,2,7] line, float[1,2,3,3,4] cube) => (
                float[2,6,2,6] skewed, float[2,4,3,3] normal, float[2,6,5,6] dilated, float[2,2,9,8] up,
                float[1,3,4] short, float[1,2,3,2,3] solid) {
            skewed = Conv<group = 2, pads = [1, 0, 0, 1], strides = [2, 1]>(x, grouped, bias)
            same = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, w)
            normal = BatchNormalization<epsilon = 0.1>(same, gain, offset, mean, variance)
            dilated = Conv<group = 2, dilations = [2, 3], pads = [2, 1, 2, 2]>(x, grouped)
            up = ConvTranspose<group = 2, strides = [2, 1], pads = [1, 0, 2, 0],
                               output_padding = [1, 0]>(x, t)
            row = Conv<pads = [1, 1], strides = [2]>(line, w1)
            short = Relu(row)
            deep = Conv<pads = [1, 0, 0, 0, 0, 0]>(cube, w3)
            solid = Relu(deep)
        }""",
        grouped=(6, 2, 3, 2), bias=(6,), w=(4, 4, 2, 3), t=(4, 1, 3, 3), w1=(3, 2, 3), w3=(2, 2, 2, 2, 2),
        gain=(4,), offset=(4,), mean=(4,), variance=np.float32([0.5, 1, 2, 4]),
    )  # fmt: skip


def pools():
    return model_of(
        """g (float[1,2,5,5] x) => (float[1,2,5,5] padded, float[1,2,3,3] swapped, float[1,2,3,3] dilated,
                                   float[1,2,3,3] counted, float[1,2,3,3] ceiled, float[1,2,1,1] mean,
                                   float[1,2,1,1] most, float[1,5] columns) {
            padded = MaxPool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(x)
            scaled = Mul(x, gain)
            positive = Relu(scaled)
            swapped = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(positive)
            dilated = MaxPool<kernel_shape = [2, 2], dilations = [2, 2]>(x)
            counted = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2],
                                  count_include_pad = 1>(scaled)
            ceiled = AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)
            mean = GlobalAveragePool(x)
            most = GlobalMaxPool(x)
            columns = ReduceMean<keepdims = 0>(scaled, axes)
        }""",
        gain=(2, 1, 1), axes=[1, 2],
    )  # fmt: skip


def moves():
    model = model_of(
        """g (float[2,3,4] x, int64[3] n) => (
                float[2,6,2] joined, float[2,2,2] sliced, float[2,5,6] framed, float[2,3,8] mirrored,
                float[2,2,2,4] picked, float[6,4] flat, float[2,3] wide, int64[2,3,4] whole, float lone,
                float[2,3,4] probabilities) {
            left, right = Split<axis = -1, num_outputs = 2>(x)
            joined = Concat<axis = -2>(right, left)
            sliced = Slice(x, starts, ends, axes, steps)
            framed = Pad(x, frame, filler)
            mirrored = Pad<mode = "reflect">(x, sides)
            picked = Gather<axis = 1>(x, cells)
            turned = Transpose<perm = [2, 0, 1]>(x)
            shape = Constant<value_ints = [3, 1, 2, -1]>()
            folded = Reshape(turned, shape)
            thin = Squeeze(folded)
            thick = Unsqueeze(thin, zero)
            same = Identity(thick)
            kept = Dropout(same)
            flat = Flatten<axis = 3>(kept)
            numbers = Cast<to = 1>(n)
            wide = Expand(numbers, size)
            whole = Cast<to = 7>(x)
            second = Constant<value_int = 1>()
            lone = Gather(numbers, second)
            probabilities = Softmax(x)
        }""",
        starts=[1, -1], ends=[3, -9], axes=[1, 2], steps=[1, -2], frame=[0, 2, 1, 0, 0, 1], zero=[0],
        filler=np.float32(1.5), sides=[0, 0, 1, 0, 0, 3], cells=[[2, 0], [-1, 1]], size=[2, 3],
    )  # fmt: skip
    model.graph.node[0].name = 'new *) (* // "a\nname" \\'
    return model


FAMILIES = {
    make.__name__: make
    for make in (arithmetic, divisions, activations, blocks, matrices, convolutions, pools, moves)
}
