"""The comparison of OpenVINO IR, which no other runtime can judge layer by layer."""

from onnxtool.diagnose.compare import messages
from onnxtool.diagnose.compare.investigation import Fault, Investigation
from onnxtool.diagnose.compare.trace import differences
from onnxtool.experiment.closeness import worst


class OutputsOnly(Investigation):
    traced = False

    def run(self, *, brief: bool = False) -> Investigation:
        if self.whole.ok:
            self._compare_outputs()
        elif self.compiles:
            named = self.backend.suspects(self.graph, self.whole)[:1]
            if named:
                problems = messages.failure(named, self.backend, self.whole)
            else:
                problems = [messages.failure_of_the_whole(self.backend, self.whole)]
            self.faults.append(Fault(problems, named, self, self.whole))
        return self

    def _compare_outputs(self) -> None:
        reference = self.panel.runners[0]
        if reference.identity() == self.backend.identity():
            self.notes.append(
                "Only OpenVINO reads IR. To check the numbers, name another device as `reference`."
            )
            return
        answer = reference.run(self.graph, self.feeds, timeout=self.timeout)
        if not answer.ok:
            return
        outputs = [value for value in self.graph.outputs if value.name in answer.value]
        self.expected.values.update({value: answer.value[value.name] for value in outputs})
        self.expected.runners = dict.fromkeys(self.excerpts.nodes, reference)
        actual = {value: self.whole.value.get(value.name) for value in outputs}
        self.ends = differences(actual, self.expected.values, self.setup.tolerance)
        if not (gap := worst(self.ends.values())).ok:
            self.faults.append(Fault([messages.untraced(gap)], [], self, error=gap.error))
