"""Ops on text and tokens."""

import functools
import itertools

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import cut, rules
from onnxtool.rewrite.tensor import Call, Tensor

PORTABLE_LOCALE = "C.UTF-8"  # part of the C library, where the others must be installed


@rules.register("StringNormalizer")
def portable_locale(node: Call, op: Builder) -> Tensor:
    """Use the locale C.UTF-8, which needs no language pack."""
    node.warn("A language's own rules for case, as for the Turkish i, no longer apply.")
    return op.again(node, locale=PORTABLE_LOCALE)


@rules.register("TfIdfVectorizer")
def count_ngrams(node: Call, op: Builder) -> Tensor:
    """Compare the tokens at each place with every n-gram of the pool, and count."""
    if not (pool := node["pool_int64s"]):
        node.decline("its tokens are text")
    tokens, starts = op.Unsqueeze(node.inputs[0], [-1]), node["ngram_counts"]
    counts, columns = [], []
    indexes = iter(node["ngram_indexes"])
    for size, (start, end) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
        grams = np.reshape(pool[start:end], (-1, size))
        own = list(itertools.islice(indexes, len(grams)))
        if not own or not node["min_gram_length"] <= size <= node["max_gram_length"]:
            continue
        found: list[Tensor] = []
        for gap in range(1, node["max_skip_count"] + 2 if size > 1 else 2):
            span = gap * (size - 1)
            if found and not tokens.varies(-2) and span >= tokens.length(-2):
                break
            places = (cut(op, tokens, -2, gap * i, gap * i - span or 2**31 - 1) for i in range(size))
            hits = functools.reduce(op.And, map(op.Equal, places, grams.T))
            found.append(op.ReduceSum(op.cast(hits, np.float32), [-2], keepdims=0))
        counts.append(functools.reduce(op.Add, found))
        columns += own
    if not counts or len(set(columns)) < len(columns):
        node.decline("it counts no n-gram, or several in one column")
    source, weights = np.zeros((2, max(node["ngram_indexes"]) + 1))
    source[columns], weights[columns] = range(len(columns)), 1
    if node["mode"] != "TF" and node["weights"]:
        weights[node["ngram_indexes"]] *= node["weights"]
    y = op.Gather(op.Concat(*counts, axis=-1), source.astype(np.int64), axis=-1)
    return (op.Min(y, 1) if node["mode"] == "IDF" else y) * weights
