"""Writes a reproducer as a folder that a backend's maintainers can run without onnxtool."""

from __future__ import annotations

import inspect
import platform
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TypeProto, numpy_helper

from onnxtool.backends import feeds
from onnxtool.backends.base import Backend
from onnxtool.backends.build import Build
from onnxtool.backends.iree.backend import Iree
from onnxtool.backends.onnxruntime.backend import OnnxRuntime
from onnxtool.backends.openvino.backend import OpenVino
from onnxtool.backends.program import Program
from onnxtool.core import cleanup, worker
from onnxtool.core.display import printable
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.reduce.smallest import Specimen
from onnxtool.experiment.closeness import MASK, beside_mask
from onnxtool.experiment.failure import own_words
from onnxtool.graph import text
from onnxtool.graph.graph import Graph

DATA = "test_data_set_0"
_TITLE = "# Bug report"

_HEAD = '''\
"""Shows the fault that README.md describes. The exit status is 0 once it is mended."""

{standard}
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

here = Path(__file__).resolve().parent


def read(file, kind="Tensor"):
    proto = getattr(onnx, kind + "Proto").FromString((here / "test_data_set_0" / file).read_bytes())
    unpack = {{"Tensor": "to_array", "Sequence": "to_list", "Optional": "to_optional", "Map": "to_dict"}}
    return getattr(numpy_helper, unpack[kind])(proto)


inputs = {inputs}
'''
_ONNXRUNTIME = """
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

options = onnxruntime.SessionOptions()
{settings}
session = onnxruntime.InferenceSession(here / "model.onnx", options, [{provider!r}], enable_fallback=False)
"""
_OPENVINO = """
sys.modules["openvino_telemetry"] = None  # or the import reports home
import openvino

core = openvino.Core()
compiled = core.compile_model(core.read_model(here / "{file}"), {device!r}, {config!r})
"""
_PROGRAM = """
for command in {commands!r}:
    subprocess.run([word.replace("@HERE@", str(here)) for word in command], check=True)
"""
_IREE = """
import iree.runtime

module = iree.runtime.load_vm_flatbuffer((here / "model.vmfb").read_bytes(), driver="local-sync")
results = module[{function!r}](*inputs.values())
names = {names!r}
outputs = dict(zip(names, results if len(names) > 1 else [results]))
"""
_NUMBERS = """

def check(name, actual, expected):
    if isinstance(expected, list):
        assert len(actual) == len(expected), f"{{name}} has another length"
        for pair in zip(actual, expected):
            check(name, *pair)
    elif not isinstance(expected, np.ndarray) or expected.dtype.kind in "iubO":
        np.testing.assert_equal(actual, expected, err_msg=name)
    else:
        actual, expected = np.asarray(actual).astype(float), expected.astype(float)
        largest = np.abs(expected[np.isfinite(expected){unmasked}]).max(initial=0) or 1
        np.testing.assert_allclose(actual, expected, {rtol}, {atol} * largest, err_msg=name, strict=True)


for name, expected in {expected}.items():
    check(name, outputs[name], expected)
"""


def write_report(
    folder: Path, specimen: Specimen, findings: list[Problem], backend: Backend, weights: str
) -> None:
    """Fill `folder`, which must exist. `weights` is a sentence on where they come from."""
    graph = specimen.graph
    graph.write(folder / _file_name(graph))
    inputs = _write_values(folder, "input", graph.inputs, specimen.inputs)
    expected = _write_values(folder, "output", graph.outputs, specimen.expected)
    files = {
        "log.txt": own_words(Outcome("error", log=specimen.log)) + "\n",
        "versions.txt": _versions(backend),
    }
    runs = bool(specimen.inputs) or not graph.inputs
    measured = findings[0].evidence == "measured"
    if measured and (body := _body(backend, specimen, runs=runs, compiles=findings[0].stage != "compile")):
        used = [
            f"import {name}"
            for name in ("os", "subprocess", "sys")
            if f"\n{name}." in body.replace("    ", "")
        ]
        numbers = _numbers(specimen, expected) if specimen.expected else ""
        head = _HEAD.format(standard="\n".join(used), inputs=inputs)
        files["reproduce.py"] = f'{head}{body}{numbers}print("The fault did not show.")\n'
        if "\nimport feeds\n" in body:
            files["feeds.py"] = inspect.getsource(feeds)
    files["README.md"] = _readme(graph, findings, backend, weights, files)
    for name, content in files.items():
        (folder / name).write_text(content, encoding="utf-8")


def _file_name(graph: Graph) -> str:
    return f"model{graph.suffix}"


