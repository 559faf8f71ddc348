"""Attention, and the ops that ONNX Runtime's transformer optimizer and model builder emit, as plain nodes."""

from typing import Any

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import MICROSOFT, count_to, cut, rules, widened
from onnxtool.rewrite.tensor import Call, Tensor

MASKED = -10000.0  # added to a score, it leaves no weight, and a few of them still fit float16


def _heads(op: Builder, x: Tensor, heads: int, size: int = -1) -> Tensor:
    """batch × sequence × hidden as batch × heads × sequence × size."""
    return op.Transpose(op.Reshape(x, [0, 0, heads, size]), perm=[0, 2, 1, 3])


def _merged(op: Builder, x: Tensor) -> Tensor:
    return op.Reshape(op.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])


def _scores(node: Call, op: Builder, q: Tensor, k: Tensor) -> Tensor:
    """They are in 32 bits, since the products overflow float16."""
    scale = node["scale"] or 1 / op.Sqrt(op.cast(op.size(q, 3), np.float32))
    return widened(op, q) @ op.Transpose(widened(op, k), perm=[0, 1, 3, 2]) * scale


def _weighed(op: Builder, scores: Tensor, v: Tensor) -> Tensor:
    return _merged(op, op.cast(op.Softmax(scores, axis=-1), v.dtype) @ v)


def _hidden(op: Builder, hide: Tensor, scores: Tensor) -> Tensor:
    return op.Where(hide, np.finfo(scores.dtype).min, scores)


def _padding(node: Call, op: Builder, mask: Tensor, batch: Tensor, keys: Tensor) -> Tensor:
    """Which keys a mask leaves out, shaped to broadcast against the scores."""
    if mask.rank in (2, 3):
        return op.Unsqueeze(mask < 1, [1, 2] if mask.rank == 2 else [1])
    if mask.rank != 1:
        node.decline("its mask has four axes")
    # It opens with each sequence's end. Only in a mask of twice that length do the starts follow.
    bounds = op.Pad(op.cast(mask, np.int64), op.vector(0, batch))
    starts = op.Where(op.Equal(op.size(mask, 0), batch * 2), cut(op, bounds, 0, batch, batch * 2), 0)
    starts, ends = (op.Reshape(x, [-1, 1, 1, 1]) for x in (starts, cut(op, bounds, 0, 0, batch)))
    return (keys >= ends) | (keys < starts)


def _attend(
    node: Call, op: Builder, q: Tensor, k: Tensor, v: Tensor, mask: Any, added: Any, past: Any
) -> Tensor:
    """`past` is the number of keys that come before the first query."""
    scores, keys = _scores(node, op, q, k), count_to(op, op.size(k, 2))
    scores = scores + widened(op, added) if added else scores
    if mask:
        padding = _padding(node, op, mask, op.size(q, 0), keys)
        scores += op.cast(padding, scores.dtype) * node.get("mask_filter_value", MASKED)
    if node["unidirectional"]:
        scores = _hidden(op, keys > op.Unsqueeze(count_to(op, op.size(q, 2)) + past, [1]), scores)
    return _weighed(op, scores, v)


@rules.register("Attention", since=23)
def added_mask(node: Call, op: Builder) -> Any:
    """Add a mask of numbers to the scores, in place of one of truth values."""
    q, mask = node.inputs[0], node.input(3)
    if not mask or mask.dtype != bool or op.opset < 23:
        node.decline("it has no mask of truth values, or the opset has no Attention")
    if node["is_causal"] or q.rank != 4 or not _is_plain(node):
        node.decline("it masks in other ways too, or its heads are not apart")
    kept = _kept(op, mask, q.dtype)
    y, *rest = op.emit(node.changed([*node.inputs[:3], _addend(node, kept), *node.inputs[4:]]))
    return [_unless_all_masked(op, y, kept), *rest]


def _is_plain(node: Call) -> bool:
    known = ("scale", "is_causal", "softcap", "q_num_heads", "kv_num_heads", "qk_matmul_output_mode")
    usual = node.changed(**dict.fromkeys(node.attributes))
    same = all(node[name] == usual[name] for name in node.attributes if name not in known)
    return same and not any(node.inputs[6:] + node.outputs[3:])


