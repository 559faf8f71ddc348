"""All about the selected node, or about the model while none is selected."""

from __future__ import annotations

import math
import threading
from typing import Any

import traitlets

from onnxtool.core.errors import OnnxToolError
from onnxtool.draw import facts
from onnxtool.draw.frontend import bundle
from onnxtool.draw.view import View
from onnxtool.graph.index import Value
from onnxtool.widgets.panel import Panel

EAGER_ELEMENTS = 3_000_000  # larger weights, and remote ones, are read only on a click


class NodePanel(Panel):
    """Following an input or an output sets `selected`."""

    _esm = bundle("node_widget.js")
    _css = bundle("node.css")

    selected = traitlets.CInt(None, allow_none=True).tag(sync=True)
    _facts = traitlets.Dict().tag(sync=True)
    _weights = traitlets.Dict().tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        self._view: View | None = None
        self._lock = threading.RLock()
        super().__init__(**traits)

    def show(self, view: View) -> None:
        with self._lock:
            if view is not self._view:
                self._view, self._weights = view, {}
            self._refresh()

    @traitlets.observe("selected")
    def _refresh(self, _change: object = None) -> None:
        with self._lock, self.hold_sync():
            if (view := self._view) is None:
                return
            graph = view.graph
            if self.selected is None or self.selected >= len(graph.nodes):
                self._facts = facts.model_facts(graph, view.types)
                return
            node = graph.nodes[self.selected]
            self._facts = found = facts.node_facts(graph, view.types, node, view.marks.get(node, ()))
            ids = [str(row["weight"]) for row in found["inputs"] + found["outputs"] if "weight" in row]
            known = {key: self._weights[key] for key in ids if key in self._weights}
            for key in ids[:8]:
                value = graph.index.values[int(key)]
                small = value.constant is not None and math.prod(value.constant.dims) <= EAGER_ELEMENTS
                if key not in known and small and not graph.weights.source.remote:
                    known[key] = self._statistics(view, value)
            self._weights = known

    def _statistics(self, view: View, value: Value) -> dict[str, Any]:
        try:
            return facts.weight_facts(view.graph.array(value))
        except OnnxToolError as error:
            return {"error": str(error)}

    def _on_weight(self, id: int) -> None:
        def read(view: View) -> None:
            with self._showing_errors():
                found = self._statistics(view, view.graph.index.values[id])
                with self._lock:
                    if view is self._view:
                        self._weights = self._weights | {str(id): found}

        threading.Thread(target=read, args=[self._view], name="onnxtool-weight", daemon=True).start()
