"""The samples that are built node by node. Only the classifier is trained; the others have seeded weights."""

from collections.abc import Callable

import numpy as np
from onnx import ModelProto, TensorProto

from onnxtool.samples.builder import Builder
from onnxtool.samples.training import CLASSES, SIDE, WEIGHTS


def classifier() -> ModelProto:
    """A trained CNN that tells four drawn shapes apart. It works everywhere."""
    b = Builder("classifier")
    x = b.input("image", ["batch", 1, SIDE, SIDE])
    with np.load(WEIGHTS) as trained:

        def parameters(layer: str) -> list[str]:
            return [b.stored(kind, trained[f"{layer}.{kind}"]) for kind in ("weight", "bias")]

        for block in ("block1", "block2"):
            with b.scope(block):
                x = b("Relu", b("Conv", x, *parameters(block), kernel_shape=[3, 3], pads=[1, 1, 1, 1]))
                x = b("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
        with b.scope("head"):
            b("Gemm", b("Flatten", x), *parameters("head"), transB=1)
    b.output("scores", ["batch", len(CLASSES)])
    return b.model(17)


def denoiser() -> ModelProto:
    """An image filter that ONNX Runtime and OpenVINO both refuse, for different nodes."""
    b = Builder("denoiser")
    image = b.input("image", [1, 1, 32, 32])
    with b.scope("blur"):  # a filter made with NumPy is float64 unless someone thinks of it
        kernel = b.stored("kernel", np.outer([1, 2, 1], [1, 2, 1]).reshape(1, 1, 3, 3) / 16)
        x = b("Conv", b("Cast", image, to=TensorProto.DOUBLE), kernel, pads=[1, 1, 1, 1])
        x = b("Cast", x, to=TensorProto.FLOAT)
    with b.scope("features"):
        x = b("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1], mode="wrap")
        x = b("Relu", b("Conv", x, b.random("weight", 8, 1, 3, 3), b.random("bias", 8)))
    with b.scope("noise"):
        x = b("Conv", x, b.random("weight", 1, 8, 3, 3), pads=[1, 1, 1, 1])
    b("Sub", image, x)
    b.output("clean", [1, 1, 32, 32])
    return b.model(19)


def transformer() -> ModelProto:
    """A two-layer text encoder with symbolic sizes, at the old opset 11 that IREE refuses."""
    width, heads = 32, 4
    b = Builder("transformer")
    tokens = b.input("input_ids", ["batch", "sequence"], TensorProto.INT64)
    mask = b.input("attention_mask", ["batch", "sequence"], TensorProto.INT64)

    def linear(name: str, x: str, rows: int, columns: int) -> str:
        with b.scope(name):
            return b("Add", b("MatMul", x, b.random("weight", rows, columns)), b.random("bias", columns))

    def norm(x: str) -> str:
        with b.scope("norm"):
            x = b("Sub", x, b("ReduceMean", x, axes=[-1]))
            x = b("Div", x, b("Sqrt", b("Add", b("ReduceMean", b("Mul", x, x), axes=[-1]), 1e-5)))
            return b("Mul", x, b.stored("weight", np.ones(width, np.float32)))

    def split(x: str, order: list[int]) -> str:
        return b("Transpose", b("Reshape", x, [0, 0, heads, width // heads]), perm=order)

    with b.scope("mask"):
        hidden = b("Sub", 1.0, b("Cast", b("Unsqueeze", mask, axes=[1, 2]), to=TensorProto.FLOAT))
        penalty = b("Mul", hidden, -10000.0)
    with b.scope("embeddings"):
        x = norm(b("Gather", b.random("words", 100, width, spread=1), tokens))
    for layer in range(2):
        with b.scope(f"layer.{layer}"):
            with b.scope("attention"):
                query = split(linear("query", x, width, width), [0, 2, 1, 3])
                key = split(linear("key", x, width, width), [0, 2, 3, 1])
                value = split(linear("value", x, width, width), [0, 2, 1, 3])
                scores = b("Add", b("Div", b("MatMul", query, key), (width / heads) ** 0.5), penalty)
                mixed = b("Transpose", b("MatMul", b("Softmax", scores, axis=3), value), perm=[0, 2, 1, 3])
                x = norm(b("Add", x, linear("output", b("Reshape", mixed, [0, 0, width]), width, width)))
            with b.scope("feed_forward"):
                wide = b("Relu", linear("up", x, width, 2 * width))
                x = norm(b("Add", x, linear("down", wide, 2 * width, width)))
    b.output("hidden_state", ["batch", "sequence", width])
    return b.model(11)


def control_flow() -> ModelProto:
    """A Loop that refines a state, and an If that chooses how to finish."""
    b = Builder("control-flow")
    signal = b.input("signal", [1, 8])
    with b.scope("refine"):
        step = Builder("step", b)
        step.input("iteration", [], TensorProto.INT64)
        step("Identity", step.input("go_on", [], TensorProto.BOOL))
        step.output("still_go_on", [], TensorProto.BOOL)
        mixed = step("MatMul", step.input("state", [1, 8]), step.random("weight", 8, 8))
        step("Tanh", step("Add", mixed, signal))
        step.output("next_state", [1, 8])
        state = b("Loop", 4, True, signal, body=step.graph)
    with b.scope("finish"):
        branches = {}
        for branch, op in (("then_branch", "Softmax"), ("else_branch", "Sigmoid")):
            body = Builder(branch.removesuffix("_branch"), b)
            body(op, state)
            body.output(f"{op.lower()}_result", [1, 8])
            branches[branch] = body.graph
        b("If", b("Greater", b("ReduceSum", state, keepdims=0), 0.0), **branches)
    b.output("result", [1, 8])
    return b.model(17)


def thumbnail() -> ModelProto:
    """Shrinks an image. OpenVINO compiles it, ignores an attribute, and gives wrong numbers."""
    b = Builder("thumbnail")
    x = b.input("image", [1, 3, 32, 32])
    with b.scope("sharpen"):
        x = b("Relu", b("Conv", x, b.random("weight", 3, 3, 3, 3), pads=[1, 1, 1, 1]))
    with b.scope("shrink"):
        x = b("Resize", x, "", "", [1, 3, 8, 8], mode="linear", antialias=1)
    with b.scope("tone"):
        b("Sigmoid", b("Conv", x, b.random("weight", 3, 3, 1, 1, spread=1)))
    b.output("thumbnail", [1, 3, 8, 8])
    return b.model(18)


def fusion() -> ModelProto:
    """Each node compiles alone on ONNX Runtime, but its optimiser fails on two of them together."""
    b = Builder("fusion")
    x = b.input("readings", ["batch", 6], TensorProto.DOUBLE)
    with b.scope("calibrate"):
        x = b("Add", b("Mul", x, np.linspace(1, 4, 6)), np.linspace(-1, 1, 6))
    with b.scope("limit"):
        x = b("Clip", b("Relu", x), np.float64(-1), np.float64(6))
    b("Sqrt", x)
    b.output("levels", ["batch", 6], TensorProto.DOUBLE)
    return b.model(17)


BUILDERS: dict[str, Callable[[], ModelProto]] = {
    build.__name__.replace("_", "-"): build
    for build in (classifier, denoiser, transformer, control_flow, thumbnail, fusion)
}
