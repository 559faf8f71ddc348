"""Half precision and quantization on real models, which `exports.py` writes into FOLDER.

python -m tests.benchmarks.precision FOLDER [overflow] [peer] [planted] [resnet] [memory]
"""

import contextlib
import io
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import onnxtool as ot
from onnxtool.backends.references import Unoptimized
from tests import direct
from tests.benchmarks.placement import cpu_seconds
from tests.converted import converted, spoilt
from tests.support import MINILM, hub_file

RUNS = Counter()


class MatMul(OpRun):
    """Adds up in float32 and rounds the result, as hardware does. numpy's own is a hundred times slower."""

    def _run(self, a, b):
        return ((a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype),)


class RealHalf(ot.Backend):
    """onnx's evaluator, in which a float16 tensor is one."""

    name, precision = "evaluator", "float16"

    def load(self, path):
        return ReferenceEvaluator(onnx.load(path) if isinstance(path, Path) else path, new_ops=[MatMul])

    def execute(self, loaded, inputs):
        with np.errstate(all="ignore"):
            return dict(zip(loaded.output_names, loaded.run(None, inputs), strict=True))

    def run(self, graph, samples, limits):
        RUNS["backend"] += len(samples)
        return super().run(graph, samples, limits)


def samples(folder):
    return [dict(np.load(file)) for file in sorted(folder.iterdir())]


def error(actual, expected):
    return float(abs(actual - expected).max() / abs(expected).max())


def in_half(model, inputs):
    backend = RealHalf()
    return next(iter(backend.execute(backend.load(model), inputs).values()))


@contextlib.contextmanager
def timed():
    start = cpu_seconds()
    yield
    print(f"  {cpu_seconds() - start:.0f} s of CPU", flush=True)


def overflow(folder):
    original, given = folder / "t5.onnx", samples(folder / "t5")
    half = converted(onnx.load(original), "float16")
    with timed():
        result = ot.fix(half, "onnxruntime", original=original, inputs=given)
    expected = [direct.onnxruntime(original, sample)()[0] for sample in given]
    for title, model in (("before", half), ("after", onnx.load(result.save(folder / "t5.fixed.onnx")))):
        errors = [
            error(in_half(model, sample), wanted) for sample, wanted in zip(given, expected, strict=True)
        ]
        print(f"flan-t5-small {title}, on the evaluator: off by {np.max(errors):.2%}")
    print(f"  {len(result.kept)} nodes kept; narrow: {result.narrow}")


def with_blocked(model, **options):
    """ONNX Runtime's fork of the peer's converter, which `fix` starts from too: the peer's own crashes on T5.

    It casts to float16 and back between two blocked nodes, and counts on the runtime to skip that.
    """
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    half = convert_float_to_float16(model, **options)
    casts = {node.output[0]: node for node in half.graph.node if node.op_type == "Cast"}
    blocked = {
        name for node in half.graph.node if node.name in options["node_block_list"] for name in node.output
    }
    for node in casts.values():
        if (before := casts.get(node.input[0])) and before.input[0] in blocked and node.attribute[0].i == 1:
            node.input[0] = before.input[0]
    OnnxModel.graph_topological_sort(half.graph)
    return half


def peer(folder, blocks=4):
    """On the first blocks, and without the table of embeddings: the peer converts the model for each try."""
    from onnxconverter_common import auto_mixed_precision as theirs

    whole, given = onnx.load(folder / "t5.onnx"), samples(folder / "t5")[0]
    embedded = next(node.output[0] for node in whole.graph.node if "embed_tokens" in node.name)
    end = f"/inner/encoder/block.{blocks}/layer.0/layer_norm/Mul_1_output_0"
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(whole))
    given[embedded] = in_half(
        extractor.extract_model(["input_ids"], [embedded]), {"input_ids": given.pop("input_ids")}
    )
    model = extractor.extract_model(list(given), [end])
    del model.graph.value_info[:]
    expected = in_half(model, given)

    def run(tried, inputs, names=None, **_):
        RUNS["peer"] += 1
        with np.errstate(all="ignore"):
            return RealHalf().load(tried).run(names, inputs)

    with (
        timed(),
        mock.patch.object(theirs, "get_tensor_values_using_ort", run),
        mock.patch.object(theirs.float16, "convert_float_to_float16", wraps=with_blocked) as convert,
        contextlib.redirect_stdout(io.StringIO()),
    ):
        mixed = theirs.auto_convert_mixed_precision(
            model, given, lambda a, b: error(b[0], a[0]) <= 0.01, keep_io_types=True
        )
    kept = len(convert.call_args.kwargs["node_block_list"])
    off = error(in_half(mixed, given), expected)
    print(f"auto_mixed_precision: {kept} nodes, {RUNS['peer']} runs, off by {off:.2%}")

    def counted(self, graph, samples, limits, run=Unoptimized.run):
        RUNS["reference"] += len(samples)
        return run(self, graph, samples, limits)

    with timed(), mock.patch.object(Unoptimized, "run", counted):
        result = ot.fix(converted(model, "float16"), RealHalf(), original=model, inputs=given)
    off = error(in_half(result.save(folder / "blocks.onnx"), given), expected)
    runs = f"{RUNS['backend']} runs and {RUNS['reference']} of the reference"
    print(f"fix: {len(result.kept)} nodes, {runs}, off by {off:.2%}")


