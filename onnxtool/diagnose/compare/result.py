"""What `compare` returns."""

from __future__ import annotations

import math
import shlex
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from onnxtool.backends.base import Backend
from onnxtool.core import progress, wiring
from onnxtool.core.display import count, html_card
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.diagnose.compare import error_plot, error_tables, messages
from onnxtool.diagnose.compare.investigation import Investigation
from onnxtool.diagnose.compare.narrowed import Narrowed
from onnxtool.diagnose.compare.outputs import Outputs
from onnxtool.diagnose.compare.survey import Survey
from onnxtool.experiment.closeness import percent, worst
from onnxtool.experiment.failure import short_reason
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.result import FaultsResult
from onnxtool.experiment.scores import top_choices
from onnxtool.model import Model

if TYPE_CHECKING:
    import pandas as pd


class Pair(NamedTuple):
    """A tensor on the backend and on the reference; None on a side that did not compute it."""

    actual: Any
    expected: Any


class NumbersResult(FaultsResult):
    """`ok`, `problems`, the `errors` of every tensor, and the `inputs` and `reference` that were used.

    `precision` is the narrow format that the backend computed in, if any. `flags` are the settings with
    which a model that is at fault was seen to match. `sensitivity` ranks the nodes by what narrowing each
    does to the outputs.
    """

    inputs: dict[str, Any]
    reference: str
    precision: str | None
    flags: tuple[str, ...]
    original: Model | None = None
    errors: pd.DataFrame
    sensitivity: pd.DataFrame

    def values(self, tensor: str) -> Pair:
        raise NotImplementedError

    @property
    def node_errors(self) -> pd.Series:
        """The largest error among each node's results, by node id."""
        return self.errors.dropna(subset="error").groupby("node")["error"].max()

    @property
    def node_effects(self) -> pd.Series:
        """Each node's share of the harm done to the outputs, by node id."""
        return self.sensitivity.groupby("node")["share"].sum()

    def explore(self) -> Any:
        """A widget with the errors on the picture of the model, their plot, and any tensor's values."""
        return wiring.view_of(self)

    def to_dict(self) -> dict[str, Any]:
        def records(table: pd.DataFrame) -> list[dict[str, Any]]:
            return [{key: self._plain(cell) for key, cell in row.items()} for row in table.to_dict("records")]

        return super().to_dict() | {
            "reference": self.reference,
            "precision": self.precision,
            "flags": list(self.flags),
            "inputs": records(error_tables.described(self.inputs)),
            "errors": records(self.errors),
            "sensitivity": records(self.sensitivity) if self.original or not self.ok else [],
        }

    @staticmethod
    def _plain(cell: Any) -> Any:
        cell = cell.item() if isinstance(cell, np.generic) else cell
        if isinstance(cell, float) and not math.isfinite(cell):  # JSON has neither
            return None if math.isnan(cell) else "Infinity" if cell > 0 else "-Infinity"
        return cell

    def _no_tensor(self, tensor: str) -> NoReturn:
        hint = did_you_mean(str(tensor), self.setup.graph.main.values) or " `errors` lists them."
        raise InputError(f"The model's main graph has no tensor {tensor!r}.{hint}")

    def _tables(self) -> list[pd.DataFrame]:
        return super()._tables() + ([error_tables.described(self.inputs)] if self.inputs else [])

    def _texts(self) -> dict[str, str]:
        return dict(zip(["Details"], super()._texts().values(), strict=False))


