"""Finds all the nodes that stop a compile, and no others.

A probe of one node raises a suspicion, which counts only if the node also fails among its neighbours.
Then the rest of the model, less the guilty, must compile; whatever still fails there is narrowed down.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from onnxtool.core import progress
from onnxtool.core.problems import Cause
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check.cause import Reason, broken_rule, explain
from onnxtool.diagnose.check.feeders import vaguer_probes
from onnxtool.diagnose.check.model_faults import model_fault
from onnxtool.diagnose.check.pieces import Pieces
from onnxtool.diagnose.check.toys import passes_through, toy_model
from onnxtool.experiment.failing_piece import smallest_refused
from onnxtool.experiment.failure import abnormal, own_words, short_reason
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.shrink import minimal, nearest, shrink
from onnxtool.experiment.trials import SMALL_TIMEOUT, Trials
from onnxtool.graph.cut import Piece, ancestors
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.onnx_graph import OnnxGraph
from onnxtool.graph.types import dtype_of, shape_of

_NEIGHBOURS = 24  # enough for the patterns that optimisers fuse
_BATCH = 32
_HEAVY = 8 << 20  # bytes of weights
_MAX_ALLIES = 200
_MAX_SLOW_GROUP = 25  # more nodes than this do not hang together: the model is just slow
_OWN_CAUSES = ("op", "function", "dtype")  # no knowledge of shapes or constants can take these away


@dataclass
class Findings:
    """It fills as the search goes, so that an interrupted one has something to show."""

    faults: list[Fault] = field(default_factory=list)
    invalid: set[Node] = field(default_factory=set)  # guilty nodes that break ONNX's own rules
    unjudged: set[Node] = field(default_factory=set)  # they fail when cut loose, which may be the cut's doing


def search(trials: Trials, graph: Graph, failure: str, found: Findings) -> None:
    """`graph` must be well-formed and sorted. `failure` is the fingerprint of the whole model's refusal."""
    progress.report("Inferring shapes")
    _Search(trials, graph, failure, found).run()


