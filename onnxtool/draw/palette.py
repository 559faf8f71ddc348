"""Quiet colours by op family. Red is kept for problems."""

import functools

from onnxtool.graph.index import Node

TEXT, QUIET, LINE, BAD, NEUTRAL, HEAT = "#1f2430", "#667085", "#98a2b3", "#dc3340", "#8793a6", "#7c4ddb"
GOOD, BORDER = "#1e8a49", "#8a35e0"
CATEGORIES = ("#3d7fe0", "#d9a021", "#2aa58b", "#9166dc", "#2fa3c7", "#7fa832", "#b5794a", "#c469c0")

# The first family with a word that is part of the op's name. This covers contrib and OpenVINO ops too.
_FAMILIES = {
    "control flow": ("#c469c0", "=If =Loop =Scan =TensorIterator =SequenceMap"),
    "layer": ("#3d7fe0", "Conv= Convolution ConvT ConvI MatMul Gemm Attention LSTM GRU RNN Einsum"),
    "quantization": ("#b5794a", "Quant Dequant QLinear"),
    "normalization": ("#2aa58b", "Norm LRN MVN"),
    "pool, reduce": ("#7fa832", "Pool Reduce ArgM TopK CumSum"),
    "activation": (
        "#d9a021",
        "elu Elu ELU eLU igmoid Tanh ardmax Soft Swish Mish Clip Clamp Erf",
    ),
    "shape, data": (
        NEUTRAL,
        "hape queeze Transpose Concat Split Slice Gather Scatter Expand Tile Pad Flatten Cast Convert "
        "Identity Constant Range Size "
        "Resize Upsample Interpolate Broadcast Space Sequence Optional Dropout Trilu",
    ),
    "arithmetic": (
        "#9166dc",
        "=Add =Sub =Mul =Div =Pow =Sqrt =Exp =Log =Neg =Abs =Sum =Mean =Max =Min =Mod =Sin =Cos =Tan =Atan "
        "=Floor =Ceil =Round =Sign =Reciprocal Equal Less Greater =Not =And =Or =Xor Bit Where Select =Is",
    ),
    "other": ("#2fa3c7", ""),
}
TONES = {family: tone for family, (tone, _) in _FAMILIES.items()}


def family(node: Node) -> str:
    return "control flow" if node.bodies else _family(node.op)


@functools.lru_cache(4096)
def _family(op: str) -> str:
    marked = f"={op}="  # so that a word can insist on the name's start or end
    return next(
        (name for name, (_, words) in _FAMILIES.items() if any(w in marked for w in words.split())), "other"
    )


def tint(tone: str, strength: float) -> str:
    """A colour thinned with white."""
    return "#" + bytes(round(255 + (part - 255) * strength) for part in bytes.fromhex(tone[1:])).hex()
