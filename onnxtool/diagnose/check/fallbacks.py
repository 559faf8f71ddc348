"""The nodes that a backend leaves off its accelerator: named by one compile, then explained by experiment.

Forbidding the fallback and searching would blame the wrong nodes, since what a device takes depends on
fusions that no piece of the model keeps. So only the whole model says which nodes are left.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property, partial

from onnx import TensorProto, helper

from onnxtool.backends.base import Feeds
from onnxtool.backends.placement import Placement, device_name, open_sizes_row
from onnxtool.core import progress
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check.cause import Reason, varied
from onnxtool.diagnose.check.model_faults import model_fault
from onnxtool.diagnose.check.pieces import Pieces
from onnxtool.diagnose.check.toys import toy_model
from onnxtool.diagnose.check.variations import KINDS
from onnxtool.experiment.failing_piece import FailingPiece, smallest
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.experiment.trials import SMALL_TIMEOUT, Trials
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.onnx_graph import OnnxGraph
from onnxtool.graph.sizes import open_sizes, shapes_of, with_shapes
from onnxtool.graph.types import shape_of


class Fallbacks:
    """`feeds` gives inputs for the user's `graph`, at whose sizes it is judged if the device needs some."""

    def __init__(self, trials: Trials, graph: Graph, feeds: Callable[[], Feeds] | None = None) -> None:
        self.trials, self.graph = trials, graph
        self._feeds = feeds or partial(make_inputs, graph)
        self.faults: list[Fault] = []
        self.sizes = ""  # those that were open, as they were fixed
        self.placement: Placement | None = None

    def sized(self, graph: Graph) -> Graph:
        """What to compile in place of `graph`, which has the nodes of the user's."""
        trials, backend, unfixed = self.trials, self.trials.backend, open_sizes(graph)
        refused = unfixed and backend.prefers_fixed_sizes and not trials.compile(graph).ok
        if not (refused or (unfixed and backend.needs_fixed_sizes)):
            return graph
        shapes = {
            v.name: [d if isinstance(d, int) else 1 for d in shape_of(v.declared) or ()] for v in graph.inputs
        }
        with contextlib.suppress(InputError):  # no inputs can be made up
            shapes = shapes_of(self._feeds())
        self.sizes = ", ".join(f"{name}={shapes[value][axis]}" for name, (value, axis) in unfixed.items())
        fixed = with_shapes(graph, {value: shapes[value] for value, _ in unfixed.values()})
        if not refused:
            piece = partial(self._smallest, graph, [])
            self.faults.append(Fault.of_row(open_sizes_row(graph), self.graph, find_piece=piece))
        elif not trials.fails_like(
            trials.compile(fixed), fixed, trials.fingerprint(trials.compile(graph), graph)
        ):
            message = f"These sizes are refused while open: {', '.join(unfixed)}. Fix them with `shapes`."
            self.faults.append(model_fault(trials, "shape", message, graph))
        return fixed

    def find(self, graph: Graph) -> None:
        """`graph` is what `sized` gave, and it compiles."""
        self.placement = self.trials.placement(graph)
        rows = self.placement.rows() if self.placement else []
        start = len(self.faults)
        self.faults += [self._fault(graph, row) for row in rows]
        explained: dict[Hashable, Reason] = {}
        for position, row in enumerate(rows if isinstance(graph, OnnxGraph) else []):
            if row.node is not None:
                progress.report("Finding out why nodes fall back", position, len(rows))
                kind = self._pieces.signature(node := graph.nodes[row.node]), node.scope, row.message
                cause, message = explained[kind] = explained.get(kind) or self._explain(node, row)
                self.faults[start + position] = self._fault(graph, replace(row, cause=cause, message=message))

    def claim(self, faults: list[Fault]) -> tuple[str, str] | None:
        """A headline's words before the backend and after it, unless there are graver `faults` to tell of."""
        if not self.placement or any(fault.stage != "placement" for fault in faults):
            return None
        if self.sizes:
            return "needs fixed sizes on", f": at {self.sizes}, {self.placement}"
        return "falls back on" if faults else "compiles on", f": {self.placement}"

    @property
    def notes(self) -> list[str]:
        sized = [f"The nodes were judged at {self.sizes}."] if self.sizes else []
        return sized + (self.placement.notes() if self.placement else [])

    @cached_property
    def _pieces(self) -> Pieces:
        assert self.placement
        return Pieces(self.placement.graph)

    def _fault(self, graph: Graph, row: Problem) -> Fault:
        piece = partial(self._smallest, graph, [] if row.node is None else [graph.nodes[row.node]])
        return Fault.of_row(row, self.graph, fingerprint=f"placement {row.op}", find_piece=piece)

    def _placed(self, graph: Graph) -> Placement | None:
        return self.trials.within(SMALL_TIMEOUT).placement(graph)

    def _is_taken(self, graph: Graph) -> bool:
        placement = self._placed(graph)
        return bool(placement and placement.on_device and not (placement.left or placement.on_purpose))

    def _explain(self, node: Node, row: Problem) -> Reason:
        assert self.placement
        home = self.placement.homes[node]
        if home.op != node.op and len(home.nodes) > 1:
            return "combination", row.message
        start = f"{node.op} is left to {device_name(home.device)}"
        if not (self.placement.on_device or self._is_taken(OnnxGraph.of(toy_model()))):
            return "op", f"{start}: the device takes nothing, not even a Relu."
        probe = self._pieces.cut([node]).graph
        if self._is_taken(probe):
            return "combination", f"{start} {self._company(node)}; alone, it is on the device."
        rank = max(
            len(shape_of(self._pieces.types.get(value)) or ()) for value in (*node.reads, *node.writes)
        )
        if rank > 4 and not self._takes_rank(rank):
            most = next(filter(self._takes_rank, range(rank - 1, 0, -1)), 0)
            return "shape", f"{start}: it has a {rank}-D tensor, and the device takes up to {most}-D."
        for variation in varied(probe, KINDS):
            if self._is_taken(probe.derive(variation.model)):
                said = variation.message.replace("compiles", "is placed").replace("compile.", "are placed.")
                return variation.cause, f"{start}. {said}"
        if not home.reason and (alone := self._placed(probe)) and alone.left:  # none is given inside a body
            home, row = alone.homes[alone.left[0]], alone.rows()[0]
        stated = self.trials.backend.stated_cause(Outcome("error", message=home.reason))
        return stated, row.message

    def _company(self, node: Node) -> str:
        """What takes a node off the device with it."""
        assert self.placement
        left = self.placement.left
        if any(inner in left for inner in node.inner()):
            return "with nodes inside it"
        owner = node.scope.owner
        return f"with the {owner.op} that holds it" if owner and owner in left else "among these neighbours"

    def _takes_rank(self, rank: int) -> bool:
        type_ = helper.make_tensor_type_proto(TensorProto.FLOAT, [2] * rank)
        return self._is_taken(OnnxGraph.of(toy_model(type_=type_)))

    def _smallest(self, graph: Graph, culprits: list[Node]) -> FailingPiece | None:
        pieces, ops = Pieces(graph), {node.op for node in culprits}

        def shows(piece: Graph, _: Feeds | None = None) -> FailingPiece | None:
            rows = placement.rows() if (placement := self.trials.placement(piece)) else []
            said = [row.message for row in rows if row.op in ops or not ops]
            test = self.trials.backend.placement_script()
            return FailingPiece(piece, {}, "\n".join(said), shows, test=test) if said else None

        cut = (lambda nodes: pieces.cut(nodes).graph) if isinstance(graph, OnnxGraph) else graph.cut
        return smallest(culprits, graph.main.nodes, lambda nodes: shows(cut(nodes)))
