"""`split`: a model as stages that run one after another, each wholly on the device or on the CPU."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from onnxtool.backends.catalog import resolve
from onnxtool.core import progress
from onnxtool.core.errors import BackendError, InputError
from onnxtool.core.worker import TIMEOUT
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.scores import Metric
from onnxtool.experiment.setup import Setup
from onnxtool.graph import mend
from onnxtool.graph.cut import Piece
from onnxtool.graph.index import Node
from onnxtool.graph.onnx_graph import OnnxGraph
from onnxtool.graph.sizes import Shapes
from onnxtool.graph.types import is_tensor, static_shape
from onnxtool.model import Model
from onnxtool.repair import sizes, stages
from onnxtool.repair.chain import CPU, SplitResult, Stage, run_stages
from onnxtool.repair.expected import Expected
from onnxtool.repair.judge import Assessment, Judge
from onnxtool.repair.state import State
from onnxtool.rewrite.tensor import Declined


def split(
    model: Any,
    backend: Any,
    *,
    inputs: Any = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    reference: Any = None,
    tolerance: float | None = None,
    metric: Metric | None = None,
    timeout: float | None = TIMEOUT,
    memory: int | str | None = None,
) -> SplitResult:
    """Cut `model` into the fewest stages, so that the CPU runs the nodes that `backend` cannot.

    No node is rewritten, so call `fix` first. The options are those of `fix`. The CPU is ONNX Runtime's, or
    the `reference` if one is given.
    """
    with progress.shown():
        setup = Setup(
            model,
            backend,
            inputs=inputs,
            shapes=shapes,
            seed=seed,
            reference=reference,
            tolerance=tolerance,
            metric=metric,
            timeout=timeout,
            memory=memory,
        )
        if not isinstance(setup.graph, OnnxGraph):
            raise InputError(
                f"{setup.model.name} is OpenVINO IR, and only ONNX is split. Use the ONNX model."
            )
        setup.demand_weights("be split")
        splitter = _Splitter(setup, sized=bool(shapes))
        with setup.doing("split", lambda: SplitResult.stopped(setup, splitter.on_cpu.values(), "split")):
            return splitter.run()


class _Splitter:
    """Moves nodes to the CPU until the device takes each of its stages, as cut out, in whole."""

    def __init__(self, setup: Setup, *, sized: bool) -> None:
        self.judge = Judge(setup)
        graph = mend.sorted_nodes(setup.graph)
        state = State(sizes.folded(graph).graph if sized else graph, Expected.of(setup))
        with contextlib.suppress(Declined):  # the open sizes are then reported as a problem
            if why := sizes.why_wanted(setup.trials, state):
                state = state.after(sizes.of_inputs(state, why))
        assert state.expected
        self.state, self.expected = state, state.expected
        self.cpu = resolve("onnxruntime" if setup.given_reference is None else setup.references[0])
        self.on_cpu: dict[Node, Fault] = {}

    def run(self) -> SplitResult:
        moved = True
        while moved:
            plan = stages.parts(self.state.graph, self.on_cpu)
            pieces = stages.pieces(self.state, plan)
            known, faults = len(self.on_cpu), []
            for position, ((on_device, _), piece) in enumerate(zip(plan, pieces, strict=True)):
                if on_device:
                    progress.report(f"Testing stages on {self.judge.backend.name}", position, len(plan))
                    faults += self._examine(piece, position)
            moved = len(self.on_cpu) > known
        made = [self._stage(*part, piece) for part, piece in zip(plan, pieces, strict=True)]
        if not any(on_device for on_device, _ in plan):
            faults.append(
                Fault("placement", "op", f"{self.judge.backend.name} gets no node with work to do.")
            )
        seen = Assessment(faults) if faults else self._test(made)
        return SplitResult(self.expected.setup, Model(self.state.graph), made, [*self.on_cpu.values()], seen)

    def _stage(self, on_device: bool, nodes: list[Node], piece: Piece) -> Stage:
        backend = self.judge.backend
        runner = backend if on_device and backend.runs_models and not backend.predicts else self.cpu
        device = backend.name if on_device else CPU
        return Stage(Model(piece.graph), device, tuple(sorted(node.id for node in nodes)), runner)

    def _examine(self, piece: Piece, position: int) -> list[Fault]:
        """Move the stage's faulty nodes to the CPU. Returns the faults that no node is to blame for."""
        feeds = {name: self.state.value(value) for name, value in piece.inputs.items()}
        known = self.expected.first and all(item is not None for item in feeds.values())
        expected = Expected(piece.graph, feeds, self.expected.setup) if known else None
        unexplained = []
        for fault in self.judge.assess(piece.graph, expected, 0.0).faults:
            if fault.cause == "ill-conditioned":
                continue  # the test of the chain shows whether it matters
            nodes = self._culprits(fault, piece)
            for node in nodes:
                self.on_cpu.setdefault(node, replace(fault, nodes=[node]))
            if not nodes:
                unexplained.append(replace(fault, nodes=(), message=f"Stage {position}: {fault.message}"))
        return unexplained

    def _culprits(self, fault: Fault, piece: Piece) -> list[Node]:
        """Of nodes that fail together only one, since the cut may be enough for the rest."""
        tops = [node for node in piece.graph.main.nodes if node.output in piece.origins]
        if fault.nodes:
            guilty = fault.nodes[-1]
            found = (
                [guilty] if guilty.scope is piece.graph.main else [n for n in tops if guilty in n.within()]
            )
        elif fault.cause == "shape":  # sizes that an earlier stage leaves open, as NonZero does
            made = {name for name, value in piece.inputs.items() if value.producer}
            tensors = (v for v in piece.graph.inputs if v.name in made and is_tensor(v.declared))
            opened = {value for value in tensors if static_shape(value.declared) is None}
            found = [node for node in tops if opened.intersection(node.reads)]
        else:
            found = []
        return [piece.origins[node.output or ""] for node in found if node in tops and not node.is_constant]

    def _test(self, made: list[Stage]) -> Assessment:
        """Run the chain on every sample, and hold its outputs against the original's."""
        progress.report("Testing the chain")
        expected, backend = self.expected, self.judge.backend
        if not expected.first or expected.random:
            why = "the model draws random numbers" if expected.first else "no reference can run the original"
            said = "\n".join(f"{name}: {reason}" for name, reason in expected.failures.items())
            return Assessment(
                [Fault("numbers", "unknown", f"The chain is not verified: {why}.", detail=said)]
            )
        seen, gaps = Assessment(ran=True), []
        for each in (each for each in expected.each if each.first):
            try:
                outputs, seen.precision = run_stages(made, each.feeds, expected.setup.trials)
            except BackendError as error:
                return Assessment([Fault("run", "unknown", str(error))], ran=False)
            gaps.append(each.gap(outputs, backend, 0.0, seen.precision))
        seen.reference, seen.gap = max(gaps, key=lambda pair: (not pair[1].ok, pair[1].error))
        seen.matched = seen.gap.ok
        differs = Fault(
            "numbers", "wrong-result", f"The chain's outputs differ from the original's ({seen.gap})."
        )
        seen.faults = expected.setup.inconclusive if seen.matched else [differs]
        return seen
