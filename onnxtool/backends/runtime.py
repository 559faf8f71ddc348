"""The base of the backends that are Python libraries, each called through its driver.

A driver is a module that imports only numpy and that library, and the library only inside functions:

- `describe()` gives `{"version": …, "devices": […]}`.
- `load(path, **settings)` compiles a model, or raises.
- `run(loaded, inputs)` gives the outputs by name, in the forms of `packing`. A mere compiler has none.
- `facts(loaded)`, if there is one, gives plain data on the compiled model, for `Outcome.facts`.
- `profile(path, settings, inputs, warmups, runs)`, if there is one, gives each kernel's `name`, `op` and
  `seconds`. `bare_run(loaded, inputs)` gives a function to time in place of `run`, if that does much else.

The worker imports it, another interpreter runs it for `python=`, and `reproduce.py` holds its text. So the
script in a bug report is the code that found the bug.
"""

from __future__ import annotations

import copy
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self

from onnxtool.backends import environment, packing, scripts, stopwatch
from onnxtool.backends.base import Backend, Feeds, with_facts
from onnxtool.backends.build import Build
from onnxtool.backends.timings import Timings
from onnxtool.core import progress, worker
from onnxtool.core.errors import BackendError
from onnxtool.core.limits import Limits
from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph
from onnxtool.graph.names import with_unique_names
from onnxtool.graph.types import is_plain

_answers: dict[tuple[ModuleType, str | None, str, str], Outcome] = {}


class Runtime(Backend):
    """A subclass needs `name`, `driver` and `install`, and `settings` if it has devices or flags."""

    driver: ModuleType
    install: ClassVar[str]  # the command that gets the library
    python: str | None = None

    def settings(self) -> dict[str, Any]:
        """The device and the flags, as the keywords of the driver's `load`. Refuses an unknown flag."""
        if self.flags:
            raise BackendError(f"{self.name} takes no flags. Leave out {self.flags[0]}.")
        return {}

    def installed(self) -> dict[str, Any]:
        """What the driver's `describe` says."""
        described = self.asked("describe")
        if not described.ok:
            where = f" in {self.python}" if self.python else ""
            said = described.text.strip().rpartition("\n")[2].rstrip(".")
            raise BackendError(f"{self.name} does not start{where}: {said}. Get it with `{self.install}`.")
        return described.value

    def asked(self, function: str, *args: Any) -> Outcome:
        """What a function of the driver says about the library. Only a failure is ever asked about again."""
        key = self.driver, self.python, function, repr(args)
        if not (key in _answers and _answers[key].ok):  # the user may have installed it meanwhile
            with progress.unlogged():
                _answers[key] = _call(self.driver, self.python, function, args, worker.TIMEOUT, None)
        return _answers[key]

    def version(self) -> str:
        return self.installed()["version"]

    def versions(self) -> dict[str, str]:
        if not self.python:
            return super().versions()
        theirs = _call(environment, self.python, "versions", (), worker.TIMEOUT, None)
        return {self.name: self.version(), **(theirs.value if theirs.ok else {})}

    def about(self) -> str:
        return ", ".join(self.installed()["devices"])

    def prepare(self) -> None:
        self.installed()
        self.settings()

    def identity(self) -> str:
        return f"{super().identity()} {self.python or ''}".strip()

    def with_python(self, python: str) -> Self:
        # Not resolved: the `python` of a virtual environment is a link to one that lacks its packages.
        if not (found := shutil.which(os.path.expanduser(python))):
            raise BackendError(
                f"Cannot find the interpreter {python}. Give the path of its `python` program."
            )
        twin = copy.copy(self)
        twin.python = os.path.abspath(found)
        return twin

    @property
    def runs_models(self) -> bool:
        return hasattr(self.driver, "run")

    @property
    def profiles(self) -> bool:
        return hasattr(self.driver, "profile")

    def load(self, path: Path) -> Any:
        return self.driver.load(str(path), **self.settings())

    def execute(self, loaded: Any, inputs: Feeds) -> dict[str, Any]:
        return packing.unpack(self.driver.run(loaded, packing.pack(inputs)))

    def loaded_facts(self, loaded: Any) -> dict[str, Any]:
        return self.driver.facts(loaded) if hasattr(self.driver, "facts") else {}

    def play(self, build: Build, samples: Sequence[Feeds]) -> Outcome:
        if not self.python:
            return super().play(build, samples)
        packed = list(map(packing.pack, samples))
        played = with_facts(self.drive(build, "play", str(build.model), self.settings(), packed))
        return replace(played, value=list(map(packing.unpack, played.value))) if played.ok else played

    def profile(self, graph: Graph, inputs: Feeds, runs: int | None, limits: Limits) -> Outcome:
        packed = packing.pack(inputs)
        with Build.throwaway_of(graph, limits) as build:
            job = self.driver.__file__, str(build.model), self.settings(), packed, runs
            timed = build.step(
                lambda left: _call(stopwatch, self.python, "latencies", job, left, build.memory)
            )
        if not timed.ok:
            return timed
        warmups, latencies = timed.value
        # A profiler knows a node only by its name.
        with Build.throwaway_of(with_unique_names(graph), limits) as build:
            settings = self.profiling(build.folder)
            profiled = self.drive(
                build, "profile", str(build.model), settings, packed, warmups, len(latencies)
            )
            if not profiled.ok:
                return profiled
            timings = self.timings(build, profiled.value)
        return replace(profiled, value=replace(timings, latencies=latencies, warmups=warmups))

    def profiling(self, folder: Path) -> dict[str, Any]:
        """The settings for the driver's `profile`, which may write into `folder`."""
        return self.settings()

    def timings(self, build: Build, reported: Any) -> Timings:
        """The kernels that the driver's `profile` has `reported`, with their nodes."""
        raise NotImplementedError

    def drive(self, build: Build, function: str, *args: Any) -> Outcome:
        """Call a function of the driver on plain data, as a step of `build`."""
        return build.step(
            lambda timeout: _call(self.driver, self.python, function, args, timeout, build.memory)
        )

    def script(self, graph: Graph, *, runs: bool) -> str | None:
        if type(self).load is not Runtime.load or type(self).execute is not Runtime.execute:
            return super().script(graph, runs=runs)
        return driver_script(self.driver, graph, "str(model)", self.settings(), runs=runs)


def driver_script(
    driver: ModuleType, graph: Graph, path: str, settings: dict[str, Any], *, runs: bool
) -> str:
    """The driver's text, and the calls of it on the file that the expression `path` gives."""
    keywords = "".join(f", {name}={scripts.spelt(value)}" for name, value in settings.items())
    script = f"{scripts.of_module(driver)}\nloaded = load({path}{keywords})\n"
    if not runs:
        return script
    if all(is_plain(graph.types.get(value)) for value in (*graph.inputs, *graph.outputs)):
        return f"{script}outputs = run(loaded, inputs)\n"
    return f"{scripts.of_module(packing)}{script}outputs = unpack(run(loaded, pack(inputs)))\n"


def _call(
    driver: ModuleType,
    python: str | None,
    function: str,
    args: tuple[Any, ...],
    timeout: float | None,
    memory: int | None,
) -> Outcome:
    if python:
        return worker.call_in(python, str(driver.__file__), function, *args, timeout=timeout, memory=memory)
    return worker.call(getattr(driver, function), *args, timeout=timeout, memory=memory)
