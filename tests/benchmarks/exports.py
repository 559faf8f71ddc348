"""Exports full-size models with their inputs: for `precision`, and into FOLDER/field for `field`.

pip install torch transformers onnx onnxscript onnxruntime scikit-image sentencepiece
python tests/benchmarks/exports.py FOLDER
"""

import os
import shutil
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from skimage import data, transform

SENTENCES = [
    "Translate to German: the house is wonderful, and the garden behind it is full of roses.",
    "Summarize: the committee met on Tuesday and put off its decision on the new bridge until spring.",
    "What is the boiling point of water at the top of a high mountain?",
    "The train to the coast leaves every hour, except on Sundays.",
    "Is this review positive or negative? The soup was cold, and we waited an hour for it.",
    "A compiler turns a graph of operators into kernels for one processor.",
    "She planted three apple trees and a row of currants along the fence.",
    "Answer step by step: if a box holds 12 eggs, how many are in 7 boxes?",
]


def crops(count):
    """Seeded squares from the colour photographs that scikit-image ships, as ImageNet's models take them."""
    photos = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    random = np.random.default_rng(0)
    for index in range(count):
        photo = photos[index % len(photos)]
        side = int(min(photo.shape[:2]) * random.uniform(0.6, 1))
        top, left = (random.integers(size - side + 1) for size in photo.shape[:2])
        square = transform.resize(photo[top : top + side, left : left + side], (224, 224))
        normal = (square - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        yield {"pixel_values": normal.transpose(2, 0, 1)[None].astype(np.float32)}


def tokens(repository):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    return [dict(tokenizer(sentence, return_tensors="np")) for sentence in SENTENCES]


class Output(torch.nn.Module):
    def __init__(self, inner, inputs, output):
        super().__init__()
        self.inner, self.inputs, self.output = inner, inputs, output

    def forward(self, *given):
        return self.inner(**dict(zip(self.inputs, given, strict=True)))[self.output]


def export(path, model, output, samples):
    names = list(samples[0])
    torch.onnx.export(
        Output(model, names, output).eval(),
        tuple(map(torch.from_numpy, samples[0].values())),
        path,
        input_names=names,
        output_names=[output],
        dynamic_axes={name: {1: "tokens"} for name in names if samples[0][name].ndim == 2},
        opset_version=17,
        dynamo=False,
    )
    store(path.with_suffix(""), samples)


def store(folder, samples):
    folder.mkdir(exist_ok=True)
    for index, sample in enumerate(samples):
        np.savez(folder / f"{index:02}.npz", **sample)


def store_answer(path, sample):
    """What `field` needs beside a model. Fused kernels can saturate, so there are no optimizations."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    np.savez(path.with_suffix(".npz"), **sample)
    np.savez(
        path.with_suffix(".expected.npz"), *onnxruntime.InferenceSession(path, options).run(None, sample)
    )


def for_field(folder):
    folder.mkdir(exist_ok=True)
    for name, file in (("minilm", "model"), ("minilm_int8", "model_quantized")):
        published = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")
        sentence = tokens("sentence-transformers/all-MiniLM-L6-v2")[0]
        store_answer(shutil.copy(published, folder / f"{name}.onnx"), sentence)
    store_answer(
        shutil.copy(folder.parent / "t5.onnx", folder / "t5.onnx"), tokens("google/flan-t5-small")[3]
    )
    seconds = np.arange(16_000 * 30) / 16_000
    sound = np.sin(2 * np.pi * seconds * (200 + 40 * seconds)) * np.sin(3 * seconds) ** 2  # a pulsing sweep
    features = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    sample = dict(features(sound, sampling_rate=16_000, return_tensors="np"))
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    model, path = Output(encoder, list(sample), "last_hidden_state").eval(), folder / "whisper_tiny.onnx"
    given = (torch.from_numpy(sample["input_features"]),)
    torch.onnx.export(model, given, path, input_names=list(sample), external_data=False, verbose=False)
    store_answer(path, sample)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    t5 = transformers.T5EncoderModel.from_pretrained("google/flan-t5-small", attn_implementation="eager")
    export(out / "t5.onnx", t5, "last_hidden_state", tokens("google/flan-t5-small"))
    resnet = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    export(out / "resnet.onnx", resnet, "logits", list(crops(36)))
    store(out / "minilm", tokens("sentence-transformers/all-MiniLM-L6-v2"))
    for_field(out / "field")
