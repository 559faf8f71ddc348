"""Finds every fault that stops a model from compiling."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

from onnxtool.backends.base import Feeds
from onnxtool.core import progress
from onnxtool.core.display import count
from onnxtool.core.errors import ModelError
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check import ir_search, model_faults
from onnxtool.diagnose.check.fallbacks import Fallbacks
from onnxtool.diagnose.check.pieces import Pieces
from onnxtool.diagnose.check.search import Findings, search
from onnxtool.diagnose.check.toys import expands_functions
from onnxtool.experiment.failing_piece import smallest_refused
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.trials import Trials, predicted_fingerprint
from onnxtool.graph import mend, schemas
from onnxtool.graph.analysis.validation import calls_itself, node_fault, unreadable_weights
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Index, Node
from onnxtool.graph.onnx_graph import as_stored
from onnxtool.graph.openvino.graph import OpenVinoGraph
from onnxtool.graph.types import dtype_of, shape_of

_TAG = "onnxtool node "


class Diagnosis:
    """After `run`, or at any time during it, `faults` are those found, and `outcome` is the whole model's."""

    def __init__(self, trials: Trials, graph: Graph, feeds: Callable[[], Feeds] | None = None) -> None:
        self.trials, self.graph = trials, graph
        self.fallbacks = Fallbacks(trials, graph, feeds)
        self.outcome = Outcome("error")
        self._has_run = False
        self._settled: list[Fault] = []  # these speak of `graph` itself
        self._found = Findings()  # and these of a mended copy

    def run(self) -> Diagnosis:
        if not self._has_run:
            self._has_run = True
            (self._predict if self.trials.backend.predicts else self._measure)()
        return self

    def _measure(self) -> None:
        trials, graph = self.trials, self.graph
        # No backend is sent after a file that is missing or forbidden. Zeros let the nodes be judged anyway.
        self._settled += [Fault.of_row(row, graph) for row in unreadable_weights(graph)]
        if self._settled and isinstance(graph, OpenVinoGraph):
            return
        graph = mend.zero_filled(graph) if self._settled else graph
        graph = self.fallbacks.sized(graph)
        progress.report(f"Compiling on {trials.backend.name}")
        self.outcome = trials.compile(graph)
        if self.outcome.ok:
            with progress.unlogged():
                self.fallbacks.find(graph)
        else:
            known = len(self.faults)
            with progress.unlogged():
                if isinstance(graph, OpenVinoGraph):
                    ir_search.search(trials, graph, self.outcome, self._settled)
                else:
                    self._search(as_stored(graph))
                if len(self.faults) == known:
                    self._settled.append(model_faults.unexplained(trials, graph))

    def _predict(self) -> None:
        outcome, graph = self.trials.compile(self.graph), self.graph
        self.outcome = Outcome(outcome.status)
        guilty = {row.node for row in outcome.value}
        clear = [node for node in graph.main.nodes if node.id not in guilty]
        for row in outcome.value:
            fault = Fault.of_row(row, graph, fingerprint=predicted_fingerprint(row))
            among = clear if fault.nodes else graph.main.nodes
            piece = partial(smallest_refused, self.trials, fault.fingerprint, self._cut, fault.nodes, among)
            self._settled.append(replace(fault, find_piece=piece))

    @cached_property
    def _pieces(self) -> Pieces:
        return Pieces(mend.zero_filled(self.graph))

    def _cut(self, nodes: list[Node]) -> Graph:
        if isinstance(self.graph, OpenVinoGraph):
            return self.graph.cut(nodes)
        return self._pieces.cut(self._pieces.graph.nodes[node.id] for node in nodes).graph

    def _search(self, graph: Graph) -> None:
        trials, known = self.trials, len(self._settled)
        if fault := model_faults.refuses_everything(trials, graph, self.outcome):
            self._settled.append(fault)
            return
        mended, faults = model_faults.mend_structure(trials, _tagged(graph), graph)
        self._settled += faults
        for mend_next in (
            model_faults.mend_versions,
            model_faults.mend_tensors,
            model_faults.mend_size_names,
        ):
            mended, faults = mend_next(trials, mended)
            self._settled += faults
        self._settled += model_faults.refused_ends(trials, mended)
        if self._settled[known:] and trials.compile(mended).ok:
            return
        forms = _forms(trials, mended)
        # Ranks that the backend fails to work out would make healthy nodes fail, so they are stated first.
        for form in [*map(_with_ranks, forms[:1]), *forms] if trials.backend.needs_ranks else forms:
            self._found = Findings()
            search(trials, form, trials.fingerprint(self.outcome, graph), self._found)
            if self._found.faults:
                break

    @property
    def faults(self) -> list[Fault]:
        """The whole model's first, then by their nodes."""
        found: dict[tuple[int, ...], Fault] = {(n.id,): fault for fault in self._settled for n in fault.nodes}
        searched = []
        for fault in self._found.faults:
            ours = self._traced_back(fault)
            key = tuple(node.id for node in ours.nodes)
            if not fault.nodes or (key and found.setdefault(key, ours) is ours):
                searched.append(ours)
        faults = [*self._settled, *searched, *self.fallbacks.faults]
        return sorted(faults, key=lambda fault: fault.nodes[0].id if fault.nodes else -1)

    def _origin(self, node: Node) -> Node | None:
        tag = node.proto.doc_string
        return self.graph.nodes[int(tag.removeprefix(_TAG))] if tag.startswith(_TAG) else None

    def _traced_back(self, fault: Fault) -> Fault:
        """A fault of the mended copy, as one of the user's nodes."""
        nodes = sorted(set(filter(None, map(self._origin, fault.nodes))), key=lambda node: node.id)
        if len(nodes) == 1 and (tried := fault.nodes[0]) in self._found.invalid:
            node = nodes[0]
            if node.opset != tried.opset and schemas.schema_of(node) != schemas.schema_of(tried):
                # It broke the rules of the older opset that it was tried at, not those of its own.
                message = f"{node.op} as used here needs opset {node.opset}, "
                message += f"and the newest accepted is {tried.opset}."
                return replace(fault, nodes=nodes, cause="opset", message=message)
        return replace(fault, nodes=nodes)

    @property
    def notes(self) -> list[str]:
        if not (unjudged := list(filter(None, map(self._origin, self._found.unjudged)))):
            return self.fallbacks.notes
        first = min(unjudged, key=lambda node: node.id)
        return [
            *self.fallbacks.notes,
            f"{count(len(unjudged), 'node')}, such as {first.label}, could not be judged without what a "
            "guilty node gives them. Check again once that is mended.",
        ]


def _tagged(graph: Graph) -> Graph:
    """A copy whose nodes carry their ids, which survive sorting and inlining."""
    edited = graph.edit()
    for node in Index(edited.proto).nodes:
        node.proto.doc_string = f"{_TAG}{node.id}"
    return edited


def _forms(trials: Trials, graph: Graph) -> list[Graph]:
    """A backend that expands functions sees their bodies first, so that the node inside gets the blame."""
    functions = [scope for scope in graph.index.scopes if scope.owner is None][1:]
    if any(map(calls_itself, functions)):
        return []
    wrong_call = any(
        node.function and not node.scope.in_function and node_fault(node) for node in graph.nodes
    )
    if functions and not wrong_call and expands_functions(trials):
        try:
            return [mend.unique_names(mend.inlined(graph)), graph]
        except ModelError:
            pass
    return [graph]


def _with_ranks(graph: Graph) -> Graph:
    """A copy that states the inferred type of each tensor."""
    edited = graph.edit()
    for value, twin in zip(graph.index.values, Index(edited.proto).values, strict=True):
        type_ = graph.types.get(value)
        if value.producer and value.declared is None and dtype_of(type_) and shape_of(type_) is not None:
            twin.scope.proto.value_info.add(name=value.name, type=type_)
    return edited