class CompareResult(NumbersResult):
    """A model on a backend, against the same model on a reference."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self._scene = survey, (scene := survey.scene)
        setup = survey.setup
        self._whole = survey.runs(setup.backend)[survey.scenes.index(scene)]
        self.inputs, self.log, self.flags = scene.setup.feeds, self._whole.text, survey.flags
        self.precision = scene.precision or setup.backend.precision_of(self._whole)
        used = [
            runner for runner, _ in scene.expected.shares().most_common() if scene.panel.is_reference(runner)
        ]
        self.reference = used[0].name if used else ""
        faults, choices = survey.faults, self._choices()
        notes = [
            *_notes(scene, used),
            *(f"{name}: {_differing(*counts)}." for name, counts in choices.items()),
            *self._circumstances(),
            *scene.notes,
            *setup.notes,
            *survey.diagnosis.notes,
            *scene.backend.notes,
        ]
        claim, rest = self._claim([fault for fault in faults if fault.stage != "placement"])
        if rest is None:
            guilty = {node for fault in faults if fault.stage != "placement" for node in fault.nodes}
            rest = f": {count(len(guilty), 'node')} at fault" if guilty else ""
        if (placed := survey.diagnosis.fallbacks.claim(faults)) and faults:
            claim, rest = placed[0], f"{placed[1]}; it {claim.removesuffix(' on')}{rest}"
        if not faults:
            if faults := setup.inconclusive:
                claim, rest = "runs on", ", but its numbers could not be checked"
            rest = f"{rest}{setup.untested.remark}"
        if self.precision:
            rest = f" in {self.precision}{rest}"
        if any(differing for differing, _ in choices.values()):
            rest += f"; {_differing(*map(sum, zip(*choices.values(), strict=True)))}"
        if self.flags:
            rest += f"; it matches with {shlex.join(self.flags)}"
        super().__init__(setup, faults, claim, notes, rest)

    def _choices(self) -> dict[str, tuple[int, int]]:
        """For each output that looks like scores: the top-1 choices that differ, and how many there are."""
        survey, found = self._survey, {}
        runs: list[Outputs] = [run.value if run.ok else {} for run in survey.runs(survey.setup.backend)]
        for value in survey.setup.graph.outputs:
            pairs = zip(runs, survey.expected_outputs(), strict=False)
            counts = [top_choices(value, actual.get(value.name), known.get(value)) for actual, known in pairs]
            if rows := sum(rows for _, rows in counts):
                found[value.name] = sum(differing for differing, _ in counts), rows
        return found

    def _circumstances(self) -> list[str]:
        survey, scene, notes = self._survey, self._scene, []
        if (samples := len(survey.setup.samples)) > 1:
            shown = f"`inputs` and `errors` are those of sample {survey.scenes.index(scene) + 1}"
            notes.append(f"Ran {count(samples, 'sample')}; {shown}.")
        if self.precision and scene.backend is survey.twin:
            notes.append(
                f"The fault is not one of {self.precision}: it shows at float32, where `errors` were taken."
            )
        elif scene.test.cleared:
            notes.append("At float32 no node is wrong.")
        return notes

    def _claim(self, faults: list[Fault]) -> tuple[str, str | None]:
        """The headline's words before the backend, and those after it if they are not the count of nodes."""
        scene, stages = self._scene, {fault.stage for fault in faults}
        if stages - {"numbers"}:
            verb = "compile" if stages - {"run", "numbers"} else "run"
            return f"does not {verb} properly on" if scene.whole.ok else f"does not {verb} on", None
        if faults and all(fault.cause == "ill-conditioned" for fault in faults):
            return "gives other numbers on", ": rounding noise grows, but no node is wrong"
        if faults and not self._survey.backend_faults:
            return "overflows or gives NaN, tested on", None
        if faults and all(fault.cause == "precision" for fault in faults):
            return "loses accuracy on", f" ({worst(scene.ends.values())})"
        if faults:
            return "gives wrong numbers on", None
        if not scene.ends or (scene.excerpts.nodes and not self.reference):
            return "runs on", ", but its numbers could not be checked"
        error = max(gap.error for each in self._survey.scenes for gap in each.ends.values())
        rest = " where it could be checked" if scene.unreferenced() else ""
        if self.reference == scene.backend.name:
            rest += ", but was only compared with itself"
        if disputed := sum(map(scene.panel.is_reference, scene.panel.pinned.values())):
            rest += f", though the references disagree on {count(disputed, 'node')}"
        return "passes your metric on" if scene.setup.metric else "matches on", rest + (
            f" (off by {percent(error)})" if error else ""
        )

    @cached_property
    def errors(self) -> pd.DataFrame:
        """A row per tensor, in running order. Both sides may have to run again for it."""
        return error_tables.errors(self._scene)

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        """Empty unless the backend narrows the model by itself. It is measured on the reference."""
        with progress.shown():
            return Narrowed(self.setup, self.precision).sensitivity()

    def values(self, tensor: str) -> Pair:
        """A tensor's value on the backend and on the reference."""
        scene = self._scene
        value = scene.graph.main.values.get(tensor) or self._no_tensor(tensor)
        if value.constant is not None:
            return Pair(*[scene.graph.array(value)] * 2)
        untouched = self._whole.value if self._whole.ok else {}
        if tensor not in untouched or value not in scene.expected.values:
            scene.look_inside()
        actual = untouched[tensor] if tensor in untouched else scene.actual.values.get(value)
        return Pair(actual, scene.expected.values.get(value))

    def _repr_html_(self) -> str:
        plot = error_plot.svg(self.errors) if self._scene.looked_inside else ""
        return super()._repr_html_() + (html_card("Error along the graph", plot) if plot else "")


