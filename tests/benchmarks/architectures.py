"""Exports more architectures for the `field` benchmark: at toy size, with seeded random weights.

pip install torch transformers onnx onnxscript onnxruntime
python tests/benchmarks/architectures.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from exports import Output, store_answer  # first, since it turns off the telemetry
from onnxruntime import quantization

TEXT = {
    "vocab_size": 99,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 40,
}
CONFIGS = {
    "convnext": hf.ConvNextV2Config(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]),
    "gpt2": hf.GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=2, n_positions=40, use_cache=False),
    "deberta": hf.DebertaV2Config(
        **TEXT, relative_attention=True, pos_att_type=["c2p", "p2c"], position_buckets=8
    ),
    "segformer": hf.SegformerConfig(
        num_encoder_blocks=2,
        depths=[1, 1],
        hidden_sizes=[8, 16],
        num_attention_heads=[1, 2],
        sr_ratios=[4, 2],
        patch_sizes=[7, 3],
        strides=[4, 2],
    ),
    "wav2vec2": hf.Wav2Vec2Config(
        **TEXT,
        conv_dim=[16, 16],
        conv_stride=[5, 2],
        conv_kernel=[10, 3],
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=2,
    ),
    "clip_text": hf.CLIPTextConfig(**TEXT, bos_token_id=0, eos_token_id=2),
    "regnet_qdq": hf.RegNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], groups_width=4),
    "roberta_qdq": hf.RobertaConfig(**TEXT),
}


def sample(model):
    if model.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(1, 3, 32, 32)}
    if model.main_input_name == "input_values":
        return {"input_values": torch.randn(1, 400)}
    return {"input_ids": torch.randint(3, 99, (1, 12)), "attention_mask": (torch.arange(12) < 9).long()[None]}


def arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def quantize(path, samples):
    class Reader(quantization.CalibrationDataReader):
        left = iter(samples)

        def get_next(self):
            return next(self.left, None)

    quantization.quantize_static(
        path, path, Reader(), op_types_to_quantize=["Conv", "MatMul", "Gemm", "Relu"]
    )


def export(path, config):
    torch.manual_seed(0)
    inner = hf.AutoModel.from_config(config)
    given = sample(inner)
    model = Output(inner, list(given), "last_hidden_state").eval()
    tokens = {1: torch.export.Dim("tokens", min=2, max=32)} if "input_ids" in given else None
    torch.onnx.export(
        model,
        tuple(given.values()),
        path,
        input_names=list(given),
        output_names=["hidden"],
        dynamic_shapes=((tokens,) * len(given),),
        external_data=False,
        verbose=False,
    )
    if path.stem.endswith("_qdq"):
        quantize(path, [arrays(given), *(arrays(sample(inner)) for _ in range(7))])
        store_answer(path, arrays(given))
    else:
        np.savez(path.with_suffix(".npz"), **arrays(given))
        np.savez(path.with_suffix(".expected.npz"), model(*given.values()).detach().numpy())


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    for name, config in CONFIGS.items():
        export(out / f"{name}.onnx", config)
