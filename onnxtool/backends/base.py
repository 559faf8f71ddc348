"""The interface behind which every runtime and compiler stands."""

from __future__ import annotations

import copy
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from onnxtool.backends import environment, scripts
from onnxtool.backends.build import Build, Flags, split_flags
from onnxtool.backends.links import faulting_lines, mentioned
from onnxtool.backends.placement import Place
from onnxtool.core.errors import BackendError
from onnxtool.core.limits import Limits
from onnxtool.core.problems import Cause, Problem
from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

Feeds = Mapping[str, Any]


class Named(NamedTuple):
    """The nodes that a failure's own words point at."""

    surely: list[Node]  # `compile` shows these to the user
    perhaps: list[Node]  # `check` tries these first; errors name healthy nodes too


class Marked(NamedTuple):
    graph: Graph
    ignored: list[Node]  # those whose kernels run in a narrow format all the same


class Backend:
    """A runtime or compiler. A subclass needs `name` and `load`, and `execute` if it can run models.

    Those two hooks run in the worker process, so they may crash or hang. Import native libraries
    inside them.
    """

    name = "backend"
    formats: ClassVar[tuple[str, ...]] = ("onnx",)
    flags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what to tell the user beside each verdict
    tolerance: float | None = None  # its known error, if it computes more coarsely than the model's types
    # The narrow format in which it computes float32 models, such as "float16". Where that depends on the
    # model or the device, `loaded_facts` tells it under the key "precision".
    precision: str | None = None
    exact_flags: tuple[str, ...] = ()  # those that make it compute in the model's own types, if it can
    # The device that should take the whole model, if the backend leaves the rest to another. See `places`.
    accelerator = ""
    # Patterns in the backend's reason and the cause that each points to, for when no experiment tells.
    causes: ClassVar[tuple[tuple[str, Cause], ...]] = ()
    meanings: ClassVar[tuple[tuple[str, str], ...]] = ()  # such patterns, each with a sentence about `{op}`
    # The library behind it. Backends of one family share their faults, so they cannot vouch for each other.
    family: ClassVar[str] = ""
    # It takes a tensor whose rank the model does not state for a scalar, so that healthy nodes fail on it.
    needs_ranks: ClassVar[bool] = False
    # It aborts on many nodes that it does not support, so a crash has a cause as any refusal does.
    refuses_by_crashing: ClassVar[bool] = False
    # It takes open sizes in some ops only. Where they stop a model, they are its one problem, not the nodes'.
    prefers_fixed_sizes: ClassVar[bool] = False
    # It loads models that it then cannot run, so a compile that passes says little.
    refuses_late: ClassVar[bool] = False
    # False if it can change without its `identity` showing that, as a script that calls a compiler can.
    is_stable: ClassVar[bool] = True

    def load(self, path: Path) -> Any:
        """Compile the model at `path` and return what `execute` needs. Raise an exception to refuse it."""
        raise BackendError(f"{self.name} does not compile models.")

    def execute(self, loaded: Any, inputs: Feeds) -> dict[str, Any]:
        """Run a loaded model, and return its outputs by name."""
        raise BackendError(f"{self.name} does not run models.")

    def version(self) -> str:
        return ""

    def versions(self) -> dict[str, str]:
        """Its own version and those of what it runs with, for a bug report."""
        return {self.name: self.version() or "unknown", **environment.versions()}

    def prepare(self) -> None:
        """Raise `BackendError` if the backend cannot be used here, or `InputError` if a flag is wrong."""

    # Who it is.

    def about(self) -> str:
        """A few words for `onnxtool backends`, such as the devices that were found."""
        return ""

    def why_unlisted(self) -> str:
        """Why a list of all backends does not try this one, if that would contact a service."""
        return ""

    def title(self) -> str:
        """How a headline names it: with all that sets it apart from the plain backend."""
        title = f"{self.name} {self.version()}".strip()
        return f"{title} with {shlex.join(self.flags)}" if self.flags else title

    def identity(self) -> str:
        """All that decides a verdict, as the key under which verdicts may be stored."""
        return f"{self.name} {self.version()} {shlex.join(self.flags)}".strip()

    def modes(self) -> dict[str, str]:
        """Flags of which a compile takes one, by a short name, for a widget to offer."""
        return {}

    def with_flags(self, flags: Flags) -> Self:
        """A copy that gives the compiler these flags too."""
        twin = copy.copy(self)
        twin.flags = (*self.flags, *split_flags(flags))
        return twin

    def exact(self) -> Self | None:
        """A copy that computes in the model's own types; None if no flag would change that."""
        missing = [flag for flag in self.exact_flags if flag not in self.flags]
        return self.with_flags(missing) if missing else None

    def at_its_best(self) -> Self:
        """Its `exact` copy, or itself if it has none."""
        return self.exact() or self

    def as_far_as(self, failed: Outcome) -> Self:
        """A copy that stops after the step that `failed`: quicker, where only that failure matters."""
        return self

    def precision_of(self, outcome: Outcome) -> str | None:
        """The narrow format that a run really used; None if it kept to the model's types."""
        return outcome.facts.get("precision", self.precision)

    def with_python(self, python: str) -> Self:
        """A copy that runs in another interpreter."""
        raise BackendError(f"{self.name} cannot run in another interpreter. Leave out `python`.")

    @property
    def predicts(self) -> bool:
        """Whether its verdicts come from `predict`, not from a compiler."""
        return False

    @property
    def runs_models(self) -> bool:
        return type(self).execute is not Backend.execute

    @property
    def profiles(self) -> bool:
        """Whether it reports the time of each kernel."""
        return False

    @property
    def needs_fixed_sizes(self) -> bool:
        """Whether its accelerator takes no node whose sizes are open."""
        return False

    # Experiments. Verbs ask for them through `Trials`, which remembers the answers.

    def predict(self, graph: Graph) -> list[Problem]:
        raise NotImplementedError

    def attempt(self, graph: Graph, limits: Limits) -> Outcome:
        """Compile, and throw the result away."""
        return self._experiment(graph, limits, self.trial)

    def run(self, graph: Graph, samples: Sequence[Feeds], limits: Limits) -> Outcome:
        """Compile once, and run each sample. The outcome's value lists their outputs by name."""
        return self._experiment(graph, limits, lambda build: self.play(build, samples))

    def places(self, graph: Graph, compiled: Outcome, limits: Limits) -> list[Place]:
        """The kernels of a model that `compiled`, with their devices. Asked if there is an `accelerator`."""
        raise NotImplementedError

    def profile(self, graph: Graph, inputs: Feeds, runs: int | None, limits: Limits) -> Outcome:
        """Time whole runs, and then each kernel. The outcome's value is `Timings`. Asked if it `profiles`."""
        raise NotImplementedError

    def with_wide_nodes(self, graph: Graph, nodes: Collection[Node], limits: Limits) -> Marked | None:
        """The model in a form that tells this backend to keep `nodes` in float32; None if it has none."""
        return None

    def _experiment(self, graph: Graph, limits: Limits, work: Callable[[Build], Outcome]) -> Outcome:
        with Build.throwaway_of(graph, limits) as build:
            outcome = work(build)
            if outcome.ok:
                return outcome
            # A log can be read only beside the build that it speaks of, which is about to go.
            named = tuple(node.id for node in self.named(build, outcome).perhaps)
            return replace(outcome, value=None, named=named)

    # The steps of those experiments, and of `compile`, for a subclass that takes them in its own way.

    def trial(self, build: Build) -> Outcome:
        """The least work that tells whether the model compiles."""
        return self.play(build, [])

    def play(self, build: Build, samples: Sequence[Feeds]) -> Outcome:
        return with_facts(build.call(_play, self, build.graph, samples))

    def loaded_facts(self, loaded: Any) -> dict[str, Any]:
        """What a loaded model tells of itself, as plain data, for `Outcome.facts`. Runs in the worker."""
        return {}

    def build(self, build: Build) -> Outcome:
        """Compile for `ot.compile`, and leave the files in `build.folder`."""
        return self.trial(build)

    def products(self, stem: str) -> list[str]:
        """What `build` is sure to write, the main file first, so that `compile` can refuse early."""
        return []

    def sources(self) -> list[Path]:
        """The user's files that this backend was read from, which no output may replace."""
        return []

    def is_product(self, suffix: str) -> bool:
        """Whether an `out` that ends in `suffix` names the file to make, not a folder."""
        return False

    # Reading its own words.

    def reason(self, outcome: Outcome) -> str:
        """The line of a failure that says what went wrong."""
        lines = [line.strip() for line in outcome.text.splitlines() if line.strip()]
        return lines[-1] if lines else ""

    def stated_cause(self, outcome: Outcome) -> Cause:
        """The cause that the backend's reason points to."""
        if outcome.status not in ("ok", "error"):
            return outcome.status
        reason = self.reason(outcome)
        return next((cause for pattern, cause in self.causes if re.search(pattern, reason)), "unknown")

    def in_plain_words(self, outcome: Outcome, op: str) -> str:
        """A sentence on the failure of a node, if its reason is a known one that would tell a user little."""
        reason = self.reason(outcome)
        return next((text.format(op=op) for pattern, text in self.meanings if re.search(pattern, reason)), "")

    def named(self, build: Build, outcome: Outcome) -> Named:
        return Named(build.linked(faulting_lines(outcome)), mentioned(build.graph, outcome))

    def script(self, graph: Graph, *, runs: bool) -> str | None:
        """Python for a bug report, which needs no onnxtool; None if there can be none.

        It compiles the file at the path `model` and, if it `runs`, turns the dict `inputs` into `outputs`.
        """
        source = scripts.of_object(self, Backend)
        run = "outputs = backend.execute(loaded, inputs)\n" if runs else ""
        return source and f"{source}\nloaded = backend.load(model)\n{run}"

    def placement_script(self) -> str:
        """Python to follow `script`, which fails if a node is not on the accelerator."""
        return ""

    def __repr__(self) -> str:
        return f"<Backend {self.name}>"


def with_facts(played: Outcome) -> Outcome:
    """Takes apart the pair of facts and outputs that a worker answers with."""
    return replace(played, facts=played.value[0], value=played.value[1]) if played.ok else played


def _play(backend: Backend, graph: Graph, samples: Sequence[Feeds]) -> tuple[Any, list[Any]]:
    with graph.on_disk() as path:
        loaded = backend.load(path)
        return backend.loaded_facts(loaded), [backend.execute(loaded, inputs) for inputs in samples]
