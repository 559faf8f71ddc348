"""IREE: imports a model as MLIR, compiles that for this CPU, and runs it."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import re
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx

from onnxtool.backends.base import Feeds, Named
from onnxtool.backends.build import Build
from onnxtool.backends.iree import driver
from onnxtool.backends.links import MAX_LINE
from onnxtool.backends.program import Program
from onnxtool.core import cleanup, process, progress, worker
from onnxtool.core.errors import BackendError, InputError, OnnxToolError
from onnxtool.core.process import Outcome
from onnxtool.graph.analysis.validation import onnx_objection
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import dtype_of

_INSTALL = "pip install iree-base-compiler iree-base-runtime"
_DEFAULTS = {
    "--iree-hal-target-device": "local",
    "--iree-hal-local-target-device-backends": "llvm-cpu",
    "--iree-llvmcpu-target-cpu": "host",
    "--iree-input-demote-f64-to-f32": "false",  # a demoted module compiles, then fails on its own outputs
}
# Those of them for which IREE has another default, as a headline states them.
_DEPARTURES = {"--iree-llvmcpu-target-cpu": "host CPU", "--iree-input-demote-f64-to-f32": "float64 kept"}
_OPSET = "--opset-version"  # the importer's flag; all others are the compiler's
_TAG = "onnxtool-node-"
_POSITION = re.compile(r"\.mlir:(\d+):\d+")
_OPERATION = re.compile(r'\s*(%\S+ = )?(torch\.operator "|(func\.)?call @)')


class Iree(Program):
    name = "iree"
    driver = driver
    product = ".vmfb"
    needs_ranks = True
    causes = (
        (r"failed to legalize operation 'onnx\.|No Op registered", "op"),
        (r"(?i)element type|\bdtype\b|must be .* but got", "dtype"),
        (r"(?i)\brank|shape|dimension|dynamic", "shape"),
        (r"(?i)attribute", "attribute"),
    )

    def prepare(self) -> None:
        self.version()
        if said := _objection(tuple(_take_opset(self.flags)[1])):
            raise InputError(f"IREE refuses a flag: {said} `iree-compile --help` lists them.")

    def title(self) -> str:
        given = {flag.partition("=")[0] for flag in self.flags}
        ours = [words for flag, words in _DEPARTURES.items() if flag not in given]
        return f"{super().title()} ({', '.join(ours)})" if ours else super().title()

    def version(self) -> str:
        return _version("iree-base-compiler")

    def play(self, build: Build, samples: Sequence[Feeds]) -> Outcome:
        _version("iree-base-runtime")
        return super().play(build, samples)

    def products(self, stem: str) -> list[str]:
        return [f"{stem}.vmfb", f"{stem}.mlir"]

    def is_product(self, suffix: str) -> bool:
        return suffix == self.product

    def build(self, build: Build) -> Outcome:
        opset, flags = _take_opset(self.flags)
        source, module = (build.folder / f"{build.stem}{suffix}" for suffix in (".mlir", ".vmfb"))
        if not build.throwaway:
            build.announce(
                ["iree-import-onnx", build.model, "-o", source, *([_OPSET, opset] if opset else [])]
            )
        imported = build.call(_import, build.graph, source, opset)
        if not imported.ok:
            return imported
        by_name, nodes = build.link, build.graph.nodes
        by_line, by_text = imported.value

        def link(line: str) -> Node | None:
            if position := _POSITION.search(line, 0, MAX_LINE):
                number = by_line.get(int(position[1]))
            elif line.startswith(" "):  # a line of the IR, perhaps quoted under a diagnostic
                number = by_text.get(_start(line))
            else:
                return by_name(line)
            return None if number is None else nodes[number]

        build.link, build.ir = link, source.name
        given = {flag.partition("=")[0] for flag in flags}
        if "--iree-hal-target-backends" in given:  # the older way to name a target excludes the newer
            given |= {flag for flag in _DEFAULTS if "-hal-" in flag}
        target = [f"{flag}={value}" for flag, value in _DEFAULTS.items() if flag not in given]
        return build.run([_compiler(), source, "-o", module, *target, *flags])

    def settings(self, graph: Graph) -> dict[str, Any]:
        types = [dtype_of(value.declared) for value in graph.outputs]
        dtypes = [onnx.helper.tensor_dtype_to_np_dtype(dtype).name if dtype else None for dtype in types]
        return {
            "function": graph.proto.graph.name,
            "inputs": [value.name for value in graph.inputs],
            "outputs": list(zip((value.name for value in graph.outputs), dtypes, strict=True)),
        }

    def portable(self, argv: list[str]) -> list[str]:
        return [Path(argv[0]).stem, *argv[1:]]  # its package puts both programs on the PATH

    def named(self, build: Build, outcome: Outcome) -> Named:
        # A note repeats the position, or points at a healthy neighbour.
        errors = [line for line in outcome.log.splitlines() if ": error: " in line[:MAX_LINE]]
        nodes = build.linked(errors or outcome.message.splitlines())
        return Named(nodes, nodes)

    def reason(self, outcome: Outcome) -> str:
        error = re.search(r"(?m)\berror: (.*)", outcome.log)
        if outcome.status != "error" or not error:
            return super().reason(outcome)
        if refused := re.match(r"failed to legalize operation 'torch.operator'.*?\"(onnx\.[^\"]+)", error[1]):
            return f"failed to legalize operation '{refused[1]}'"
        return re.sub(r": (%\S+ = |\"\w+\.).*", "", error[1])[:500]


def _take_opset(flags: tuple[str, ...]) -> tuple[str, list[str]]:
    words = [part for flag in flags for part in (flag.split("=") if flag.startswith(_OPSET) else [flag])]
    if _OPSET not in words:
        return "", words
    at = words.index(_OPSET)
    opset = "".join(words[at + 1 : at + 2])
    if not opset.isdecimal():
        raise InputError(f"{_OPSET} takes the number of an opset, as in {_OPSET}=17.")
    return opset, words[:at] + words[at + 2 :]


@functools.cache
def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        raise BackendError(
            f"IREE is not installed ({package} is missing). Get it with `{_INSTALL}`."
        ) from None


@functools.cache
def _objection(flags: tuple[str, ...]) -> str:
    """What the compiler says against flags. It reads them before it looks for its input."""
    if not flags:
        return ""
    with progress.unlogged(), cleanup.scratch() as folder:
        outcome = process.run([_compiler(), str(folder / "absent.mlir"), *flags], timeout=worker.TIMEOUT)
    refusal = re.search(r"(Unknown command line argument '.*?'\.)|(for the -\S+ option: .*)", outcome.log)
    return refusal[0] if refusal else ""


@functools.cache
def _compiler() -> str:
    failure = f"IREE does not start; reinstall it with `{_INSTALL}`"
    return worker.value(_find_compiler, failure=failure, error=BackendError)


def _find_compiler() -> str:
    from iree.compiler.tools.binaries import find_tool

    return os.path.normpath(find_tool("iree-compile"))


def _import(graph: Graph, path: Path, opset: str) -> tuple[dict[int, int], dict[str, int | None]]:
    """Do as `iree-import-onnx` does. Returns the node of each line, by its number and by its start."""
    from iree.compiler import ir
    from iree.compiler.extras import onnx_importer

    _check(graph)
    model = graph.edit().proto
    # The importer gives an operation its node's name as location, and a constant its output's name.
    ids = {node.output: node.id for node in graph.nodes if node.is_constant}
    for node, proto in zip(graph.nodes, graph.derive(model).nodes, strict=True):
        proto.proto.name = f"{_TAG}{node.id}"
        ids[proto.proto.name] = node.id
    if opset and int(opset) > graph.opsets.get("", 0):
        model = onnx.version_converter.convert_version(model, int(opset))
    model = graph.weights.filled(onnx.shape_inference.infer_shapes(model, data_prop=True))

    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=ir.Context()).operation
    try:
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
        module.verify()
    except OnnxToolError:
        raise
    except Exception as error:
        # Its errors do not say which node it was reading, but its stack does.
        held = [frame.f_locals.get("node") for frame, _ in traceback.walk_tb(error.__traceback__)]
        read = [graph.nodes[ids[n.name]] for n in held if isinstance(n, onnx.NodeProto) and n.name in ids]
        what = f"{read[-1].op} node '{read[-1].label}'" if read else "the model"
        raise RuntimeError(f"cannot import {what}: {' '.join(str(error).split())[:500]}") from error
    with path.open("wb") as file:
        module.print(file=file, binary=True, assume_verified=True)

    places = [re.fullmatch(r'loc\("(.*)"\)', str(operation.location)) for operation in _operations(module)]
    with path.open(encoding="utf-8") as file:
        lines = [(number, _start(line)) for number, line in enumerate(file, 1) if _OPERATION.match(line)]
    by_line: dict[int, int] = {}
    by_text: dict[str, int | None] = {}
    for (number, start), place in zip(lines, places, strict=False):
        if place and place[1] in ids:
            by_line[number] = ids[place[1]]
        by_text[start] = None if start in by_text else by_line.get(number)  # two bodies can read alike
    return by_line, by_text


def _start(line: str) -> str:
    return line[:200].strip()


def _check(graph: Graph) -> None:
    """Run ONNX's checker, as the importer does."""
    checked = graph.edit()
    if not graph.verbatim:  # a cut-out piece may not know its ranks, which is no fault of its nodes
        for end in (*checked.proto.graph.input, *checked.proto.graph.output):
            if end.type.WhichOneof("value") in (None, "tensor_type"):
                end.type.tensor_type.elem_type = end.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
                end.type.tensor_type.shape.SetInParent()
    if objection := onnx_objection(checked):
        raise RuntimeError(objection)


def _operations(parent: Any) -> Iterator[Any]:
    """The operations that stand for nodes and weights, in the order in which they are printed."""
    for region in parent.regions:
        for block in region.blocks:
            for view in block.operations:
                if view.operation.name in ("torch.operator", "func.call"):
                    yield view.operation
                yield from _operations(view.operation)