def _numbers(specimen: Specimen, expected: str) -> str:
    """The lines that judge the outputs as `compare` does."""
    floats = (x for x in specimen.expected.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f")
    masked = any(map(beside_mask, floats))
    return _NUMBERS.format(
        expected=expected,
        unmasked=f" & (expected > {MASK:g})" * masked,
        rtol=specimen.tolerance if masked else 0,
        atol=specimen.tolerance,
    )


def _write_values(folder: Path, stem: str, values: list[Any], items: Mapping[str, Any]) -> str:
    """Store `items` as ONNX test data, and return the Python that reads them back."""
    entries = []
    for position, value in enumerate(values):
        if value.name in items:
            proto = _stored(items[value.name], value.declared)
            proto.name = value.name
            file = folder / DATA / f"{stem}_{position}.pb"
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(proto.SerializeToString())
            kind = type(proto).__name__.removesuffix("Proto")
            arguments = ", ".join(map(repr, [file.name, kind][: 1 if kind == "Tensor" else 2]))
            entries.append(f"    {value.name!r}: read({arguments}),\n")
    return f"{{\n{''.join(entries)}}}" if entries else "{}"


def _stored(item: Any, type_: TypeProto | None) -> Any:
    if item is None or (type_ is not None and type_.HasField("optional_type")):
        return numpy_helper.from_optional(item)
    if isinstance(item, list):
        return numpy_helper.from_list(item)
    return (
        numpy_helper.from_dict(item) if isinstance(item, dict) else numpy_helper.from_array(np.asarray(item))
    )


def _body(backend: Backend, specimen: Specimen, *, runs: bool, compiles: bool) -> str:
    """The lines that compile the model and, if it `runs`, set `outputs`; none for an unknown backend."""
    items = [*specimen.inputs.values(), *specimen.expected.values()]
    awkward = any(
        feeds.is_foreign(item) or getattr(item, "dtype", None) == np.dtype(object) for item in items
    )
    names = [value.name for value in specimen.graph.outputs]
    if type(backend) is OnnxRuntime:
        start = _ONNXRUNTIME.format(provider=backend.provider, settings=_settings(backend))
        plain = f"names = {names!r}\noutputs = dict(zip(names, session.run(names, inputs)))\n"
        run = "\nimport feeds\n\noutputs = feeds.run_onnxruntime(session, inputs)\n" if awkward else plain
        return start + run * runs
    if type(backend) is OpenVino:
        start = _OPENVINO.format(
            device=backend.device, config=backend.config(), file=_file_name(specimen.graph)
        )
        plain = f"outputs = dict(zip({names!r}, compiled(list(inputs.values())).to_tuple()))\n"
        run = "\nimport feeds\n\noutputs = feeds.run_openvino(compiled, inputs)\n" if awkward else plain
        return start + run * runs
    if isinstance(backend, Iree) or (isinstance(backend, Program) and not compiles):
        start = _PROGRAM.format(commands=_commands(backend, specimen.graph))
        return start + _IREE.format(function=specimen.graph.proto.graph.name, names=names) * compiles
    return ""


def _settings(backend: OnnxRuntime) -> str:
    """The lines that stand for the backend's flags, on which a fault may depend."""
    if not backend.flags:
        return ""
    level = worker.value(lambda: backend.options().graph_optimization_level.name, failure="A flag is wrong")
    entries = (tuple(flag.split("=", 1)) for flag in backend.flags if not flag.startswith("-"))
    lines = [f"graph_optimization_level = onnxruntime.GraphOptimizationLevel.{level}"]
    lines += [f"add_session_config_entry{entry!r}" for entry in entries]
    return "".join(f"options.{line}\n" for line in lines)


def _commands(backend: Program, graph: Graph) -> list[list[str]]:
    """What a compiler's launch comes to, with no path of this machine that can be done without."""
    with cleanup.scratch() as folder:
        graph.write(folder / "model.onnx")
        build = Build(graph, lambda: folder / "model.onnx", folder, timeout=TIMEOUT)
        build.aliases[str(folder)] = "@HERE@"
        backend.build(build)
    commands = build.argvs
    for words in commands:
        name = Path(words[0]).name
        if isinstance(backend, Iree) or shutil.which(name) == words[0]:
            words[0] = name
    return commands


def _versions(backend: Backend) -> str:
    versions = {
        backend.name: backend.version() or "unknown",
        "onnx": onnx.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
    return "".join(f"{printable(name)} {printable(version)}\n" for name, version in versions.items())


def _readme(
    graph: Graph, findings: list[Problem], backend: Backend, weights: str, files: Mapping[str, str]
) -> str:
    def block(lines: str, limit: int = 60) -> str:
        """Indented, since no name or log can break out of that, as it could out of a fence."""
        kept = lines.strip("\n").split("\n")
        return "\n".join(
            f"    {printable(line)[:400]}" for line in kept[:limit] + ["…"] * (len(kept) > limit)
        )

    how = (
        "Run `python reproduce.py`."
        if "reproduce.py" in files
        else f"Give `{_file_name(graph)}` to the backend."
    )
    stored = f"The inputs, and any expected outputs, are in `{DATA}/`."
    summary = "\n".join(dict.fromkeys(f"{backend.name}: {problem.message}" for problem in findings))
    sections = {
        _TITLE: block(summary),
        "## To reproduce": " ".join(filter(None, [how, stored, weights])),
        "## The model": block(text.listing(graph)),
        "## Log": block(files["log.txt"]),
        "## Versions": block(files["versions.txt"]),
    }
    return "\n".join(f"{title}\n\n{content}\n" for title, content in sections.items())
