"""The ONNX Runtime backend, on any of its execution providers."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import onnx

from onnxtool.backends.base import Feeds
from onnxtool.backends.build import Build, Flags, split_flags, with_absolute_path
from onnxtool.backends.onnxruntime import driver, fusions, log, timed
from onnxtool.backends.onnxruntime.flags import LEVELS, LIBRARIES, UNCHECKED, parsed
from onnxtool.backends.onnxruntime.fusions import CPU
from onnxtool.backends.placement import Place
from onnxtool.backends.runtime import Runtime
from onnxtool.backends.timings import Timings
from onnxtool.core.errors import BackendError, InputError, did_you_mean
from onnxtool.core.limits import Limits
from onnxtool.core.problems import Cause
from onnxtool.core.process import Outcome
from onnxtool.graph import walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.io.read import read
from onnxtool.graph.io.write import MAX_INLINE
from onnxtool.graph.names import with_unique_names
from onnxtool.graph.types import tensor_bytes

_RECORD = {"session.record_ep_graph_assignment_info": "1"}
_SIDECAR = "session.optimized_model_external_initializers_file_name"
# Settings whose names the compiler folds into the code, so that they cannot be found in the library.
_UNSEEN = ("ep.share_ep_contexts", "ep.stop_share_ep_contexts", "ep.context_node_name_prefix", "device_id")
_QUEUEING = ("CUDA", "ROCM", "Dml", "WebGpu")  # their kernels return before the GPU has done the work
_PROBE = """<ir_version: 7, opset_import: ["": 13]>
probe (float[2,2] x, float[n,2] y) => (float[2,2] a, float[n,2] b)
{ [fixed] a = Relu(x) [open] b = Relu(y) }"""
_LEFT = """
parts = facts(loaded).get("parts") or sys.exit("This version does not tell where the nodes run.")
if left := [node for provider, nodes in parts if provider != {provider!r} for node in nodes]:
    sys.exit(f"Left to the CPU: {{left}}")
