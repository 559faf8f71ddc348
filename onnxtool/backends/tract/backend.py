"""The tract backend."""

from __future__ import annotations

import re
from typing import Any

from onnxtool.backends.base import Named
from onnxtool.backends.build import Build
from onnxtool.backends.exporter import Exporter
from onnxtool.backends.placement import with_absorbed
from onnxtool.backends.timings import Kernel, Timings, from_product, prefixed, with_epilogues
from onnxtool.backends.tract import driver
from onnxtool.core.process import Outcome


class Tract(Exporter):
    name = family = "tract"
    driver = driver
    install = "pip install tract"
    suffixes = (".nnef.tar", ".nnef.tgz")
    refuses_late = True
    notes = ("tract finds some faults only when it runs a model, so use `compare` too.",)
    causes = (
        (r"is not implemented", "op"),
        (r"(?i)attribute|unsupported mode", "attribute"),
        (r"(?i)datum ?type|floating point|is not a number|unify [A-Z]\w+ with [A-Z]", "dtype"),
        (r"(?i)shape|rank|broadcast|unify|determined fact", "shape"),
    )

    def timings(self, build: Build, reported: Any) -> Timings:
        note = "tract profiles for five seconds and gives only means, so its kernels have no spread."
        graph, named, kernels = build.graph, prefixed(build.graph, "."), []
        for row in reported:
            nodes = [node] if (node := named(row["name"])) else []
            if node and row["op"] == "OptMatMul":  # it takes the name of the last node fused into it
                nodes = from_product(node)
            ids = tuple(node.id for node in nodes)
            kernels.append(Kernel(row["name"], row["op"], "CPU", ids, seconds=row["seconds"]))
        return Timings(with_absorbed(graph, with_epilogues(graph, kernels)), [note])

    def reason(self, outcome: Outcome) -> str:
        if found := re.search(r"Unimplemented\((\w+)\)", outcome.message):
            return f"{found[1]} is not implemented"
        # The last of the chain of causes is the root.
        return re.split(r"\n +\d+: |Caused by:", outcome.message)[-1].strip().partition("\n")[0]

    def named(self, build: Build, outcome: Outcome) -> Named:
        # The nodes into which tract expands one of ours have its name, a dot and more.
        names = [f"{name}." for name in re.findall(r'#\d+ "(.*?)"', outcome.message)]
        nodes = [n for n in build.graph.nodes if any(s.startswith(f"{n.name or n.output}.") for s in names)]
        return Named(nodes, nodes) if nodes else super().named(build, outcome)