def _differing(differing: int, rows: int) -> str:
    return f"{differing:,} of {count(rows, 'top-1 choice')} {'differs' if differing == 1 else 'differ'}"


def _is_blank(item: Any) -> bool:
    if not isinstance(item, np.ndarray):
        return False
    return not (np.isfinite(item).any() if item.dtype.kind == "f" else item.size)


def _notes(scene: Investigation, used: list[Backend]) -> list[str]:
    def some(nodes: Any) -> str:
        ops = dict.fromkeys(node.op for node in nodes)
        return f"{count(len(nodes), 'node')} ({messages.listed(ops)})"

    notes = []
    if used:
        ran = scene.expected.runners
        others = [f"{r.name} for {some([n for n in ran if ran[n] is r])}" for r in used[1:]]
        notes.append(f"Reference: {'; '.join([f'{used[0].name} {used[0].version()}'.strip(), *others])}.")
        if scene.panel.is_kin(used[0]):
            notes[0] += (
                ' It shares code with the backend; pass another `reference`, such as "onnx", to test that.'
            )
    known = scene.expected.values
    if blank := [value.name for value in scene.graph.outputs if _is_blank(known.get(value))]:
        notes.append(
            f"The reference has no finite number in {messages.listed(blank)}, so a match there says little. "
            "Try other `inputs`."
        )
    if not scene.traced:
        return [*notes, "Only the outputs of OpenVINO IR are compared. Use the ONNX model to see inside."]
    failing = [node for node in scene.unreferenced() if node in scene.expected.failures]
    if unchecked := [node for node in failing if node not in scene.marks and node not in scene.refused]:
        runner, outcome = next(iter(scene.expected.failures[unchecked[0]].items()))
        reason = short_reason(runner, outcome)
        notes.append(f"Not checked, since no reference can run {some(unchecked)}: {reason}.")
    computed = scene.actual.runners.keys() | scene.actual.failures.keys()
    skipped = [node for node in scene.excerpts.nodes if node not in computed]
    if stepped := [node for node in skipped if node in scene.refused and node in scene.expected.runners]:
        notes.append(f"Stepped over {some(stepped)} with the reference's values.")
    if random := [node for node in skipped if node in scene.excerpts.random]:
        notes.append(f"{some(random)} gave random numbers, so both sides went on with the reference's.")
    lost = [node for node in skipped if node not in scene.refused and node not in scene.excerpts.random]
    lost += [node for node in scene.actual.failures if node not in scene.marks]
    if lost:
        notes.append(f"{some(lost)} could not be run, and so could not be compared.")
    return notes
