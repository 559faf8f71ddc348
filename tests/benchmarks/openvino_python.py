"""Proves `to="openvino-python"` on the whole node suite and on real models, and shows how its time grows.

python -m tests.benchmarks.openvino_python [suite] [models] [growth]
"""

import sys
import time
from collections import Counter

import numpy as np

import onnxtool as ot
from onnxtool.backends.openvino.backend import OpenVino
from onnxtool.backends.openvino.driver import core
from onnxtool.converters.openvino_python.converter import generate
from onnxtool.converters.openvino_python.handlers import handlers
from onnxtool.core import cleanup, worker
from tests import support
from tests.converters.openvino_python import proof


def share(counts):
    typed = counts["typed_call"]
    ordinary = typed + counts["node_factory"]
    return f"{typed:,} of {ordinary:,} ordinary nodes typed ({typed / ordinary:.1%})"


def suite():
    read, failed, counts = 0, [], Counter()
    for name, case in support.node_suite().items():
        outcome = worker.call(proof.rebuild_onnx, case.model.SerializeToString())
        if not outcome.ok:
            failed.append(f"{name} ({outcome.message.strip().splitlines()[-1]})")
        elif outcome.value:
            read += 1
            counts += outcome.value[0][1]
            if not all(same for same, _ in outcome.value):
                failed.append(name)
    print(f"node suite: OpenVINO reads {read:,}; {len(failed)} not rebuilt the same, from ONNX or from IR")
    print(share(counts), *failed, sep="\n")


def rebuild_file(path):
    model = core().read_model(path)
    return len(model.get_ops()), *proof.rebuild(model)


def bit_equal(path, script):
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 16))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    models = (core().read_model(path), proof.build(script))
    before, after = (core().compile_model(model, "CPU", OpenVino().config())(feeds)[0] for model in models)
    return before.tobytes() == after.tobytes()


def models():
    quantized = (support.MINILM[0], "onnx/model_quantized.onnx")
    for title, where in (
        ("MiniLM", support.MINILM),
        ("MiniLM quantized", quantized),
        ("Kokoro", support.KOKORO),
    ):
        path = support.hub_file(*where).absolute()
        nodes, same, counts = worker.value(rebuild_file, path, failure=title)
        start = time.perf_counter()
        result = ot.convert(path, to="openvino-python")
        line = (
            f"{title}: {nodes:,} nodes, same IR: {same}, {share(counts)}, {time.perf_counter() - start:.1f} s"
        )
        if "MiniLM" in title:
            line += f", bit-equal outputs: {worker.value(bit_equal, path, result.files[0], failure=title)}"
        print(line)


def seconds_for(blocks):
    """CPU seconds for a chain of blocks in which shapes feed shapes, the hard case for inference."""
    import openvino as ov
    from openvino import opset13 as ops

    value = start = ops.parameter([-1, 8], np.float32)
    for number in range(blocks):
        scaled = ops.multiply(value, np.full((8, 8), number, np.float32)[:1])
        value = ops.reshape(ops.relu(scaled), ops.shape_of(value), False)
    model = ov.Model([value], [start])
    with cleanup.scratch() as folder:
        before = time.process_time()
        assert not generate(model, folder / "chain.py", handlers, "chain").differences
        return len(model.get_ops()), time.process_time() - before


def growth():
    worker.value(seconds_for, 10, failure="warm-up")
    for blocks in (400, 1600, 6400):
        nodes, seconds = worker.value(seconds_for, blocks, failure="chain")
        print(f"{nodes:,} nodes: {seconds:.2f} s of CPU, {seconds / nodes * 1e6:.0f} µs a node")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("suite", "models", "growth"):
        {"suite": suite, "models": models, "growth": growth}[part]()