def planted(folder, trials=10):
    """In models that were quantized with care. With the defaults, their own worst nodes do more harm."""
    images, sentences = samples(folder / "resnet"), samples(folder / "minilm")
    operands = {"ops": ["MatMul"], "extra_options": {"OpTypesToExcludeOutputQuantization": ["MatMul"]}}
    subjects = [(folder / "resnet.onnx", images, {}), (hub_file(*MINILM), sentences, operands)]
    for original, given, options in subjects:
        raised = onnx.version_converter.convert_version(onnx.load(original), 17)  # for a scale per channel
        model = converted(raised, "qdq", given, per_channel=True, **options)
        first, draw = 0, random.Random(0)
        print(ot.compare(model, "onnxruntime", original=original, inputs=given[:2]).headline)
        scales = sorted({node.input[1] for node in model.graph.node if node.op_type == "QuantizeLinear"})
        with timed():
            for scale in draw.sample(scales, trials):
                factor = draw.choice([1 / 16, 64])
                result = ot.compare(
                    spoilt(model, scale, factor), "onnxruntime", original=original, inputs=given[:2]
                )
                ranks = [
                    scale in result.model.graph.nodes[node].proto.input for node in result.sensitivity["node"]
                ]
                first += ranks[0]
                snr = result.sensitivity["snr"]
                rank = f"rank {ranks.index(True) + 1} at {snr[ranks.index(True)]:.1f} dB"
                print(f"  {scale} × {factor:g}: {rank}; the first has {snr[0]:.1f} dB", flush=True)
        print(f"{Path(original).name}: first in {first} of {trials}")


def resnet(folder):
    original, images = folder / "resnet.onnx", samples(folder / "resnet")
    onnx.save(converted(onnx.load(original), "qdq", images[:4]), before := folder / "resnet.int8.onnx")
    with timed():
        result = ot.fix(before, "onnxruntime", original=original, inputs=images[4:20])
    print(result, result.narrow, sep="\n")

    def choices(path):
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return np.array([session.run(None, image)[0].argmax() for image in images[4:]])

    expected = choices(original)
    for title, path in (("before", before), ("after", result.save(folder / "resnet.fixed.onnx"))):
        same = choices(path) == expected
        print(f"Top-1 {title}: {same[:16].sum()} of the 16 given crops, {same[16:].sum()} of 16 others")


_PEAK = """
import resource, sys, onnxtool as ot
ot.compare(sys.argv[1], "onnxruntime", original=sys.argv[1], inputs=sys.argv[2])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""


def memory(folder):
    images = samples(folder / "resnet")
    for count in (32, 256):
        (many := folder / f"crops{count}").mkdir(exist_ok=True)
        for index in range(count):
            np.savez(many / f"{index}.npz", np.roll(images[index % 32]["pixel_values"], index // 32, -1))
        done = subprocess.run(
            [sys.executable, "-c", _PEAK, folder / "resnet.onnx", many], capture_output=True
        )
        print(f"compare on {count} samples: {int(done.stdout)} MB")


if __name__ == "__main__":
    ot.silence_telemetry()
    for name in sys.argv[2:] or ["overflow", "peer", "planted", "resnet", "memory"]:
        globals()[name](Path(sys.argv[1]))
