"""A graph as DataFrames."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

import pandas as pd
from onnx import SparseTensorProto, TypeProto

from onnxtool.graph import text
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Value
from onnxtool.graph.io.weights import location
from onnxtool.graph.io.wire import IN_SOURCE
from onnxtool.graph.source_lines import source_line
from onnxtool.graph.types import dtype_name, shape_of, tensor_bytes, type_text


def nodes(graph: Graph) -> pd.DataFrame:
    rows = [
        (n.id, n.name, n.op, n.domain, n.scope.path, n.proto.input[:], n.proto.output[:], text.attributes(n))
        for n in graph.nodes
    ]
    return pd.DataFrame(
        rows, columns=["id", "name", "op", "domain", "graph", "inputs", "outputs", "attributes"]
    )


def source_lines(graph: Graph) -> pd.DataFrame:
    rows = [source_line(node.proto)[:2] for node in graph.nodes]
    return pd.DataFrame(rows, columns=["source", "module"])


def ops(graph: Graph) -> pd.DataFrame:
    counts = Counter((node.op, node.domain) for node in graph.nodes)
    opsets = {node.domain: node.opset for node in reversed(graph.nodes)}
    rows = [(op, domain, opsets[domain], number) for (op, domain), number in counts.items()]
    rows.sort(key=lambda row: (-row[3], row[0]))
    return pd.DataFrame(rows, columns=["op", "domain", "opset", "count"])


def _typed(type_: TypeProto | None) -> tuple[str, object]:
    return type_text(type_, shape=False), shape_of(type_)


def ends(values: Iterable[Value]) -> pd.DataFrame:
    rows = [(value.name, *_typed(value.declared)) for value in values]
    return pd.DataFrame(rows, columns=["name", "dtype", "shape"])


def tensors(graph: Graph) -> pd.DataFrame:
    rows = [
        (v.name, *_typed(graph.types.get(v)), v.producer.id if v.producer else None, v.scope.path)
        for v in graph.index.values
    ]
    return pd.DataFrame(rows, columns=["name", "dtype", "shape", "node", "graph"]).astype({"node": "Int64"})


def weights(graph: Graph) -> pd.DataFrame:
    rows = []
    for value in graph.index.values:
        if (tensor := value.initializer) is None:
            continue
        sparse = isinstance(tensor, SparseTensorProto)
        parts = [tensor.values, tensor.indices] if isinstance(tensor, SparseTensorProto) else [tensor]
        file = location(parts[0])
        rows.append(
            (
                value.name,
                dtype_name(parts[0].data_type),
                tuple(tensor.dims),
                math.prod(tensor.dims),
                sum(map(tensor_bytes, parts)),
                sparse,
                "" if file in (None, IN_SOURCE) else file,
                value.scope.path,
            )
        )
    return pd.DataFrame(
        rows, columns=["name", "dtype", "shape", "elements", "bytes", "sparse", "file", "graph"]
    )
