"""`Model` and `load`: the public front of the graph reader and the drawing code."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtool.core.display import count, html_card, html_table, printable
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.core.files import PathLike
from onnxtool.core.problems import problems_table
from onnxtool.graph import text
from onnxtool.graph.analysis.validation import faults
from onnxtool.graph.cut import ancestors
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.io.read import read

if TYPE_CHECKING:
    import numpy as np
    import onnx
    import pandas as pd
    from graphviz import Digraph

    from onnxtool.draw.view import View


def load(source: Any) -> Model:
    """Open a model, leaving its weights where they are until something needs them.

    `source` is a path, bytes, an `onnx.ModelProto`, an `openvino.Model`, an IR `.xml` file, a URL or
    `"hf://owner/repo/file"`. Raises `ModelError` if there is no graph to show.
    """
    return source if isinstance(source, Model) else Model(read(source))


class Model:
    """A model's structure as tables, text and pictures. Get one from `load`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph  # for onnxtool's own parts; not part of the public contract

    @property
    def name(self) -> str:
        return self.graph.name

    @property
    def header(self) -> dict[str, Any]:
        """The format, IR version, opsets, producer, domain, model version, doc string and metadata."""
        return text.header(self.graph)

    @cached_property
    def nodes(self) -> pd.DataFrame:
        """A row per node, those in bodies and functions too. `id` is the row's position."""
        return _tables().nodes(self.graph).join(_tables().source_lines(self.graph))

    @cached_property
    def inputs(self) -> pd.DataFrame:
        """What must be fed."""
        return _tables().ends(self.graph.inputs)

    @cached_property
    def outputs(self) -> pd.DataFrame:
        return _tables().ends(self.graph.outputs)

    @cached_property
    def ops(self) -> pd.DataFrame:
        """How many nodes each op has, most first."""
        return _tables().ops(self.graph)

    @cached_property
    def weights(self) -> pd.DataFrame:
        """A row per initializer. `weight(name)` reads one's data."""
        return _tables().weights(self.graph)

    @cached_property
    def tensors(self) -> pd.DataFrame:
        """Every value with its type and symbolic shape, which are inferred on first use."""
        return _tables().tensors(self.graph)

    @cached_property
    def problems(self) -> pd.DataFrame:
        """What is wrong with the file itself."""
        return problems_table(faults(self.graph))

    def weight(self, name: str) -> np.ndarray[Any, Any]:
        """The data of an initializer, or of a Constant's output."""
        return self.graph.array(self._value(name))

    def text(self) -> str:
        """The header, then a line per node."""
        return text.listing(self.graph)

    def svg(self, *, problems: Any = None, boxes: int | None = None, shapes: bool = False) -> str:
        """The picture, folded to the model's main parts, as SVG text that a notebook shows.

        `problems`, a result or its table, are painted red. `boxes` unfolds the picture up to that many
        boxes. With `shapes`, edges show inferred shapes, and not only those that the file states.
        """
        from onnxtool.draw.svg import render

        return render(self._view(problems, boxes, shapes).picture())

    def graphviz(self, *, problems: Any = None, boxes: int | None = None, shapes: bool = False) -> Digraph:
        """What `svg` draws, as a `graphviz.Digraph`. Its `source` is DOT."""
        from onnxtool.draw.dot import digraph

        return digraph(self._view(problems, boxes, shapes).picture())

    def save_picture(
        self, path: PathLike, *, problems: Any = None, boxes: int | None = None, shapes: bool = False
    ) -> Path:
        """Write what `svg` draws as `.svg`, `.png`, `.dot`, or `.html`: an offline page with tables too."""
        from onnxtool.draw.saving import save

        return save(self._view(problems, boxes, shapes), path, self.title)

    def _view(self, problems: Any, boxes: int | None, shapes: bool) -> View:
        from onnxtool.draw.view import View

        return View.still(self.graph, problems, boxes, shapes)

    def to_onnx(self) -> onnx.ModelProto:
        """A new ModelProto with all the weights in it."""
        if self.graph.format != "onnx":
            raise InputError(f"{self.name} is OpenVINO IR, which has no ONNX form.")
        return self.graph.weights.filled(self.graph.proto)

    def save(self, path: PathLike, *, external_data: bool | None = None) -> Path:
        """Write the model, never over the files that it was read from.

        The weights go to `<path>.data` if `external_data` is true, or if they are too large for one file.
        """
        return self.graph.save(path, external_data=external_data)

    def cut(
        self, *, inputs: Iterable[str] = (), outputs: Iterable[str] = (), nodes: Iterable[int] = ()
    ) -> Model:
        """A piece as a model of its own: that between the named tensors, or the nodes with these ids."""
        graph = self.graph
        starts, ends = (
            [self._value(n) for n in ([x] if isinstance(x, str) else x)] for x in (inputs, outputs)
        )
        chosen = [self._node(n) for n in ([nodes] if isinstance(nodes, str | Integral) else nodes)]
        if bool(chosen) == bool(starts or ends):
            raise InputError("Cut a model either by `inputs` and `outputs` or by `nodes`.")
        if chosen:
            kept = {inner for node in chosen for inner in (node, *node.inner())}
            return Model(graph.cut(kept))
        ends = ends or graph.outputs
        kept = ancestors(ends, starts)
        needed = {*ends, *(value for node in kept for value in node.reads)}
        if unused := [value.name for value in starts if value not in needed]:
            raise InputError(
                f"The outputs do not need {unused[0]!r}: they do not depend on it, or only through another "
                "of the inputs. Leave it out, or choose outputs that come after it."
            )
        return Model(graph.cut(kept, ends))

    def _node(self, number: Any) -> Node:
        nodes = self.graph.nodes
        if not (isinstance(number, Real) and 0 <= float(number) < len(nodes)):
            raise InputError(
                f"There is no node {number}: ids run from 0 to {len(nodes) - 1}. `model.nodes` lists them."
            )
        return nodes[int(float(number))]

    def _value(self, name: str) -> Value:
        for scope in self.graph.index.scopes:
            if name in scope.values:
                return scope.values[name]
        raise InputError(
            f"The model has no tensor {name!r}."
            + (did_you_mean(str(name), self.graph.main.values) or " `model.tensors` lists them.")
        )

    @property
    def title(self) -> str:
        """One line: the name, the number of nodes and the opset."""
        return " · ".join(filter(None, [self.name, count(len(self.graph.nodes), "node"), self.graph.dialect]))

    def __repr__(self) -> str:
        return f"<Model {printable(self.title)}>"

    def _repr_html_(self) -> str:
        import pandas as pd

        ends = pd.concat({"input": self.inputs, "output": self.outputs}, names=[""]).reset_index(0)
        faults = [html_table(self.problems[["name", "cause", "message"]])] if len(self.problems) else []
        return html_card(self.title, html_table(ends), *faults)


def _tables() -> Any:
    from onnxtool.graph import tables  # pandas is slow to import, and drawing does not need it

    return tables
