"""The comparison of OpenVINO IR, which no other runtime can judge layer by layer."""

from dataclasses import replace
from functools import partial

from onnxtool.core.errors import InputError
from onnxtool.diagnose.compare import messages
from onnxtool.diagnose.compare.investigation import Investigation
from onnxtool.experiment.closeness import worst
from onnxtool.experiment.failing_piece import FailingPiece, failing, smallest
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.experiment.trace import Trace
from onnxtool.graph.index import Node


class OutputsOnly(Investigation):
    traced = False

    def run(self, *, brief: bool = False) -> Investigation:
        if self.whole.ok:
            if self.ends:
                self.faults.append(messages.untraced(worst(self.ends.values())))
        elif self.compiles:
            named = self.trials.named(self.graph, self.whole)[:1]
            if named:
                fault = messages.failure(named, self.backend, self.whole)
            else:
                fault = messages.failure_of_the_whole(self.backend, self.whole)
            failure = self.trials.fingerprint(self.whole, self.graph)
            among = (named[0].scope if named else self.graph.main).nodes
            piece = partial(smallest, named, among, partial(self._fails, failure))
            self.faults.append(replace(fault, fingerprint=failure, find_piece=piece))
        return self

    def _fails(self, failure: str, nodes: list[Node]) -> FailingPiece | None:
        """A piece gets the model's own inputs where it reads them, and made-up ones elsewhere."""
        piece, feeds = self.graph.cut(nodes), self.setup.feeds
        try:
            inputs = make_inputs(
                piece, {value.name: feeds[value.name] for value in piece.inputs if value.name in feeds}
            )
        except InputError:
            return None
        return failing(self.trials, failure, piece, inputs)

    def passes(self, answer: Trace | None, *, closely: bool = True) -> bool:
        right = super().passes(answer, closely=False)
        if (
            right
            and not self.precision
            and self.panel.runners[0].identity() == self.backend.at_its_best().identity()
        ):
            self.notes.append(
                "Only OpenVINO reads IR. To check the numbers, name another device as `reference`."
            )
            self.ends = {}
        return right
