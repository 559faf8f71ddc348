"""Finds where rewrites that are right one by one still lead to other outputs."""

from __future__ import annotations

from onnxtool.diagnose.compare import noise
from onnxtool.experiment.closeness import difference, percent
from onnxtool.experiment.fault import Fault
from onnxtool.graph.graph import Graph
from onnxtool.repair.expected import Expected


def magnifiers(expected: Expected, graph: Graph) -> list[Fault]:
    """The kept nodes of the rewritten `graph` at which a small error becomes that of the outputs."""
    rewritten = Expected(graph, expected.feeds, expected.setup)
    gaps = {}
    for name, value in expected.graph.main.values.items():
        old, new = expected.value(name), rewritten.value(name)
        if old is not None and new is not None:
            gaps[value] = difference(new, old)
    ends = [value for value in expected.graph.outputs if value in gaps and not gaps[value].ok]
    faults = []
    for found in noise.amplifiers(expected.excerpts, gaps, ends, ())[0]:
        twin = graph.main.values.get(found.node.output or "")
        if twin and (node := twin.producer) and node.op == found.node.op:
            message = (
                f"{node.op} magnifies the rounding of the rewrites before it, so the outputs prove nothing: "
                f"its inputs are off by {percent(found.before)}, and its result is {found.after}."
            )
            faults.append(Fault("numbers", "ill-conditioned", message, [node]))
    return faults