"""
# A row of `problems` already names the node, and this way of doing so would leave no room for the reason.
_PREAMBLE = re.compile(r"Non-zero status code returned while running \S+ node\. Name:'.*?' Status Message: ")


class OnnxRuntime(Runtime):
    family = "onnxruntime"
    driver = driver
    install = "pip install onnxruntime"
    stand_in: ClassVar[str] = ""  # what does the work of a plugin's device on a machine that has none
    options: ClassVar[tuple[str, ...]] = ()  # those of the provider that cannot be found in its library
    causes: ClassVar[tuple[tuple[str, Cause], ...]] = (
        (r"is not a registered function/op|No Op registered for", "op"),
        (r"Could not find an implementation|Failed to find kernel", "op"),
        (
            r"Type Error|TypeInferenceError|Unsupported (tensor )?(data )?type|Invalid tensor data type",
            "dtype",
        ),
        (r"ShapeInferenceError", "shape"),
        (r"[Aa]ttribute", "attribute"),
    )

    def __init__(self, provider: str = CPU) -> None:
        self.provider = provider
        self.accelerator = "" if provider == CPU else provider
        self.name = "onnxruntime" if provider == CPU else f"onnxruntime:{provider}"

    def with_flags(self, flags: Flags) -> Self:
        return super().with_flags(
            [with_absolute_path(f, LIBRARIES, packages=True) for f in split_flags(flags)]
        )

    def defaults(self) -> dict[str, Any]:
        """The settings that the flags add to."""
        if not self.accelerator:
            return {"provider": CPU}
        return {"provider": self.provider, "entries": _RECORD, "log_level": 1}  # the log has the reasons

    def settings(self) -> dict[str, Any]:
        return _merged(self.defaults(), parsed(self.flags))

    # Whether it can be used, and what it is.

    def prepare(self) -> None:
        super().prepare()
        providers, given = self.installed()["devices"], parsed(self.flags)
        if self.provider not in providers and "plugin" not in self.settings():
            raise BackendError(
                f"ONNX Runtime has no {self.provider} here.{did_you_mean(self.provider, providers)} "
                f"Install a build that has it, name its --plugin, or choose from: {', '.join(providers)}."
            )
        if not self.accelerator and (key := next(iter(given.get("options", ())), None)):
            raise InputError(
                f"ONNX Runtime's CPU has no option {key}. The settings of a session have names such as "
                "session.disable_prepacking."
            )
        if self.accelerator or self.flags:
            self.probed()
        if UNCHECKED not in self.flags and (keys := [*given.get("entries", ()), *given.get("options", ())]):
            self._refuse_unknown(keys)

    def _refuse_unknown(self, keys: list[str]) -> None:
        """ONNX Runtime would take any name, and ignore it."""
        prefix = f"ep.{self.provider.lower()}."  # a provider's option is also a setting of the session
        words = self.asked("words", self.settings().get("plugin")).value or []
        known = {word.removeprefix(prefix) for word in (*words, *self.options, *_UNSEEN)}
        for key in keys:
            if key.removeprefix(prefix) not in known:
                alike = [word for word in known if word[:2] == key[:2]]
                raise InputError(
                    f"{self.name} has no setting {key}.{did_you_mean(key, alike)} "
                    f"If you are sure of it, add the flag {UNCHECKED}."
                )

    def _probe(self) -> Outcome:
        # These would have the tiny model written to the user's files, or refused for its open size.
        settings = self.settings()
        settings["entries"] = _RECORD
        return self.asked("probe", onnx.parser.parse_model(_PROBE).SerializeToString(), settings)

    def probed(self) -> dict[str, Any]:
        """What the provider tells of itself when it has started on a tiny model."""
        outcome = self._probe()
        failed = re.search(r"GetCapability\(\) for \w+ failed with error: (.*)", outcome.log)
        if failed or not outcome.ok:
            said = self.reason(Outcome("error", message=failed[1]) if failed else outcome).rstrip(".")
            errors = re.findall(r"(?m)\[E:onnxruntime.*?\] (.*?)\.?(?:\x1b\[m)?$", outcome.log)
            said += f" ({errors[0][-300:]})" if errors and not failed else ""
            raise BackendError(f"{self.name} does not start: {said}. {self.remedy(said)}")
        return outcome.value

    def remedy(self, said: str) -> str:
        """What to do if the provider does not start."""
        if "too old" in said:
            return "Upgrade onnxruntime."
        return "Check its flags, and that its libraries and its driver are installed."

    @property
    def needs_fixed_sizes(self) -> bool:
        parts = self.probed().get("parts", []) if self.accelerator else []
        return [name for device, nodes in parts if device == self.provider for name, _ in nodes] == ["fixed"]

    def title(self) -> str:
        simulated = self.stand_in and self.probed()["hardware"] == "CPU"
        return f"{super().title()} ({self.stand_in})" if simulated else super().title()

    def identity(self) -> str:
        plugin = self.probed().get("version") if "plugin" in self.settings() else None
        return (
            f"{super().identity()} {self.installed()['version']} {plugin}" if plugin else super().identity()
        )

    # Experiments.

    def attempt(self, graph: Graph, limits: Limits) -> Outcome:
        return super().attempt(self._labelled(graph), limits)

    def run(self, graph: Graph, samples: Sequence[Feeds], limits: Limits) -> Outcome:
        return super().run(self._labelled(graph), samples, limits)

    def _labelled(self, graph: Graph) -> Graph:
        """With a name for each node: the runtime has no other way to say which ones a provider took."""
        return with_unique_names(graph, keep_namesakes=True) if self.accelerator else graph

    def tracing(self, folder: Path) -> dict[str, Any]:
        """Further settings, which make the provider write its reasons into `folder`."""
        return {}

    def reasons(self, outcome: Outcome, folder: Path) -> dict[str, str]:
        """Why the provider did not take a node, by the node's name."""
        return log.reasons(outcome.log)

    def play(self, build: Build, samples: Sequence[Feeds]) -> Outcome:
        if not self.accelerator:
            return super().play(build, samples)
        twin = copy.copy(self)
        twin.flags = (*(f"{k}={v}" for k, v in self.tracing(build.folder).items()), *self.flags)
        return self._with_kernels(Runtime.play(twin, build, samples), build.folder)

    def _with_kernels(self, outcome: Outcome, folder: Path) -> Outcome:
        """With the facts `kernels`, and `usual`: the provider of those that are not listed."""
        reasons, parts = self.reasons(outcome, folder), outcome.facts.get("parts")
        if parts is None:
            kernels, usual = log.placed(outcome.log)
            usual = usual or (self.provider if kernels else CPU)  # what is not known does not pass
        else:
            compiles = any(nodes[1:] for _, nodes in parts)  # or else each kernel is a part of its own
            kernels, usual = [], None if self.accelerator else CPU
            for number, (device, nodes) in enumerate(parts):
                piece = number if compiles else None
                kernels += [Place(name, op, device, (), piece=piece) for name, op in nodes]
        kernels = [replace(k, reason=reasons.get(k.kernel, "")) if k.device == CPU else k for k in kernels]
        said = outcome.log if "--verbose" in self.flags else log.without_chatter(outcome.log)
        return replace(outcome, log=said, facts={"kernels": kernels, "usual": usual})

    def places(self, graph: Graph, compiled: Outcome, limits: Limits) -> list[Place]:
        kernels, usual = compiled.facts["kernels"], compiled.facts["usual"]
        graph = self._labelled(graph)
        named = {(node.name, node.op) for node in graph.nodes}
        if all((kernel.kernel, kernel.op) in named for kernel in kernels) and len(graph.nodes) <= len(
            kernels
        ):
            return fusions.places(graph, graph, kernels, usual)
        # Providers choose from the model as the first level of optimisation leaves it, and only the CPU's
        # session can write that out.
        return fusions.places(graph, self._optimised(graph, "basic", limits), kernels, usual)

    def _optimised(self, graph: Graph, most: str, limits: Limits) -> Graph:
        """The model as the CPU's session optimises it, up to the level `most`; itself if that fails."""
        given, levels = self.settings(), list(LEVELS.values())
        level = min(given.get("level", LEVELS[most]), LEVELS[most], key=levels.index)
        entries = {k: value for k, value in given.get("entries", {}).items() if k.startswith("optimization.")}
        with Build.throwaway_of(graph, limits) as build:
            out = build.folder / "optimised.onnx"
            settings = {"provider": CPU, "level": level, "log_level": 3, "save_as": str(out)}
            settings |= {
                "custom_ops": given.get("custom_ops", ()),
                "entries": entries | {_SIDECAR: "weights"},
            }
            return read(out) if self.drive(build, "write", str(build.model), settings).ok else graph

    def profiling(self, folder: Path) -> dict[str, Any]:
        return self.settings() | {"profile_as": str(folder / "profile")}

    def timings(self, build: Build, reported: Any) -> Timings:
        graph, limits, (rows, facts) = build.graph, Limits(build.timeout, build.memory), reported
        after = self._optimised(graph, "basic" if self.accelerator else "extended", limits)
        listed = self._with_kernels(Outcome("ok", facts=facts), build.folder).facts["kernels"]
        origins = timed.Origins(graph, after)
        found = timed.mapped(graph, origins, rows, fusions.places(graph, after, listed) if listed else [])
        queued = self.provider.startswith(_QUEUEING) and any(k.device == self.provider for k in found)
        return self.look_inside(build, Timings(found, launches_only=queued), origins)

    def look_inside(self, build: Build, timings: Timings, origins: timed.Origins) -> Timings:
        """With the kernels inside the provider's compiled subgraphs, if it reports those."""
        return timings

    def placement_script(self) -> str:
        return _LEFT.format(provider=self.provider)

    # `compile`.

    def products(self, stem: str) -> list[str]:
        return [f"{stem}.optimized.onnx"]

    def is_product(self, suffix: str) -> bool:
        return suffix == ".onnx"

    def build(self, build: Build) -> Outcome:
        name = f"{build.stem}{build.suffix}" if build.suffix else self.products(build.stem)[0]
        out = build.folder / name
        build.announce_own(self.name, out, self.flags, self.python)
        if self.accelerator:
            return self._build_split(build, out)
        build.say(f"Loading {build.model} as an application would")
        if not (outcome := self.drive(build, "write", str(build.model), self.settings())).ok:
            return outcome
        build.say(f"Writing {out}")
        outcome = self.drive(
            build, "write", str(build.model), _merged(self._saving(build, out), self.settings())
        )
        if outcome.ok:
            build.places = fusions.places(build.graph, read(out), [], CPU)
        return outcome

    def _saving(self, build: Build, out: Path) -> dict[str, Any]:
        # Otherwise the new model would point at the old one's data, from another folder.
        given = read(build.model)
        large = len(given.files) > 1 or sum(map(tensor_bytes, walk.tensors(given.proto))) > MAX_INLINE
        entries = {_SIDECAR: f"{out.name}.data"} if large else {}
        # The last level lays tensors out for this very processor, which a saved model should not rely on.
        return {"level": LEVELS["extended"], "log_level": 1, "entries": entries, "save_as": str(out)}

    def _build_split(self, build: Build, out: Path) -> Outcome:
        """A provider that compiles its subgraphs writes those; one with kernels, an optimised model."""
        graph, limits = self._labelled(build.graph), Limits(build.timeout, build.memory)
        with Build.throwaway_of(graph, limits) as scratch:
            model = str(build.model if graph is build.graph else scratch.model)
            settings = _merged({"options": self.tracing(scratch.folder)}, self.settings())
            context = {"entries": {"ep.context_enable": "1", "ep.context_file_path": str(out)}}
            build.say(f"Compiling {build.model} for {self.provider}")
            outcome = self.drive(build, "write", model, _merged(settings, context))
            if not outcome.ok:
                return replace(outcome, log=log.without_chatter(outcome.log))
            compiled = self._with_kernels(replace(outcome, facts=outcome.value), scratch.folder)
            build.places = self.places(graph, compiled, limits)
            if not out.exists():
                build.say(f"Writing {out}")
                outcome = self.drive(build, "write", model, _merged(self._saving(build, out), settings))
        return outcome

    def reason(self, outcome: Outcome) -> str:
        text = _PREAMBLE.sub("", " ".join(outcome.message.split()))
        text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed: ?)?", "", text)
        text = re.sub(r"^.*CreateProvider.*?\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
        text = re.sub(r"^Exception during initialization: ", "", text)
        # A source location and a C++ signature stand before the words that matter.
        text = re.sub(
            r"\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^]]*\])? )?",
            "",
            text,
        )
        return text.rpartition(" was false. ")[2] or text


def _merged(settings: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    both = {
        key: settings[key] | more[key] for key in ("entries", "options") if key in settings and key in more
    }
    return settings | more | both
