"""A float32 model that a backend narrows by itself, studied as if a converter had narrowed it."""

from __future__ import annotations

import contextlib
from functools import cached_property
from typing import TYPE_CHECKING

from onnxtool.experiment.setup import Setup
from onnxtool.graph.index import Node
from onnxtool.precision import report
from onnxtool.precision.halves import halved
from onnxtool.precision.samples import NoAnswer
from onnxtool.precision.sites import Site
from onnxtool.precision.study import Study

if TYPE_CHECKING:
    import pandas as pd


class Narrowed:
    """`precision` is the format that the backend computed in, if that is a narrow one."""

    def __init__(self, setup: Setup, precision: str | None) -> None:
        self.setup, self.precision = setup, precision

    @cached_property
    def study(self) -> Study | None:
        if self.precision in ("float16", "bfloat16") and self.setup.graph.format == "onnx":
            with contextlib.suppress(NoAnswer):
                return Study(halved(self.setup.graph, self.precision), self.setup, [])
        return None

    def node(self, site: Site) -> Node:
        """The user's own node for a site."""
        assert self.study
        sites, graph = self.study.sites, self.setup.graph
        own = graph.main.values.get(sites.twin[site.gives[0]].name)
        return own.producer if own and own.producer else graph.order[-1]

    def sensitivity(self) -> pd.DataFrame:
        return report.sensitivity_table(self.study, self.study.effects if self.study else [], self.node)