def _kept(op: Builder, mask: Tensor, dtype: Any) -> Tensor:
    return op.cast(op.forms.get(mask.name, mask), dtype)


def _addend(node: Call, kept: Tensor) -> Tensor:
    node.warn("Masked scores are lowered by 10,000, so the scores must stay far below that.")
    return (1 - kept) * MASKED


def _unless_all_masked(op: Builder, y: Tensor, kept: Tensor) -> Tensor:
    """A query with no key gives zeros."""
    some = op.cast(op.ReduceMax(kept, [-1]), y.dtype)
    return y if some.is_constant and some.value.all() else y * some


@rules.register("Attention", since=23)
def plain_attention(node: Call, op: Builder) -> list[Any]:
    """MatMul, Softmax and MatMul, with the mask added to the scores."""
    q, k, v, mask, past_k, past_v = map(node.input, range(6))
    if not _is_plain(node):
        node.decline("it has a window, padded keys or a precision of its own, or its scores are used")
    if mask and mask.dtype != bool and not (mask.is_constant and np.isfinite(mask.value).all()):
        node.decline("its mask of numbers may hold infinities")
    if flat := q.rank == 3:
        q, (k, v) = _heads(op, q, node["q_num_heads"]), (_heads(op, x, node["kv_num_heads"]) for x in (k, v))
    if past_k:
        k, v = op.Concat(past_k, k, axis=2), op.Concat(past_v, v, axis=2)
    heads, groups = (node["q_num_heads"], node["kv_num_heads"]) if flat else (q.length(1), k.length(1))

    def shared(x: Tensor) -> Tensor:
        if groups == heads:
            return x
        parts = [cut(op, x, 1, group, group + 1) for group in range(groups)]
        return op.Concat(*(part for part in parts for _ in range(heads // groups)), axis=1)

    scores = _scores(node, op, q, shared(k))
    if cap := node["softcap"]:
        scores = op.Tanh(scores / cap) * cap
    kept = None
    if mask and not mask.varies(-1) and mask.shape[-1] != k.shape[2]:
        node.decline("its mask is shorter than its keys")
    if mask and mask.dtype == bool:
        kept = _kept(op, mask, scores.dtype)
    elif mask:
        scores += op.cast(mask, scores.dtype)
    if node["is_causal"]:
        places = op.Unsqueeze(count_to(op, op.size(q, 2)) + (op.size(past_k, 2) if past_k else 0), [1])
        earlier = op.cast(count_to(op, op.size(k, 2)) <= places, scores.dtype)
        kept = kept * earlier if kept else earlier
    y = op.cast(op.Softmax(scores + _addend(node, kept) if kept else scores, axis=-1), v.dtype) @ shared(v)
    y = _unless_all_masked(op, y, kept) if kept and mask else y
    return [_merged(op, y) if flat else y, k, v]


@rules.register("Where(IsNaN(Softmax))")
def without_nan_guard(node: Call, op: Builder) -> Tensor:
    """Keep the scores finite, in place of the exporter's guard against NaN after Softmax."""
    softmax = node.source("IsNaN").source("Softmax")
    test, _, weights = node.inputs
    if (test.name, weights.name) != (node.source("IsNaN").outputs[0].name, softmax.outputs[0].name):
        node.decline("it does not replace the NaNs of the Softmax")
    node.warn("A query whose keys are all masked gets equal weights, and scores must stay above −10,000.")
    return op.again(softmax, op.Clip(softmax.inputs[0], MASKED))


@rules.register("Attention", "QAttention", domain=MICROSOFT)
def attention(node: Call, op: Builder) -> list[Any]:
    """The projections and the attention as standard nodes."""
    if node["do_rotary"] or node["past_present_share_buffer"]:
        node.decline("it has a rotary embedding, or a cache that it updates in place")
    if node.op == "Attention":
        x, weights, bias, mask, past, added = map(node.input, range(6))
        projected = x @ weights
    else:
        x, weights, bias, x_scale, scale, mask, x_zero, zero, past, added = map(node.input, range(10))
        projected = op.cast(op.MatMulInteger(x, weights, x_zero, zero), scale.dtype) * (x_scale * scale)
    sizes, heads = node["qkv_hidden_sizes"] or [weights.length(1) // 3] * 3, node["num_heads"]
    parts = op.Split(projected + bias if bias else projected, sizes, axis=2, outputs=3)
    q, k, v = (_heads(op, part, heads, size // heads) for part, size in zip(parts, sizes, strict=True))
    if past:
        k, v = (op.Concat(op.Gather(past, side), new, axis=2) for side, new in enumerate((k, v)))
    y = _attend(node, op, q, k, v, mask, added, op.size(past, 3) if past else 0)
    if not any(node.outputs[1:]):
        return [y]
    return [y, op.Concat(op.Unsqueeze(k, [0]), op.Unsqueeze(v, [0]), axis=0)]


@rules.register("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(node: Call, op: Builder) -> list[Tensor]:
    """The attention as standard nodes."""
    q, k, v, bias, mask, added, past_k, past_v = map(node.input, range(8))
    if not v or any(node.inputs[8:]):
        node.decline("its inputs are packed, or it has a cache that it updates in place")
    heads, split = node["num_heads"], k.rank == 4  # keys that come in heads have their bias already
    if bias:
        width = op.size(q, 2)
        q += cut(op, bias, 0, 0, width)
        if not split:
            k, v = k + cut(op, bias, 0, width, width * 2), v + cut(op, bias, 0, width * 2, op.size(bias, 0))
    if not split:
        k, v = _heads(op, k, heads), _heads(op, v, heads)
    if past_k:
        k, v = op.Concat(past_k, k, axis=2), op.Concat(past_v, v, axis=2)
    return [
        _attend(node, op, _heads(op, q, heads), k, v, mask, added, op.size(past_k, 2) if past_k else 0),
        k,
        v,
    ]


def _rotated(op: Builder, x: Tensor, places: Tensor, cos: Tensor, sin: Tensor, interleaved: Any) -> Tensor:
    """`x` is in heads, and `places` is batch × sequence. What lies beyond the caches' width stays."""
    half = cos.length(1)
    cos, sin = (op.Unsqueeze(op.Gather(cache, places), [1]) for cache in (cos, sin))
    if interleaved:
        real, imaginary = (cut(op, x, 3, start, 2 * half, 2) for start in (0, 1))
    else:
        real, imaginary = (cut(op, x, 3, start, start + half) for start in (0, half))
    parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    if interleaved:
        parts = [op.Reshape(op.Concat(*(op.Unsqueeze(p, [4]) for p in parts), axis=4), [0, 0, 0, 2 * half])]
    if x.shape[3] != 2 * half:
        parts.append(cut(op, x, 3, 2 * half, op.size(x, 3)))
    return op.Concat(*parts, axis=3)


@rules.register("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(node: Call, op: Builder) -> Tensor:
    """Gather the sines and cosines, and turn each pair of features."""
    x, places, cos, sin = node.inputs
    if node["is_packed_batching"] or node.get("scale", 1) != 1:
        node.decline("its batch is ragged, or it has a scale")
    if width := node["rotary_embedding_dim"]:
        cos, sin = (cut(op, cache, 1, 0, width // 2) for cache in (cos, sin))
    if flat := x.rank == 3:
        x = _heads(op, x, node["num_heads"]) if width else _heads(op, x, -1, 2 * cos.length(1))
    if places.rank < 2:  # only the first place is given
        places = op.Unsqueeze(count_to(op, op.size(x, 2)) + places, [0])
    y = _rotated(op, x, places, cos, sin, node["interleaved"])
    return _merged(op, y) if flat else y


def _appended(op: Builder, past: Tensor, new: Tensor, filled: Tensor, slots: Tensor) -> Tensor:
    """A cache with `new` after the `filled` slots of each sequence, and zeros beyond."""
    old, count = op.size(past, 2), op.size(new, 2)
    source = op.Where(slots < filled, slots, op.Where(slots < filled + count, slots - filled, count) + old)
    joined = op.Concat(past, op.Pad(new, [0, 0, 0, 0, 0, 0, 1, 0]), axis=2)
    shape = op.vector(1, op.size(new, 1), 1, op.size(new, 3))
    return op.GatherElements(joined, op.Expand(op.Unsqueeze(source, [1, 3]), shape), axis=2)


@rules.register("GroupQueryAttention", domain=MICROSOFT)
def grouped_attention(node: Call, op: Builder) -> list[Tensor]:
    """The cache's update and the attention as standard nodes."""
    q, k, v, past_k, past_v, lasts, total, cos, sin, places, added = map(node.input, range(11))
    if any(node.inputs[11:]) or node.get("smooth_softmax", 0) > 0 or node["sliding_window_cache"]:
        node.decline("it has sinks, norms of its own, or a quantized or sliding cache")
    if places or not node.get("causal", 1):
        node.decline("it has positions of its own, or is not causal")
    heads, groups = node["num_heads"], node["kv_num_heads"]
    if k:
        q, k, v = _heads(op, q, heads), _heads(op, k, groups), _heads(op, v, groups)
    else:
        q, k, v = op.Split(_heads(op, q, heads + 2 * groups), [heads, groups, groups], axis=1, outputs=3)
    count, total = op.size(q, 2), op.Reshape(op.cast(total, np.int64), [])
    lengths = op.Reshape(op.cast(lasts, np.int64), [-1, 1]) + 1
    filled = op.Where(lengths > count, lengths - count, 0)  # a first prompt can be padded on the right
    places = filled + count_to(op, count)
    if node["do_rotary"]:
        q, k = (_rotated(op, x, places, cos, sin, node["rotary_interleaved"]) for x in (q, k))
    slots = count_to(op, op.size(k, 2))
    if past_k:
        slots = count_to(op, op.Where(total > op.size(past_k, 2), total, op.size(past_k, 2)))
        k, v = _appended(op, past_k, k, filled, slots), _appended(op, past_v, v, filled, slots)
    shared = np.arange(heads) // (heads // groups)
    keys, values = (op.Gather(x, shared, axis=1) if groups < heads else x for x in (k, v))
    scores = _scores(node, op, q, keys)
    if cap := node["softcap"]:
        scores = op.Tanh(scores / cap) * cap
    if added:
        scores += op.Pad(widened(op, added), op.vector([0] * 7, op.size(k, 2) - op.size(added, 3)))
    behind = op.Unsqueeze(places, [1, 3]) - slots
    hide = (behind < 0) | (slots >= op.Unsqueeze(lengths, [2, 3]))
    if (window := node.get("local_window_size", -1)) > 0:
        hide |= behind >= window
    return [_weighed(op, _hidden(op, hide, scores), values), k, v]


@rules.register("EmbedLayerNormalization", "QEmbedLayerNormalization", domain=MICROSOFT)
def embeddings(node: Call, op: Builder) -> list[Any]:
    """Gather and add the embeddings, then normalize."""
    ids, segments, mask = map(node.input, (0, 1, 7))
    quantized = node.op.startswith("Q")

    def real(position: int, indices: Any = None) -> Tensor:
        """A quantized table stays so, and only the rows that are read become floats."""
        x = op.Gather(node.inputs[position], indices) if indices else node.inputs[position]
        return op.DequantizeLinear(x, node.input(position + 6), node.input(position + 11)) if quantized else x

    places = None if quantized else node.input(8)
    total = real(2, ids) + real(3, places or count_to(op, op.size(ids, 1)))
    total = total + real(4, segments) if segments else total
    y = op.LayerNormalization(total, real(5), real(6), epsilon=node.get("epsilon", 1e-12))
    return [
        y,
        op.ReduceSum(op.cast(op.Equal(mask, 1), np.int32) if mask else ids * 0, [1], keepdims=0),
        total,
    ]
