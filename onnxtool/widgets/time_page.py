"""The explorer's page for a profile: the hottest nodes, ops and kernels."""

from __future__ import annotations

from onnxtool.diagnose.profile.result import ProfileResult
from onnxtool.diagnose.profile.tables import for_reading
from onnxtool.widgets.table import Table
from onnxtool.widgets.tabs import NodeTable, Switch, notes_panel


class TimePage(Switch):
    def __init__(self) -> None:
        self.nodes = NodeTable(bar="%", empty="No node took any time.")
        self.ops, self.kernels = Table(bar="%"), NodeTable(bar="%")
        self.notes = notes_panel("How to read it")
        parts = {"Hottest nodes": self.nodes, "By op": self.ops, "Kernels": self.kernels}
        super().__init__(parts, linked=[self.nodes, self.kernels])
        self.children = [self.choice, *parts.values(), self.notes]

    def show(self, result: ProfileResult) -> None:
        nodes, kernels = result.nodes[result.nodes["kernel"].notna()], result.kernels
        labels = [result.model.graph.nodes[number].label for number in nodes["id"]]
        nodes = nodes.assign(where=nodes["source"].where(nodes["source"].notna(), labels))
        self.nodes.show(
            for_reading(nodes, ["op", "%", "ms", "where", "spread", "inferred"]), nodes["id"].tolist()
        )
        self.ops.frame = for_reading(result.ops, ["op", "%", "ms", "count"])
        hotter = {number: rank for rank, number in enumerate(result.nodes["id"])}
        self.kernels.show(
            for_reading(
                kernels, ["op", "%", "ms", "kernel", "spread", "inferred", "cycles", "nodes", "device"]
            ),
            [min(ids, key=hotter.__getitem__, default=None) for ids in kernels["nodes"]],
        )
        self.notes.show("\n".join(result.notes))
