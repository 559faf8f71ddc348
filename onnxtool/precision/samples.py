"""The samples on which two models are held together, and the original's outputs. Neither fills the memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from onnxtool.backends.references import as_typed
from onnxtool.core import progress
from onnxtool.core.errors import InputError, ModelError
from onnxtool.experiment.closeness import is_all_nan
from onnxtool.experiment.failure import short_reason
from onnxtool.experiment.inputs.given import given_sample, listed_samples, sample_name
from onnxtool.experiment.inputs.seeded import Recipe, completed
from onnxtool.experiment.setup import Setup
from onnxtool.experiment.values import Values
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Value
from onnxtool.graph.types import dtype_of, is_float, shape_of, shapes_agree, type_text
from onnxtool.precision.coding import Coding
from onnxtool.precision.halves import dtype_in

T = TypeVar("T")
Tensors = dict[str, Any]

_BATCH_BYTES = 16 << 20  # of inputs and outputs in one call of a backend
_WHAT_IT_IS = "`original` is the model that this one was converted from."


class NoAnswer(ModelError):
    """No reference can run the original."""


class Samples:
    """`setup` is that of the original. Samples are known by their positions, and read when needed."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.graph = setup, setup.graph
        self._listed = listed_samples(self.graph, setup.given_inputs)
        self._expected = Values(_BATCH_BYTES // 4)
        self.batch = 1
        self.all = range(len(self._listed) if self._listed[1:] else len(setup.samples))
        self.made_up = [
            v.name for v in self.graph.inputs if v.name not in given_sample(self.graph, self._listed, 0)
        ]
        self.reference = setup.references[0]
        self._answer()

    def feeds(self, sample: int) -> Tensors:
        return _completed(self.setup, self._listed, sample)

    def name(self, sample: int) -> str:
        return sample_name(self._listed, sample) if self._listed[1:] else f"sample {sample + 1}"

    def expected(self, sample: int) -> Tensors:
        return {value.name: self._expected[sample, value.name] for value in self.graph.outputs}

    def _answer(self) -> None:
        """Each batch is as large as the bytes of the first sample allow."""
        done = 0
        while done < len(self.all):
            progress.report("Running the original", done, len(self.all))
            batch = self.all[done : done + self.batch]
            feeds = list(map(self.feeds, batch))
            for sample, outputs in zip(batch, self._run(feeds), strict=True):
                if outputs and all(map(is_all_nan, outputs.values())):
                    raise NoAnswer(
                        f"On {self.name(sample)} the original gives only NaN, which leaves nothing to "
                        "compare. Pass other `inputs`."
                    )
                self._expected.update({(sample, name): item for name, item in outputs.items()})
            size = sum(getattr(x, "nbytes", 0) for x in (*feeds[0].values(), *outputs.values()))
            done, self.batch = done + len(batch), max(1, min(_BATCH_BYTES // (size + 1), 512))

    def _run(self, feeds: Sequence[Tensors]) -> list[Tensors]:
        said = []
        for runner in dict.fromkeys([self.reference, *self.setup.references]):
            outcomes = self.setup.trials.on(runner).run_each(self.graph, feeds)
            if all(outcome.ok for outcome in outcomes):
                self.reference = runner
                found = (
                    {value: each.value.get(value.name) for value in self.graph.outputs} for each in outcomes
                )
                return [{v.name: x for v, x in as_typed(runner, each, self.graph).items()} for each in found]
            said.append(f"{runner.name}: {short_reason(runner, next(o for o in outcomes if not o.ok))}")
        raise NoAnswer(
            f"No reference can run the original, {self.graph.name}, on these inputs ({'; '.join(said)}). "
            "Check the inputs, or name a `reference` that can."
        )


def first_samples(setup: Setup, most: int) -> list[Tensors]:
    """Without reading the others."""
    listed = listed_samples(setup.graph, setup.given_inputs)
    return [_completed(setup, listed, sample) for sample in range(min(most, len(listed)))]


def _completed(setup: Setup, listed: Sequence[Any], sample: int) -> Tensors:
    if len(listed) == 1:
        return setup.samples[sample]
    return completed(setup.graph, given_sample(setup.graph, listed, sample), Recipe(setup.seed))


class Ends:
    """Translates inputs and outputs between the original and a converted model that has retyped them."""

    def __init__(self, converted: Graph, original: Graph) -> None:
        self.converted = converted
        self.inputs = _paired(converted.inputs, original.inputs, "inputs")
        self.outputs = _paired(converted.outputs, original.outputs, "outputs")
        for own, theirs in self.inputs.items():
            if not shapes_agree(shape_of(own.declared), shape_of(theirs.declared)):
                here, there = type_text(own.declared), type_text(theirs.declared)
                raise InputError(f"The input {own.name} is {here}, and the original's {there}. {_WHAT_IT_IS}")
        quantized = (
            own
            for own, theirs in (self.inputs | self.outputs).items()
            if is_float(dtype_of(theirs.declared)) and not is_float(dtype_of(own.declared))
        )
        self._codings = {own: Coding.of(own, lambda value: dtype_in(converted, value)) for own in quantized}

    def feeds(self, original: Tensors) -> Tensors:
        feeds = {}
        for own, theirs in self.inputs.items():
            feeds[own.name] = item = original[theirs.name]
            if isinstance(item, np.ndarray) and dtype_of(own.declared) not in (0, dtype_of(theirs.declared)):
                dtype, coding = (
                    helper.tensor_dtype_to_np_dtype(dtype_of(own.declared)),
                    self._codings.get(own),
                )
                codes = coding.encode(self.converted, item, dtype) if coding else None
                with np.errstate(over="ignore"):  # that is for the verdict to tell
                    feeds[own.name] = item.astype(dtype) if codes is None else codes
        return feeds

    def results(self, converted: Tensors) -> Tensors:
        results = {}
        for own, theirs in self.outputs.items():
            item, coding = converted.get(own.name), self._codings.get(own)
            real = coding.decode(self.converted, item) if coding and item is not None else None
            results[theirs.name] = item if real is None else real
        return results


def _paired(own: list[Value], theirs: list[Value], what: str) -> dict[Value, Value]:
    """By name, or else by position."""
    named = {value.name: value for value in theirs}
    if {value.name for value in own} == set(named) or (
        what == "inputs" and all(v.name in named for v in own)
    ):
        return {value: named[value.name] for value in own}
    if len(own) != len(theirs):
        listed = [", ".join(value.name for value in side) for side in (own, theirs)]
        raise InputError(
            f"The model's {what} ({listed[0]}) are not the original's ({listed[1]}). {_WHAT_IT_IS}"
        )
    return dict(zip(own, theirs, strict=True))


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
