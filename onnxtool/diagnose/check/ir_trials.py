"""The experiments on OpenVINO IR: some of a net's layers, written as a model and given to the backend."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from onnx import TypeProto

from onnxtool.backends.base import Backend
from onnxtool.core import cleanup, worker
from onnxtool.core.process import Outcome
from onnxtool.graph.openvino import ir_edit
from onnxtool.graph.openvino.ir_file import lay_out
from onnxtool.graph.openvino.ir_xml import Layer, Net, Port


@dataclass
class IrTrials:
    backend: Backend
    weights: Path | None
    version: int
    timeout: float | None
    memory: int | None
    homes: dict[str, str | None] = field(default_factory=dict)  # for each op asked about, an opset with it
    _seen: dict[tuple[bytes, bool], Outcome] = field(default_factory=dict)

    def attempt(
        self,
        net: Net,
        layers: Iterable[Layer],
        types: Mapping[Port, TypeProto],
        *,
        read_only: bool = False,
        loose_inputs: bool = False,
    ) -> Outcome:
        """Compile a piece. If it is only read, the outcome's value has the types that OpenVINO found."""
        if not (layers := list(layers)):
            return Outcome("ok", {})
        xml = ir_edit.piece(net, layers, types, version=self.version, loose_inputs=loose_inputs)
        key = hashlib.sha256(xml).digest(), read_only
        if key not in self._seen:
            job = (ir_edit.read_types,) if read_only else (_compile, self.backend)
            self._seen[key] = worker.call(*job, xml, self.weights, timeout=self.timeout, memory=self.memory)
        return self._seen[key]


def _compile(backend: Backend, xml: bytes, weights: Path | None) -> None:
    with cleanup.scratch() as folder:
        backend.load(lay_out(folder, xml, weights))
