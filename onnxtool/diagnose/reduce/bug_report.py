"""Writes a reproducer as a folder that a backend's maintainers can run without onnxtool."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TypeProto, numpy_helper

from onnxtool.backends import scripts
from onnxtool.backends.base import Backend
from onnxtool.core.display import printable
from onnxtool.core.process import Outcome
from onnxtool.core.sharing import without_local_paths
from onnxtool.experiment import scales
from onnxtool.experiment.failing_piece import FailingPiece
from onnxtool.experiment.failure import own_words
from onnxtool.graph import text
from onnxtool.graph.graph import Graph

DATA = "test_data_set_0"
NO_MODEL = (
    "The fault shows only with the reporter's own weights or inputs, so this report holds no model. "
    "Any values below are random."
)
_TITLE = "# Bug report"

_HEAD = '''\
"""Shows the fault that README.md describes. The exit status is 0 once it is mended."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

here = Path(__file__).resolve().parent


def read(file, kind="Tensor"):
    proto = getattr(onnx, kind + "Proto").FromString((here / "test_data_set_0" / file).read_bytes())
    unpack = {{"Tensor": "to_array", "Sequence": "to_list", "Optional": "to_optional", "Map": "to_dict"}}
    return getattr(numpy_helper, unpack[kind])(proto)


model = here / {file!r}
inputs = {inputs}

'''
_NUMBERS = """

{scales}
def check(name, actual, expected):
    if isinstance(expected, list):
        assert len(actual) == len(expected), f"{{name}} has another length"
        for pair in zip(actual, expected):
            check(name, *pair)
    elif not isinstance(expected, np.ndarray) or expected.dtype.kind in "iubO":
        np.testing.assert_equal(actual, expected, err_msg=name)
    else:
        wide = complex if expected.dtype.kind == "c" else float
        actual, expected = np.asarray(actual).astype(wide), expected.astype(wide)
        assert actual.shape == expected.shape, f"{{name}} has the shape {{actual.shape}}"
        scale = scales(expected, parts={parts})
        np.testing.assert_allclose(actual / scale, expected / scale, 0, {tolerance}, err_msg=name)


for name, expected in {expected}.items():
    check(name, outputs[name], expected)
"""


def write_report(folder: Path, piece: FailingPiece, summary: str, backend: Backend, values: str) -> None:
    """Fill `folder`, which must exist. `values` is a sentence on where weights and inputs come from."""
    graph, backend = piece.graph, piece.backend or backend
    graph.write(folder / _file_name(graph))
    inputs = _write_values(folder, "input", graph.inputs, piece.inputs)
    expected = _write_values(folder, "output", graph.outputs, piece.expected)
    files = {
        "log.txt": without_local_paths(own_words(Outcome("error", log=piece.log))) + "\n",
        "versions.txt": _versions(backend),
    }
    runs = bool(piece.inputs) or not graph.inputs
    if not backend.predicts and (body := backend.script(graph, runs=runs and backend.runs_models)):
        numbers = _numbers(piece, expected) if piece.expected else piece.test
        head = _HEAD.format(file=_file_name(graph), inputs=inputs)
        ending = 'print("The fault did not show.")'
        if piece.impossible:
            head = head.replace("The exit status is 0", "The backend raises an error")
            ending = 'raise SystemExit("The backend gave an answer, where it should have raised an error.")'
        files["reproduce.py"] = f"{head}{scripts.prelude(body)}{body}{numbers}{ending}\n"
    how = (
        "Run `python reproduce.py`."
        if "reproduce.py" in files
        else f"Give `{_file_name(graph)}` to the backend."
    )
    steps = f"{how} The inputs, and any expected outputs, are in `{DATA}/`. {values}"
    _write_texts(folder, graph, summary, steps.strip(), files)


def write_description(folder: Path, graph: Graph, summary: str, backend: Backend) -> None:
    """A report in words alone, for a fault that needs private values. `graph` has random ones."""
    files = {"log.txt": "Left out, as it may quote those values.\n", "versions.txt": _versions(backend)}
    _write_texts(folder, graph, summary, NO_MODEL, files)


def _write_texts(folder: Path, graph: Graph, summary: str, steps: str, files: dict[str, str]) -> None:
    files["README.md"] = _readme(graph, summary, steps, files)
    for name, content in files.items():
        (folder / name).write_text(content, encoding="utf-8")


def _file_name(graph: Graph) -> str:
    return f"model{graph.suffix}"


def _numbers(piece: FailingPiece, expected: str) -> str:
    """The lines that judge the outputs as `compare` does."""
    measure = scripts.of_module(scales)
    return _NUMBERS.format(scales=measure, expected=expected, parts=piece.parts, tolerance=piece.tolerance)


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


def _versions(backend: Backend) -> str:
    versions = backend.versions()
    return "".join(without_local_paths(printable(" ".join(pair))) + "\n" for pair in versions.items())


def _readme(graph: Graph, summary: str, steps: str, files: Mapping[str, str]) -> str:
    def block(lines: str, limit: int = 60) -> str:
        """Indented, since no name or log can break out of that, as it could out of a fence."""
        kept = without_local_paths(lines).strip("\n").split("\n")
        return "\n".join(
            f"    {printable(line)[:400]}" for line in kept[:limit] + ["…"] * (len(kept) > limit)
        )

    sections = {
        _TITLE: block(summary),
        "## To reproduce": steps,
        "## The model": block(text.listing(graph)),
        "## Log": block(files["log.txt"]),
        "## Versions": block(files["versions.txt"]),
    }
    return "\n".join(f"{title}\n\n{content}\n" for title, content in sections.items())
