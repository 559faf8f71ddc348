"""The explorer's one state, with no widget in it. The tabs and "the same in Python" are views of it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtool.backends import catalog
from onnxtool.core.errors import Cancelled, InputError
from onnxtool.core.result import Result
from onnxtool.graph.sizes import symbols
from onnxtool.graph.types import shape_of
from onnxtool.model import Model
from onnxtool.widgets.given import Given, variables

if TYPE_CHECKING:
    from onnxtool.graph.graph import Graph

STOPPED = "stopped"  # stands for the verb of a cancelled search, whose result has only problems
KEPT_RESULTS = 3  # of each verb, for a way back to an earlier state. One of `compare` holds many tensors.


@dataclass(frozen=True)
class State:
    """All that a result depends on. `options` are those of a run, such as `inputs`; None if nothing runs."""

    model: Model
    backend: Any
    flags: str = ""
    shapes: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Given] | None = field(default_factory=dict)

    def target(self) -> Any:
        """The backend, as a verb takes it."""
        return catalog.backend(self.backend, flags=self.flags) if self.flags else self.backend


class Session:
    """The `opened` model, its `rewritten` form if it has one, the settings, and the results so far.

    Each result belongs to the state that it was computed from, and shows only while that state `holds`.
    Any thread may change the session. The `listeners` are then called in that thread.
    """

    def __init__(
        self,
        source: Any,
        model: Model,
        backend: Any,
        *,
        shapes: Mapping[str, Any] | None = None,
        before: Session | None = None,
    ) -> None:
        """`model` was loaded from `source`. It takes over the flags of the session `before`."""
        self.source, self.opened = Given(source), model
        self.rewritten: Model | None = None
        self.on_opened = False  # whether that is on show although it has been rewritten
        self.listeners: list[Callable[[], None]] = []
        self.typed: dict[str, str] = {}  # what stands in the box of an option
        known = {*symbols(model.graph), *(value.name for value in model.graph.inputs)}
        shapes = {name: size for name, size in (shapes or {}).items() if name in known}
        self.settings: State = State(model, backend, before.settings.flags if before else "", shapes)
        self._flags: dict[str, str] = {}  # by backend: one's flags mean nothing to another
        self._results: list[tuple[str, State, Result]] = []
        self._overview: tuple[State, Any] | None = None
        self._lock = threading.RLock()

    @property
    def model(self) -> Model:
        """The one on show, which the verbs work on."""
        return self.opened if self.on_opened else self.rewritten or self.opened

    def state(self, *, runs: bool = True) -> State:
        return replace(self.settings, model=self.model, options=self.settings.options if runs else None)

    def holds(self, state: State) -> bool:
        return state == self.state(runs=state.options is not None)

    def sizes(self, state: State) -> dict[str, Any]:
        """Its `shapes`, without those that a rewrite has built into its model."""
        built_in = _open_sizes(self.opened.graph) - _open_sizes(state.model.graph)
        return {name: size for name, size in state.shapes.items() if name not in built_in}

    def arguments(self, state: State) -> dict[str, Any]:
        """The keywords for a verb."""
        return {"shapes": self.sizes(state)} | {k: given.value for k, given in (state.options or {}).items()}

    # Changes

    def change(self, **settings: Any) -> None:
        """Set `backend`, `flags`, `shapes` or `options`."""
        with self._lock:
            self._flags[family(self.settings.backend)] = self.settings.flags
            if "backend" in settings:
                settings.setdefault("flags", self._flags.get(family(settings["backend"]), ""))
            self.settings = replace(self.settings, **settings)
        self.tell()

    def give(self, **options: Any) -> None:
        """Set options of a run, such as `inputs`, for all later runs. None takes one back."""
        self.typed = {name: text for name, text in self.typed.items() if name not in options}
        self._give(options)

    def type_in(self, name: str, text: str) -> None:
        """Take an option from the notebook's variable that `text` names, else from this path or URL."""
        text = text.strip().strip("\"'")  # "Copy as path" adds quotes
        self.typed = self.typed | {name: text}
        self._give({name: variables().get(text, text if "://" in text else Path(text)) if text else None})

    def read_again(self) -> None:
        """A variable or a file may have changed since it was named."""
        for name, given in (self.settings.options or {}).items():
            if text := self.typed.get(name):
                self.type_in(name, text)
            else:
                self._give({name: given.value})

    def _give(self, options: Mapping[str, Any]) -> None:
        merged = {**(self.settings.options or {}), **{name: Given(value) for name, value in options.items()}}
        self.change(options={name: given for name, given in merged.items() if given.value is not None})

    def show_opened(self, wanted: bool) -> None:
        self.on_opened = wanted and self.rewritten is not None
        self.tell()

    def rewrite(self, model: Model | None) -> None:
        self.rewritten, self.on_opened = model, False
        self.tell()

    def tell(self) -> None:
        for listener in list(self.listeners):
            listener()

    # Results

    def run(self, verb: str, state: State, work: Callable[..., Result]) -> Result:
        """Call `work(model, backend, **options)`, and keep its result or, if cancelled, what it had found."""
        self.record(verb, state, None)
        try:
            result = work(state.model, state.target(), **self.arguments(state))
        except Cancelled as stop:
            self.record(STOPPED, state, getattr(stop, "result", None))
            raise
        self.record(verb, state, result)
        return result

    def record(self, verb: str, state: State, result: Result | None) -> None:
        with self._lock:
            others = [entry for entry in self._results if entry[:2] != (verb, state)]
            oldest = [entry for entry in others if entry[0] == verb][: 1 - KEPT_RESULTS]
            self._results = [entry for entry in others if entry not in oldest]
            if result is not None:
                self._results.append((verb, state, result))
            if hasattr(result, "results"):
                self._overview = state, result
        self.tell()

    def results(self) -> dict[str, Result]:
        """Those of the present state, by verb. The newest is the last."""
        return {verb: result for verb, state, result in self._results if self.holds(state)}

    @property
    def latest(self) -> Result | None:
        return next(reversed(self.results().values()), None)

    @property
    def overview(self) -> Any:
        """The last check of this model on several backends. It stays while one of them is looked at."""
        if self._overview is None:
            return None
        state, result = self._overview
        return result if (state.model, state.shapes) == (self.model, self.settings.shapes) else None

    def open_backend(self, name: str) -> None:
        """Go on with one backend of the `overview`, and with its result there."""
        result = self.overview[name]
        backend = result.setup.backend
        plain = family(name) in catalog.names() and catalog.find(name).identity() == backend.identity()
        state = replace(self.state(runs=False), backend=name if plain else backend, flags="")
        if not result.incomplete:
            self.record("check", state, result)
        self.change(backend=state.backend, flags="")

    def demand_one_backend(self) -> None:
        if is_several(self.settings.backend):
            raise InputError("Only Check takes several backends. Choose one, or click on its row.")


def is_several(backend: Any) -> bool:
    return isinstance(backend, list | tuple) or backend == "all"


def family(backend: Any) -> str:
    """Its name, without the device."""
    if isinstance(backend, list | tuple):
        return ", ".join(map(family, backend))
    return str(getattr(backend, "name", backend)).partition(":")[0]


def _open_sizes(graph: Graph) -> set[str]:
    """The names by which `shapes` can give a size that the model leaves open."""
    shapes = {value.name: shape_of(value.declared) for value in graph.inputs}
    closed = {name for name, dims in shapes.items() if dims is not None and all(type(d) is int for d in dims)}
    return {*symbols(graph), *shapes} - closed
