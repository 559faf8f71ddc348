"""The pages beside the explorer's picture. Each has a trait `selected` that holds a node's id."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import ipywidgets as w
import traitlets

from onnxtool.core.display import byte_size
from onnxtool.core.problems import Problem
from onnxtool.model import Model
from onnxtool.widgets.log import Log
from onnxtool.widgets.table import Table

if TYPE_CHECKING:
    from onnxtool.backends.compile import CompileResult


class NodeTable(Table):
    """A table whose rows stand for nodes. `node` follows `selected`, and the other way round."""

    node = traitlets.CInt(None, allow_none=True)
    _nodes: Sequence[int | None] = ()

    def show(self, frame: Any, nodes: Sequence[int | None]) -> None:
        self._nodes = ()
        self.frame = frame
        self._nodes = nodes
        self._follow_node()

    @traitlets.observe("selected")
    def _follow_row(self, _change: object) -> None:
        if self.selected is not None and self.selected < len(self._nodes):
            self.node = self._nodes[self.selected]

    @traitlets.observe("node")
    def _follow_node(self, _change: object = None) -> None:
        if self.selected is None or self._nodes[self.selected : self.selected + 1] != [self.node]:
            listed = self.node is not None and self.node in self._nodes
            self.selected = self._nodes.index(self.node) if listed else None


class Page(w.VBox):
    selected = traitlets.CInt(None, allow_none=True)

    def __init__(self, children: Sequence[w.Widget] = (), *, linked: Sequence[w.Widget] = ()) -> None:
        super().__init__(children)
        self.add_class("ot-page")
        for part in linked:
            share(self, part, "node" if isinstance(part, NodeTable) else "selected")


def share(hub: w.Widget, part: w.Widget, name: str = "selected") -> None:
    """Keep a part's trait equal to the hub's `selected`. Unlike with `link`, any thread may set either."""
    setattr(part, name, hub.selected)
    hub.observe(lambda _: setattr(part, name, hub.selected) if part.comm else None, "selected")
    part.observe(lambda _: setattr(hub, "selected", getattr(part, name)), name)


def visible(widget: w.DOMWidget, shown: object) -> None:
    widget.layout.display = None if shown else "none"


def notes_panel(title: str) -> Log:
    """For a result's notes. They are prose, in which the word "error" is no alarm."""
    return Log(title=title).add_class("ot-aside").add_class("ot-prose")


class Switch(Page):
    """One of several parts, chosen by a row of buttons."""

    def __init__(self, parts: dict[str, w.Widget], *, linked: Sequence[w.Widget] = ()) -> None:
        self.named = parts
        self.choice = w.ToggleButtons(options=list(parts)).add_class("ot-switch")
        super().__init__([self.choice, *parts.values()], linked=linked)
        self.choice.observe(self._turn, "value")
        self._turn()

    def _turn(self, _change: object = None) -> None:
        for name, part in self.named.items():
            visible(part, name == self.choice.value)


class ListsPage(Switch):
    """The ops, nodes and weights. The two long lists are made when they are first looked at."""

    def __init__(self, highlight: Callable[[str], None]) -> None:
        self.ops, self.nodes, self.weights = Table(), NodeTable(), NodeTable(empty="No weights.")
        self.model: Model | None = None
        super().__init__(
            {"Ops": self.ops, "Nodes": self.nodes, "Weights": self.weights}, linked=[self.nodes, self.weights]
        )

        def on_op(change: dict[str, Any]) -> None:
            if change["new"] is not None and self.ops.frame is not None:
                highlight(self.ops.frame["op"].iloc[change["new"]])

        self.ops.observe(on_op, "selected")

    def show(self, model: Model, findings: list[Problem]) -> None:
        nodes = model.graph.nodes
        guilty = Counter((nodes[n].op, nodes[n].domain) for n in {p.node for p in findings} if n is not None)
        ops = model.ops.copy()
        if guilty:
            ops["problems"] = [guilty.get(key) for key in zip(ops["op"], ops["domain"], strict=True)]
            ops = ops.sort_values("problems", ascending=False, kind="stable")
        self.ops.frame = ops if ops["domain"].any() else ops.drop(columns="domain")
        if model is not self.model:
            self.model = model
            self.nodes.show(None, [])
            self.weights.show(None, [])
            self._turn()

    def _turn(self, _change: object = None) -> None:
        super()._turn()
        if (model := self.model) is None:
            return
        if self.choice.value == "Nodes" and self.nodes.frame is None:
            import pandas as pd

            rows = [(node.id, node.op, node.label) for node in model.graph.nodes]
            self.nodes.show(pd.DataFrame(rows, columns=["id", "op", "name"]), list(range(len(rows))))
        if self.choice.value == "Weights" and self.weights.frame is None:
            stored = (value for value in model.graph.index.values if value.initializer is not None)
            readers = [value.consumers[0].id if value.consumers else None for value in stored]
            self.weights.show(model.weights[["name", "dtype", "shape", "bytes"]], readers)


class BuildPage(Switch):
    """What a compiler was told and what it made."""

    def __init__(self) -> None:
        self.command = Log(title="Command", empty="The backend ran in a worker process, with no command.")
        self.files = Table(wrap="path", empty="No files were made.")
        self.placement, self.ir = NodeTable(), Log().add_class("ot-code")
        made = Page([self.command.add_class("ot-aside"), self.files])
        super().__init__(
            {"Files": made, "Placement": self.placement, "IR": self.ir}, linked=[self.placement, self.ir]
        )

    def show(self, result: CompileResult) -> None:
        import pandas as pd

        self.command.show(result.command)
        rows = [(path.name, byte_size(path.stat().st_size), str(path)) for path in result.files]
        self.files.frame = pd.DataFrame(rows, columns=["file", "size", "path"])
        places = result.placement
        self.placement.show(places[["op", "fate", "kernel_op", "device", "name"]], places["node"].tolist())
        self.ir.link = result.link
        self.ir.show(result.ir)
        self.choice.options = ["Files", *["Placement"] * bool(len(places)), *["IR"] * bool(result.ir)]
        self.choice.value = "Files"
