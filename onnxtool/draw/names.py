"""The scopes that exporters leave in names: `/a/b/Op`, `a.b.op`, and PyTorch's `namespace` metadata."""

import re
from collections.abc import Iterable
from typing import TypeVar

from onnxtool.core.sharing import without_paths
from onnxtool.graph.index import Node

Path = tuple[str, ...]
S = TypeVar("S", str, Path)

MAX_DEPTH = 16
_RECODING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Cast")
_DOT = re.compile(r"\.(?!\d+(?:\.|$))")  # `layer.0` is one step


def path_of(node: Node) -> Path | None:
    """The scopes around a node, outermost first. None if its names say nothing."""
    for entry in node.proto.metadata_props:
        if entry.key == "namespace":  # ": Net/layer1: Sequential/layer1.0: Block/relu: aten.relu"
            modules = [step.partition(":")[0] for step in entry.value.split("/")[:-1]]
            return tuple(_DOT.split(modules[-1]))[:MAX_DEPTH] if modules and modules[-1] else ()
    for name in (node.name, node.output or ""):
        name = without_paths(name).partition(";")[0]  # TensorFlow joins the names of fused nodes
        if name.startswith("__module."):  # OpenVINO, from PyTorch
            steps = _DOT.split(name.partition("/")[0])[1:]
        elif "/" in name:
            steps = name.split("/")[:-1]
        elif len(steps := _DOT.split(name)[:-1]) == 0:
            continue
        return tuple(filter(None, steps))[:MAX_DEPTH]
    return None


def paths(nodes: list[Node]) -> dict[Node, Path]:
    """Each node's scopes. One that a tool added later, with a bare name, joins its neighbours."""
    named = {node: path for node in nodes if (path := path_of(node)) is not None}
    if not named:
        return dict.fromkeys(nodes, ())
    for node in nodes:  # or the pair behind each layer would stand between the groups
        maker = node.reads[0].producer if node.op in _RECODING and node.reads else None
        if maker and maker in named:
            named.setdefault(node, named[maker])
    after: dict[Node, Path | None] = {}
    for node in reversed(nodes):
        readers = (after.get(reader) for value in node.writes for reader in value.consumers)
        after[node] = named[node] if node in named else _shared(readers)
    for node in nodes:
        if node not in named:
            before = (named.get(value.producer) for value in node.reads if value.producer)
            named[node] = _shared([after[node], *before]) or ()
    return named


def _shared(paths: Iterable[Path | None]) -> Path | None:
    known = [path for path in paths if path is not None]
    return tuple(_prefix(known)) if known else None


def _prefix(items: list[S]) -> S:
    first, last = min(items), max(items)
    differing = (place for place, pair in enumerate(zip(first, last, strict=False)) if pair[0] != pair[1])
    return first[: next(differing, len(first))]


def common_stem(names: list[str]) -> str:
    """The whole words with which all the names start: `conv2_1` for `conv2_1/w` and `conv2_1_b`."""
    if len(set(names)) < 2:
        return ""
    stem = _prefix(names)
    if any(name[len(stem) : len(stem) + 1].isalnum() for name in names):
        stem = re.sub(r"[^\W_]+$", "", stem[:200])
    stem = stem.strip("/._- ")
    return "" if "::" in stem or not re.search(r"\d|[./]", stem) else stem
