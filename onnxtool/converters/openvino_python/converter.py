"""The `openvino-python` converter."""

from __future__ import annotations

import contextlib
import pickle
import re
import sys
import traceback
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxtool.backends.openvino import nodes as openvino_nodes
from onnxtool.backends.openvino import reading
from onnxtool.backends.openvino.driver import core
from onnxtool.backends.openvino.nodes import Origin
from onnxtool.converters import openvino_read
from onnxtool.converters.base import Converter
from onnxtool.converters.job import ConversionError, Job, explain
from onnxtool.converters.openvino_python import live, verify
from onnxtool.converters.openvino_python.handlers import handlers, node_factory, typed_call
from onnxtool.core import files
from onnxtool.core.problems import Cause, Problem
from onnxtool.core.registry import Entry, Registry
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.model import Model

_SCRIPT = re.compile(rb'(?s)"""Rebuilds the model .*\n    print\("saved", path\)\r?\n')


class OpenVinoPython(Converter):
    """A Python script that rebuilds the model with OpenVINO's op API."""

    name = target = "openvino-python"
    formats = ("openvino", "onnx")
    suffix = ".py"
    handlers: Registry = handlers

    def read(self, source: Any) -> Model | None:
        openvino = sys.modules.get("openvino")  # whoever has such a model has imported it
        return live.Snapshot(source) if openvino and isinstance(source, openvino.Model) else None

    def beside(self, stem: str) -> list[str]:
        return [f"{stem}.weights.npz"]

    def recognize(self, folder: Path) -> list[Path]:
        """A script is made to be edited. Only its weights, written at the same time, can vouch for it."""
        found = []
        for weights in folder.glob("*.weights.npz"):
            script = weights.with_name(weights.name.removesuffix("weights.npz") + "py")
            pair = files.written_together([script, weights])
            if len(pair) == 2 and _SCRIPT.fullmatch(files.head(script, 64 << 20)):
                found += pair
        return found

    def nodes(self, job: Job) -> Iterable[Node]:
        return job.model.graph.nodes if job.model.graph.format == "openvino" else []

    def key(self, job: Job, node: Node) -> tuple[str, str, int | None]:
        return openvino_nodes.handler_key(node.op, node.domain)

    def handler(self, job: Job, node: Node) -> Entry | None:
        op, domain, _ = self.key(job, node)
        return super().handler(job, node) or (None if domain else Entry(op, "", 1, "typed_call", typed_call))

    def lack(self, job: Job, node: Node) -> Problem:
        return node.problem("convert", "op", _extension(node.op, node.domain), evidence="table")

    def survey(self, job: Job) -> list[Problem]:
        def refusal(item: Origin) -> str | None:
            return None if self.handlers.find(*item.key) else _extension(item.op, item.version)

        return super().survey(job) or reading.survey(job.model.graph, refusal)

    def write(self, job: Job) -> None:
        graph = job.model.graph
        extras = job.model.extras if isinstance(job.model, live.Snapshot) else None
        report = openvino_read.call(_work, graph, extras, job.path, self.handlers, doing="rebuild the model")
        nodes = openvino_nodes.locate(graph, report.origins)
        if report.failures:
            raise ConversionError(
                reading.problem(report.origins[place], nodes[place], *said)
                for place, said in report.failures.items()
            ) from report.error
        made: dict[Node, list[tuple[str, str]]] = {}
        for node, statement in zip(nodes, report.statements, strict=True):
            if node:
                made.setdefault(node, []).append(statement)
        for node, statements in made.items():
            job.record(node, "\n".join(text for _, text in statements), handler=statements[-1][0])
        job.text = job.path.read_text(encoding="utf-8")
        job.notes += _notes(report, job.path)


def _extension(op: str, version: str) -> str:
    return f"{op} is an extension op (version {version!r}), which OpenVINO's Python API cannot make."


def _notes(report: Report, path: Path) -> Iterable[str]:
    counts = Counter(handler for handler, _ in report.statements)
    if others := counts[node_factory.__name__]:
        ordinary = others + counts[typed_call.__name__]
        yield f"{others:,} of {ordinary:,} ordinary OpenVINO nodes need the node factory."
    if report.differences:
        more = ", and more" if report.differences[3:] else ""
        yield f"The rebuilt model differs from the original in {', '.join(report.differences[:3])}{more}."
    if path.stem in ("openvino", "numpy", *sys.stdlib_module_names):
        yield f"Rename {path.name} before you run it: it would hide the module {path.stem}."


@dataclass
class Report:
    """What the worker tells of a script. `statements` and the keys of `failures` go by `origins`."""

    origins: list[Origin]
    statements: list[tuple[str, str]]  # the handler's name and the text
    failures: dict[int, tuple[Cause, str, str]] = field(default_factory=dict)
    error: BaseException | None = None
    differences: list[str] = field(default_factory=list)


def _work(graph: Graph, extras: live.Extras | None, path: Path, registry: Registry) -> Report:
    with graph.on_disk() as source:
        model = core().read_model(source)
        if extras:
            extras.restore(model)
        return generate(model, path, registry, graph.name)


def generate(model: Any, path: Path, registry: Registry, title: str) -> Report:
    """Write the script, run it, and compare what it builds with `model`."""
    from onnxtool.converters.openvino_python import script

    statements = script.write(model, path, registry, title)
    report = Report(
        openvino_nodes.origins([s.node for s in statements]), [(s.handler, s.text) for s in statements]
    )
    errors = {place: s.error for place, s in enumerate(statements) if s.error}
    if not errors:
        source = path.read_text(encoding="utf-8")
        names: dict[str, Any] = {"__file__": str(path), "__name__": "rebuilt"}
        try:
            exec(compile(source, path.name, "exec"), names)
            rebuilt = names["build"]()
        except Exception as error:
            errors = {_guilty(error, source, path.name, report): error}
        else:
            report.differences = list(verify.differences(model, rebuilt))
    for place, failure in errors.items():
        report.failures[place] = explain(statements[place].handler, failure)
        with contextlib.suppress(Exception):  # not every exception can travel
            report.error = report.error or pickle.loads(pickle.dumps(failure))
    return report


def _guilty(error: Exception, source: str, filename: str, report: Report) -> int:
    """The statement in which the script failed."""
    numbers = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == filename
    ]
    places = {text.partition("\n")[0]: place for place, (_, text) in enumerate(report.statements)}
    lines = source.split("\n")
    for number in reversed([*numbers, getattr(error, "lineno", None)]):
        if number and (line := lines[number - 1].strip()) in places:
            return places[line]
    raise error
