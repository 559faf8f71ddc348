"""A conversion: source and result side by side, the handler table, and what became of the chosen node."""

from __future__ import annotations

import contextlib
import inspect
import textwrap
from collections import Counter
from typing import Any

import traitlets
from ipywidgets import Button, Dropdown, HBox, Label, VBox, Widget

from onnxtool.converters.convert import convert
from onnxtool.converters.result import ConvertResult
from onnxtool.core.display import count, printable
from onnxtool.graph import text
from onnxtool.widgets.graph_view import GraphView
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.lasting import Lasting
from onnxtool.widgets.log import Log
from onnxtool.widgets.panel import close_all, with_fallback
from onnxtool.widgets.table import Table

_UPPER, _LOWER = "460px", "270px"


class ConversionView(Lasting, VBox):
    """`result` is the conversion shown, and `selected` the id of the chosen node in its source."""

    selected = traitlets.CInt(None, allow_none=True)

    def __init__(self, result: ConvertResult) -> None:
        self.result = result
        self.job = JobBar()
        self.source = GraphView(result.source)
        self.outcome: GraphView | Log | Table | None = None
        self.handlers = Table(empty="The model has no nodes.")
        self.detail = Log(empty="Choose a node to see its handler, and what that made of it.")
        self._owners: dict[int | None, int] = {}  # the source node of each node of the result
        self._steps = [*result.earlier, result]
        self._coverage = Label()
        self._right = _pane()
        again = Button(description="Convert again", tooltip="With the handlers as they are now")
        again.on_click(self.job.guard(lambda _: self.again()))
        titles = [f"{' or '.join(s.job.converter.formats)} → {s.target}" for s in self._steps]
        self._step = Dropdown(options=[(t, n) for n, t in enumerate(titles)], value=len(titles) - 1)
        self._step.observe(self.job.guard(lambda change: self._open(self._steps[change["new"]])), "value")
        tools = [again, *([self._step] if result.earlier else []), self._coverage]
        super().__init__(
            [
                HBox(tools).add_class("ot-toolbar"),
                self.job,
                _row(_pane(self.source), self._right, _UPPER),
                _row(_pane(self.handlers), _pane(self.detail), _LOWER),
            ]
        )
        self.add_class("ot-frame").add_class("ot-explorer")
        traitlets.link((self.source, "selected"), (self, "selected"))
        self.handlers.observe(self._choose_op, "selected")
        self._open(result)

    def again(self) -> None:
        """Convert in the background, to temporary files. `wait` returns the new result."""
        job, step = self.result.job, self._step.value

        def done(result: ConvertResult) -> None:
            self._steps[step] = result
            self._show(result)

        self.job.run(lambda: convert(job.model, job.converter, **job.options), title="Converting", done=done)

    def wait(self, timeout: float | None = None) -> ConvertResult:
        self.job.wait(timeout)
        return self.result

    def _open(self, result: ConvertResult) -> None:
        self.job.run(lambda: result, title="")  # which ends any other job, and shows the headline
        self._show(result)

    def _show(self, result: ConvertResult) -> None:
        if result.source is not self.source.model:
            self.source.show(result.source)
        self.result = result
        # Code keeps its lines whole; the sentences of a refusal wrap.
        (self.detail.add_class if result.ok else self.detail.remove_class)("ot-code")
        self.source.mark(result.findings)
        self.handlers.frame = table = result.coverage
        guilty = table[table.status.isin(["missing", "failed"])]
        ops, nodes = set(table.op[table.nodes > 0]), int(table.nodes.sum())
        self._coverage.value = (
            f"Covered: {len(ops - set(guilty.op)):,} of {count(len(ops), 'op')}, "
            f"{nodes - int(guilty.nodes.sum()):,} of {count(nodes, 'node')}"
        )
        before, self.outcome = self.outcome, self._panel(result)
        self._right.children = [self.outcome]
        close_all(before)
        self.outcome.observe(self._choose_made, "selected")
        self._follow()

    def _panel(self, result: ConvertResult) -> GraphView | Log | Table:
        self._owners = {}
        mapped = result.job.mapped
        if not result.ok:
            return Table(result.problems[["node", "name", "op", "cause", "message"]], wrap="message")
        if result.model:
            ids = {node.label: node.id for node in result.model.graph.nodes}
            self._owners = {
                ids[label]: n for n, item in mapped.items() for label in item.nodes if label in ids
            }
            return GraphView(result.model)
        pairs = {(line.strip(), n) for n, item in mapped.items() for line in item.produced.split("\n")}
        claims = Counter(line for line, _ in pairs)
        lines = {line: number for line, number in pairs if line and claims[line] == 1}
        shown = result.text or "\n".join(map(str, result.files))
        title = result.files[0].name if result.files else ""
        return Log(shown, link=lambda line: lines.get(line.strip()), title=title).add_class("ot-code")

    def _choose_op(self, change: dict[str, Any]) -> None:
        if change["new"] is None:
            return
        row = self.result.coverage.iloc[change["new"]]
        nodes = self.result.source.graph.nodes
        alike = [
            n.id for n in nodes if n.op == row.op and self.result.status(n.id) == (row.handler, row.status)
        ]
        if self.selected not in alike:
            self.selected = alike[0] if alike else None
        if not alike:
            self.detail.show("\n".join(self._handler_lines(row.op, row.handler)))

    def _choose_made(self, change: dict[str, Any]) -> None:
        number = change["new"]
        if number is not None and isinstance(self.outcome, Table):
            number = self.result.findings[number].node
        elif isinstance(self.outcome, GraphView):
            number = self._owners.get(number)
        if number is not None:
            self.selected = number

    @traitlets.observe("selected")
    def _follow(self, _change: object = None) -> None:
        number, outcome, result = self.selected, self.outcome, self.result
        if isinstance(outcome, Log):
            outcome.selected = number
        elif isinstance(outcome, GraphView) and self._owners.get(outcome.selected) != number:
            outcome.selected = next((made for made, n in reversed(self._owners.items()) if n == number), None)
        elif isinstance(outcome, Table):
            rows = [row for row, problem in enumerate(result.findings) if number == problem.node is not None]
            if outcome.selected not in rows:
                outcome.selected = rows[0] if rows else None
        if number is None:
            self.detail.clear()
            return
        node, (handler, status) = result.source.graph.nodes[number], result.status(number)
        table = result.coverage
        row = table.index[(table.op == node.op) & (table.handler == handler) & (table.status == status)]
        self.handlers.selected = row[0] if len(row) else None
        lines = [printable(text.node_text(result.source.graph, node))]
        for problem in result.findings:
            if problem.node == number:
                lines += ["", f"✘ {problem.message}", *problem.detail.splitlines()]
        if number in result.job.mapped and (produced := result.job.mapped[number].produced):
            lines += ["", "Became:", textwrap.indent(textwrap.dedent(produced), "    ")]
        elif status == "skipped":
            lines += ["", "Nothing in the result stands for this node."]
        self.detail.show("\n".join([*lines, "", *self._handler_lines(node.op, handler)]))

    def _handler_lines(self, op: str, name: str) -> list[str]:
        entries = (e for e in self.result.job.converter.handlers or () if (e.op, e.name) == (op, name))
        lines = [f"Handler: {name}"] if name else []
        if entry := next(entries, None):
            lines[0] += f", from opset {entry.since}" * (entry.since > 1)
            with contextlib.suppress(OSError, TypeError):  # a handler need not have a source file
                lines.append(textwrap.indent(textwrap.dedent(inspect.getsource(entry.handler)), "    "))
        return lines

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return with_fallback(self, repr(self.result), self.result._repr_html_())


def _pane(*children: Widget) -> VBox:
    return VBox(children, layout={"flex": "1 1 0", "min_width": "0"}).add_class("ot-page")


def _row(left: VBox, right: VBox, height: str) -> HBox:
    line = "1px solid var(--ot-line)"
    right.layout.border_left = line
    return HBox([left, right], layout={"height": height, "border_bottom": line}).add_class("ot-split")