class _Search:
    def __init__(self, trials: Trials, graph: Graph, failure: str, found: Findings) -> None:
        self.trials, self.graph, self.failure, self.found = trials, graph, failure, found
        self.pieces = Pieces(graph)
        self.standing = set(self.pieces.nodes)  # not yet cut out
        self.suspects: dict[Node, Node] = {}  # each with the node that was probed for it
        self.reasons: dict[Node, Reason] = {}
        self.invalid: set[Node] = set()
        self.tied: dict[Node, set[Node]] = {}  # each with all the nodes that it is never tried without

    def run(self) -> None:
        self._tie_sequences()
        self._probe()
        groups = self._grouped(self.suspects, exact=True)
        for index, group in enumerate(groups):
            progress.report("Finding causes", index, len(groups))
            self._settle(group)
        self._clear_the_rest()
        self._try_declared_inputs()

    def _cut(self, nodes: Iterable[Node]) -> Piece:
        return self.pieces.cut(other for node in nodes for other in self.tied.get(node, [node]))

    def _report(
        self,
        guilty: list[Node],
        reason: Reason,
        outcome: Outcome,
        *,
        lead: str = "",
        beside: Sequence[Node] = (),
    ) -> None:
        """`outcome` is the failure of the `guilty` nodes, together with those `beside` them."""
        failure, detail = self._print(outcome), lead + own_words(outcome)
        piece = partial(
            smallest_refused, self.trials, failure, lambda nodes: self._cut(nodes).graph, guilty, beside
        )
        self.found.faults.append(
            Fault("compile", *reason, guilty, detail, outcome=outcome, fingerprint=failure, find_piece=piece)
        )

    def _attempt(self, nodes: Iterable[Node], *, small: bool = False) -> tuple[Piece, Outcome]:
        piece = self._cut(nodes)
        return piece, self.trials.compile(piece.graph, small=small)

    def _print(self, outcome: Outcome) -> str:
        return self.trials.fingerprint(outcome, self.graph)

    def _named(self, piece: Piece, outcome: Outcome) -> list[Node]:
        named = self.trials.named(piece.graph, outcome)
        return [piece.origins[node.output] for node in named if node.output in piece.origins]

    def _grouped(self, nodes: Iterable[Node], *, exact: bool) -> list[list[Node]]:
        groups: dict[Hashable, list[Node]] = {}
        for node in nodes:
            groups.setdefault(self.pieces.signature(node, exact=exact), []).append(node)
        return list(groups.values())

    def _tie_sequences(self) -> None:
        """A backend may take a sequence only from its making to its last use, so those go as one."""
        seen: set[Node] = set()
        can_cut = partial(passes_through, self.trials)
        for node in self.pieces.nodes:
            if node in seen or len(unit := self.pieces.sharing(node, can_cut)) == 1:
                continue
            seen |= unit
            piece, outcome = self._attempt(unit)
            if outcome.ok:
                self.tied.update(dict.fromkeys(unit, unit))
            elif named := unit.intersection(self._named(piece, outcome)):
                self.standing -= unit - named
                self.found.unjudged |= unit - named
            elif self.trials.backend.stated_cause(outcome) == "op":
                self.standing -= unit
                self._blame_together([other for other in self.pieces.nodes if other in unit], outcome)

    def _probe(self) -> None:
        # An owner is judged before its body, which is judged in the open if the owner has to go.
        nodes = [node for top in self.graph.main.nodes for node in (top, *top.inner())]
        nodes = [node for node in nodes if node in self.standing and node not in self.tied]
        groups = self._grouped(nodes, exact=False)
        # A compile costs much the same for one node as for many, but each hang or crash is dear.
        size = 1 if self.failure.startswith(("timeout", "crash")) else _BATCH
        plain = [group[0] for group in groups if not group[0].bodies]
        # A batch is compiled again for each fault in it, so large weights would be loaded over and over.
        heavy = [node for node in plain if self.pieces.weight(node) > _HEAVY]
        light = [node for node in plain if node not in heavy]
        batches = [light[start : start + size] for start in range(0, len(light), size)]
        batches += [[node] for node in heavy] + [group[:1] for group in groups if group[0].bodies]
        failing: set[Node] = set()
        for index, batch in enumerate(batches):
            progress.report("Probing nodes", index, len(batches))
            failing.update(self._failing_alone(batch))
        probed = {node: group[0] for group in groups if group[0] in failing for node in group}
        self.suspects = {node: probed[node] for node in nodes if node in probed}

    def _failing_alone(self, batch: list[Node]) -> list[Node]:
        piece, outcome = self._attempt(batch, small=True)
        if outcome.ok or len(batch) == 1:
            return [] if outcome.ok else batch
        named = set(self._named(piece, outcome))
        if 0 < len(named) < len(batch):
            parts = [[n for n in batch if n in named], [n for n in batch if n not in named]]
        else:
            parts = [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
        return [node for part in parts for node in self._failing_alone(part)]

    def _reason(self, node: Node) -> Reason:
        probed = self.suspects.get(node, node)
        if probed not in self.reasons:
            piece, outcome = self._attempt([probed], small=True)
            broken = broken_rule(piece.graph) if outcome.status == "error" else None
            # Guessed ranks can break the rules by themselves, and must not hide a fault of another kind.
            doubtful = broken and broken[0] == "shape" and not self.pieces.guessed.isdisjoint(probed.reads)
            if broken and doubtful and self.trials.backend.stated_cause(outcome) == "shape":
                self.reasons[probed] = broken  # an older, laxer opset would pass, and seem to be the remedy
            elif not broken or doubtful:
                self.reasons[probed] = explain(self.trials, piece.graph, outcome)
            else:
                # What an invalid node declares of its outputs cannot be held against those who read them.
                twins = [probed, *(other for other, its in self.suspects.items() if its is probed)]
                self.pieces.distrust([v for twin in twins for v in twin.writes], dtypes=broken[0] == "dtype")
                self.reasons[probed] = broken
                self.invalid.add(probed)
        return self.reasons[probed]

    def _settle(self, group: list[Node]) -> None:
        """Try the first of some like suspects in its surroundings; the verdict holds for all."""
        node = group[0]
        alone = self._attempt([node], small=True)[1]
        nearby = self._surroundings(node, everything=False)
        piece, outcome = self._attempt(nearby, small=True)
        if not (alone.ok or outcome.ok):
            if self._reason(node)[0] not in _OWN_CAUSES and not self.pieces.fully_known(node):
                nearby = self._surroundings(node, everything=True)
                piece, outcome = self._attempt(nearby)
            if (
                not outcome.ok
                and self._print(outcome) == self._print(alone)
                and not self._rescued(node, nearby)
            ):
                self._convict(group, piece, alone)
        for member in group:
            del self.suspects[member]

    def _rescued(self, node: Node, nearby: set[Node]) -> bool:
        """Whether it passes along with the suspects next to it, as a fused pattern can."""
        allies = nearest(node, self.suspects, _MAX_ALLIES)
        if len(allies) == 1:
            return False
        return self._attempt(nearby.union(*(self._surroundings(n, everything=False) for n in allies)))[1].ok

    def _surroundings(self, node: Node, *, everything: bool) -> set[Node]:
        """A node with its neighbours that are above suspicion; with `everything`, also all that it reads."""
        clear = _Clear(self.standing, self.suspects)
        nodes = nearest(node, clear, _NEIGHBOURS)
        if everything:
            barred = [value for other in self.pieces.nodes if other not in clear for value in other.writes]
            nodes |= {other for other in ancestors(node.reads, barred) if other in clear}
        owners = [scope.owner for scope in node.scope.chain() if scope.owner]
        nodes.update(owner for owner in owners if owner in clear)
        nodes.update([inner for other in nodes for inner in other.inner() if inner in clear])
        if owners and node in self.graph.live and not _reaches_output(node, nodes):
            nodes.difference_update(owners)  # inside its body it would be dead, and a dead node can pass
        return nodes

    def _convict(self, group: list[Node], piece: Piece, outcome: Outcome) -> None:
        node = group[0]
        reason = self._reason(node)
        self.standing.difference_update(*(self.tied.get(member, [member]) for member in group))
        if self._may_be_the_cut(node, reason[0], piece, outcome):
            self.found.unjudged.update(group)
            return
        if self.suspects.get(node, node) in self.invalid:
            self.found.invalid.update(group)
        for member in group:
            lead = "" if member is node else f"For {node.label}, which is just like this node:\n"
            self._report([member], reason, outcome, lead=lead)

    def _may_be_the_cut(self, node: Node, cause: Cause, piece: Piece, outcome: Outcome) -> bool:
        """Whether cutting out an earlier culprit, and not the node itself, can explain its failure."""
        if cause in ("op", "function"):
            return False
        loose = {value for value in piece.inputs.values() if value.producer or value.declared is None}
        borders = loose.union(value for value in piece.outputs.values() if value not in self.graph.outputs)
        own = borders.intersection([*node.reads, *node.writes])
        if not all(passes_through(self.trials, self.pieces.types.get(value)) for value in own):
            return self._print(outcome) != self.failure
        if cause == "dtype":
            guessed = self.pieces.guessed_dtypes
            clash = self.suspects.get(node, node) in self.invalid and not guessed.isdisjoint(node.reads)
            return (clash or self.pieces.dtype_is_guessed(node)) and not loose.isdisjoint(guessed)
        if cause in ("opset", "attribute", "optional") or self.pieces.fully_known(node):
            return False
        upstream = {value for other in ancestors(node.reads, loose) for value in other.reads}.union(
            node.reads
        )
        lost = any(
            value in self.pieces.foldable or value in self.pieces.guessed for value in loose & upstream
        )
        return lost and self._print(outcome) != self.failure

    def _clear_the_rest(self) -> None:
        while self.standing:
            progress.report("Compiling the rest")
            nodes = [node for node in self.pieces.nodes if node in self.standing]
            piece, outcome = self._attempt(nodes)
            if outcome.ok:
                return
            failure, quick = self._print(outcome), self.trials.on(self.trials.backend.as_far_as(outcome))
            # A part that takes far longer has not this fault. A backend that crashes may also deadlock.
            quick = quick.within(max(SMALL_TIMEOUT, 10 * outcome.seconds))

            def fails(part: list[Node], failure: str = failure, quick: Trials = quick) -> bool:
                progress.report(f"Narrowing down: trying {len(part):,} of {len(self.standing):,} nodes")
                tried = quick.compile(self._cut(part).graph, small=len(part) <= _NEIGHBOURS)
                return self.trials.fails_like(tried, self.graph, failure)

            limit = _MAX_SLOW_GROUP if outcome.status in ("timeout", "memory") else None
            culprits = shrink(nodes, fails, self._named(piece, outcome), limit=limit)
            if not culprits or (outcome.status == "timeout" and self._only_slow(culprits)):
                self._report([], abnormal(outcome, "the model as a whole"), outcome)
                return
            self._blame(culprits)
            # A repeated layer repeats its fault, and looking there is cheaper than another bisection.
            pattern = self.pieces.signature(culprits[-1], exact=True)
            for twin in [n for n in nodes if n.op == culprits[-1].op and n is not culprits[-1]]:
                if twin in self.standing and self.pieces.signature(twin, exact=True) == pattern:
                    near = nearest(twin, self.standing, max(_NEIGHBOURS, 4 * len(culprits)))
                    if fails(part := [node for node in nodes if node in near]):
                        self._blame(minimal(part, fails))

    def _only_slow(self, culprits: list[Node]) -> bool:
        """Whether their times merely add up to the limit. Without one node of a hang, the rest is quick."""
        limit = self.trials.limits.at_most(SMALL_TIMEOUT).timeout or SMALL_TIMEOUT
        return len(culprits) > 1 and self._attempt(culprits[:-1], small=True)[1].seconds > limit / 2

    def _blame(self, culprits: list[Node]) -> None:
        small = len(culprits) <= _NEIGHBOURS
        piece, outcome = self._attempt(culprits, small=small)
        # A node that the error names and that also fails alone, if in other words, needs no accomplice.
        for node in culprits if len(culprits) == 1 else self._named(piece, outcome):
            if not (alone := self._attempt([node], small=True)[1]).ok:
                self._convict([node], piece, alone)
                return
        if self._blame_untyped(culprits, outcome) or self._blame_fed(culprits, outcome):
            return
        # The others may have a part in another combination.
        self.standing -= self.tied.get(culprits[-1], {culprits[-1]})
        guessed = any(value in self.pieces.guessed for value in piece.inputs.values())
        if guessed and self._print(outcome) != self.failure:
            self.found.unjudged.add(culprits[-1])
        else:
            self._blame_together(culprits, outcome)

    def _blame_together(self, culprits: list[Node], outcome: Outcome) -> None:
        ops = [node.op for node in culprits]
        listed = f"{', '.join(ops[:-1])} and {ops[-1]}" if len(ops) <= 6 else f"{len(ops)} nodes"
        if outcome.status == "error":
            reason = short_reason(self.trials.backend, outcome)
            cause: Cause = "combination"
            message = f"{listed} are refused only together: {reason}."
        else:
            cause, message = abnormal(outcome, f"{listed} together, though not on each alone")
        self._report(culprits, (cause, message), outcome)

    def _blame_untyped(self, culprits: list[Node], outcome: Outcome) -> bool:
        """Convict a node that fails with its readers only because nothing states the shape of its output."""
        for node in culprits[:-1] if self.trials.backend.needs_ranks else ():
            if any(shape_of(value.declared) is not None for value in node.writes):
                continue
            piece = self.pieces.cut(culprits)
            typed = piece.graph.edit()
            for value in node.writes:
                typed.proto.graph.value_info.add(name=value.name, type=self.pieces.types.get(value))
            if self.trials.compile(typed, small=True).ok:
                message = f"The backend cannot infer the shape of {node.op}'s output, and the model omits it."
                self.standing.remove(node)
                self._report([node], ("shape", message), outcome, beside=culprits)
                return True
        return False

    def _blame_fed(self, culprits: list[Node], outcome: Outcome) -> bool:
        """Convict one node, if those before it only hide a constant or a size from the backend."""
        quick = self.trials.on(self.trials.backend.as_far_as(outcome))
        for node, reason, probe in vaguer_probes(self.pieces, culprits):
            if self.trials.fails_like(quick.compile(probe, small=True), self.graph, self._print(outcome)):
                self.standing.discard(node)
                self._report([node], reason, outcome, beside=culprits)
                return True
        return False

    def _try_declared_inputs(self) -> None:
        """Pieces get a guessed rank for an input that states none, and that may be what the backend wants."""
        vague = [v for v in self.graph.inputs if dtype_of(v.declared) and shape_of(v.declared) is None]
        if vague:
            toy = OnnxGraph.of(toy_model(type_=vague[0].declared))
            outcome = self.trials.compile(toy, small=True)
            if not outcome.ok and self.trials.backend.stated_cause(outcome) != "dtype":
                message = f"The input {vague[0].name} has no shape; the backend needs at least its rank."
                self.found.faults.append(model_fault(self.trials, "shape", message, toy))


@dataclass(frozen=True)
class _Clear:
    """The nodes that are still in the model and under no suspicion."""

    standing: set[Node]
    suspects: dict[Node, Node]

    def __contains__(self, node: object) -> bool:
        return node in self.standing and node not in self.suspects


def _reaches_output(node: Node, kept: set[Node]) -> bool:
    barred = [value for other in node.scope.nodes if other not in kept for value in other.writes]
    return node in ancestors(node.scope.outputs, barred)
