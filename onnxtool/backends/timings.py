"""What a backend's profiler reports: the time of each kernel, and the nodes whose work it does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from onnxtool.backends.placement import Place
from onnxtool.graph.analysis.constants import constant_nodes
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "ConvInteger", "MatMulInteger")


@dataclass(frozen=True, kw_only=True)
class Kernel(Place):
    seconds: Sequence[float]  # in each run, or in each batch of runs
    cycles: float | None = None


@dataclass
class Timings:
    kernels: list[Kernel]
    notes: list[str] = field(default_factory=list)  # on how to read them
    launches_only: bool = False  # the device works in the background, and is not timed
    latencies: list[float] = field(default_factory=list)  # of whole runs, with the profiler off
    warmups: int = 0


def with_epilogues(graph: Graph, kernels: list[Kernel]) -> list[Kernel]:
    """Complete the kernels that fuse a product with what follows it, such as a bias and an activation.

    The backend names either the product or the last of those nodes, and the others have no kernel.
    """
    members = [list(kernel.nodes) for kernel in kernels]
    by_time = sorted(range(len(kernels)), key=lambda position: sum(kernels[position].seconds))
    homes = {graph.nodes[number]: position for position in by_time for number in members[position]}
    constant = constant_nodes(graph)
    for product in [node for node in graph.order if node.op in _PRODUCTS and node not in constant]:
        chain, home = [product], homes.get(product)
        while len(readers := [node for value in chain[-1].writes for node in value.consumers]) == 1:
            if readers[0].op in _PRODUCTS or (home is not None and homes.get(readers[0], home) != home):
                break
            chain += readers
            home = homes.get(readers[0], home)
        if home is not None:
            members[home] += [node.id for node in chain if node not in homes]
            homes |= dict.fromkeys(chain, home)
    return [replace(kernel, nodes=tuple(sorted(ids))) for kernel, ids in zip(kernels, members, strict=True)]


def from_product(last: Node) -> list[Node]:
    """The nearest product that only `last` depends on, and the nodes from there to `last`; else only that."""
    chains = [[last]]
    for chain in chains:  # grows
        if chain[0].op in _PRODUCTS:
            return chain
        chains += [[v.producer, *chain] for v in chain[0].reads if v.producer and len(v.consumers) == 1]
    return [last]


def prefixed(graph: Graph, separator: str) -> Callable[[str], Node | None]:
    """Finds the node whose name a kernel has, perhaps followed by `separator` and more."""
    named = {node.name: node for node in graph.nodes if node.name}

    def find(name: str) -> Node | None:
        while name and name not in named:
            name = name.rpartition(separator)[0]
        return named.get(name)

    return find
