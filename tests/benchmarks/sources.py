"""What opening a remote model costs beside downloading it, and how `diff` grows with the model."""

import random
import time

from onnx import TensorProto, helper

import onnxtool as ot
from onnxtool.graph.io.read import read
from tests.support import KOKORO, MINILM


def transfer():
    for place in (MINILM, (MINILM[0], "onnx/model_quantized.onnx"), KOKORO):
        source = read("hf://" + "/".join(place), cache=False).weights.source
        print(
            f"{'/'.join(place)}: {source.traffic.bytes:,} of {source.size:,} bytes "
            f"({source.traffic.bytes / source.size:.2%}) in {source.traffic.requests} requests"
        )


def residual(size, *, edited):
    """No names and no weights, the worst case. If `edited`, each 500th node is new, and all are shuffled."""
    nodes, last = [], ["x", "x"]
    for i in range(size):
        inputs = [last[-1], last[-2]][: 1 + (i % 3 == 2)]
        if edited and i % 500 == 250:
            nodes.append(helper.make_node("Neg", inputs[:1], [f"new{i}"]))
            inputs[0] = f"new{i}"
        last.append(f"{'b' if edited else 'a'}{i}")
        nodes.append(helper.make_node(("Relu", "Tanh", "Add")[i % 3], inputs, last[-1:]))
    if edited:
        random.Random(0).shuffle(nodes)
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [2])] for name in ("x", last[-1]))
    return ot.load(helper.make_model(helper.make_graph(nodes, "residual", *ends)))


def growth():
    seconds = []
    for size in (10_000, 100_000):
        before, after = (residual(size, edited=edited) for edited in (False, True))
        start = time.process_time()
        changes = ot.diff(before, after).changes
        seconds.append(time.process_time() - start)
        print(
            f"diff of {size:,} nodes: {len(changes)} rows for {size // 500} edits, {seconds[-1]:.2f} s of CPU"
        )
    print(f"10 times the nodes take {seconds[1] / seconds[0]:.1f} times as long (shape inference apart)")


if __name__ == "__main__":
    transfer()
    growth()
