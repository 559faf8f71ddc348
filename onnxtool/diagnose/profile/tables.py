"""Turns the times of kernels into tables of kernels, nodes and ops."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from onnxtool.backends.timings import Kernel
from onnxtool.graph.analysis.costs import costs
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.sizes import open_sizes, shapes_of
from onnxtool.graph.source_lines import source_line

NO_NODE = "(no node)"
_KERNELS = ["kernel", "op", "device", "seconds", "spread", "share", "cycles", "nodes", "inferred"]
_NODES = ["id", "op", "seconds", "share", "spread", "inferred", "name", "kernel", "source"]
_MOVES = ("Identity", "Dropout", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Shape", "ShapeOf")


def spread(seconds: Sequence[float]) -> float:
    """The interquartile range, which one disturbed run does not move."""
    return float(np.subtract(*np.percentile(seconds, [75, 25]))) if len(seconds) > 1 else math.nan


def kernels_table(graph: Graph, kernels: Sequence[Kernel]) -> pd.DataFrame:
    rows = [
        {
            "kernel": kernel.kernel,
            "op": kernel.op,
            "device": kernel.device,
            "seconds": np.median(kernel.seconds),
            "spread": spread(kernel.seconds),
            "cycles": kernel.cycles,
            "nodes": list(kernel.nodes),
            "inferred": any(not _is_named_after(kernel, graph.nodes[number]) for number in kernel.nodes),
        }
        for kernel in kernels
    ]
    table = pd.DataFrame(rows, columns=_KERNELS).astype(
        {"seconds": float, "spread": float, "cycles": float, "inferred": bool}
    )
    return _ranked(table, table["seconds"].sum())


def _is_named_after(kernel: Kernel, node: Node) -> bool:
    return len(kernel.nodes) == 1 and kernel.kernel.startswith((node.label, node.output or node.label))


def nodes_table(graph: Graph, kernels: pd.DataFrame, inputs: Mapping[str, Any]) -> pd.DataFrame:
    """A row for every node. One that no kernel works for was folded, removed or not reached, and takes 0."""
    rows = [
        {"id": node.id, "op": node.op, "seconds": 0.0, "inferred": False, "name": node.name}
        | {"source": source_line(node.proto).source}
        for node in graph.nodes
    ]
    macs = {}
    if any(ids[1:] for ids in kernels["nodes"]):  # else there is nothing to divide, and types take long
        macs = costs(graph, shapes_of(inputs) if open_sizes(graph) else None)["macs"].fillna(-1).to_dict()
    for kernel in kernels.to_dict("records"):
        nodes = [graph.nodes[number] for number in kernel["nodes"]]
        for node, part in zip(nodes, _parts(nodes, macs), strict=True):
            row = rows[node.id]
            row["seconds"] += part * kernel["seconds"]
            row["spread"] = row.get("spread", 0) + part * kernel["spread"]
            row["inferred"] |= kernel["inferred"]
            row.setdefault("kernel", kernel["kernel"])
    table = pd.DataFrame(rows, columns=_NODES).astype({"seconds": float, "spread": float, "inferred": bool})
    return _ranked(table, kernels["seconds"].sum())


def _parts(nodes: list[Node], macs: Mapping[Any, int]) -> list[float]:
    """How a kernel's time is divided: by multiply-accumulates, and evenly where there are none.

    In `macs`, -1 stands for a product of unknown size.
    """
    counts = [macs.get(node.id, 0) for node in nodes]
    ways = (
        [count != 0 for count in counts] if -1 in counts else counts,
        [node.op not in _MOVES for node in nodes],
        [1 for _ in nodes],
    )
    weights = next(filter(any, ways), [])
    total = sum(weights)
    return [weight / total for weight in weights]


def ops_table(nodes: pd.DataFrame, kernels: pd.DataFrame) -> pd.DataFrame:
    """With rows for the kernels that belong to no node, so that the shares add up to 1."""
    strays = kernels[kernels["nodes"].map(len) == 0]
    strays = strays.assign(op=[f"{op} {NO_NODE}".strip() for op in strays["op"]])
    both = pd.concat([table[["op", "seconds"]] for table in (nodes[nodes["kernel"].notna()], strays)])
    table = both.groupby("op")["seconds"].agg(count="size", seconds="sum").reset_index()
    return _ranked(table, kernels["seconds"].sum())


def _ranked(table: pd.DataFrame, total: float) -> pd.DataFrame:
    table["share"] = table["seconds"] / (total or 1)
    return table.sort_values("seconds", ascending=False, kind="stable", ignore_index=True)


def for_reading(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """In milliseconds and per cent, without the columns that say nothing."""
    shown = table.assign(ms=(table["seconds"] * 1000).round(3), **{"%": (table["share"] * 100).round(1)})
    if "spread" in table:
        shown["spread"] = (table["spread"] * 1000).round(3)
        shown["inferred"] = table["inferred"].map({True: "yes", False: None})
    return shown[[column for column in columns if shown[column].notna().any()]]
